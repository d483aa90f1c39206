//! This machine and this process: facts from `/proc` and `/sys`, and safe access to files.

#[cfg(feature = "cli")]
pub mod atomic_file;
mod clock;
pub mod cpu_id;
pub mod cpus;
mod descriptors;
pub mod encoding;
pub mod machine;
pub mod mounts;
#[cfg(feature = "cli")]
pub mod place;
pub mod privilege;
#[cfg(feature = "cli")]
pub mod processes;
mod read;
pub mod text_file;
pub mod topology;

pub use clock::{monotonic_ns, own_monotonic_ns};
pub use descriptors::keep_spare_descriptors;
pub use machine::{given_name, has_nmi_watchdog, name, set_name};
use read::read_mounted;
pub use read::{names_in, read_field, read_line};
