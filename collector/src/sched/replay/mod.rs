//! Replays a script with real threads and processes, called workers. The collector process only
//! supervises them.

mod cgroups;
mod comparison;
mod quota;
mod run;
mod shared_memory;
mod spawn;
mod supervisor;
mod worker;

pub use quota::Quota;
pub use run::{Request, run};
