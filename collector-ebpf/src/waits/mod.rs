//! The scheduler latency events. None of this is loaded unless one of them is asked for.
//!
//! A wait is charged when it ends, as the kernel's own `schedstat` does. `delays.rs` takes it from
//! the scheduler's records. On older kernels `wakeups.rs` follows each wait from its start.

mod delays;
mod history;
mod hook;
mod neighbours;
mod queue;
mod wakeups;

pub use hook::Waits;
