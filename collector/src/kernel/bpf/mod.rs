//! Loading BPF objects, and what that needs: BTF, shared memory and pins.

pub mod btf;
mod limits;
pub(super) mod object;
mod offsets;
mod pins;
pub(super) mod shared;
mod stall_offsets;
mod syscall;

pub use limits::raise_limits;
pub use offsets::Offsets;
pub use pins::{Pinning, Pins};
#[cfg(feature = "cli")]
pub use stall_offsets::has_lost_time;
pub use stall_offsets::why_not_counted;
pub(super) use syscall::{Map, MapShape, Program, ProgramKind, fdinfo_number};
