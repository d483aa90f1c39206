//! What every command runs within: logging, signals, stop conditions, the workload and the output.

pub mod destination;
pub mod logging;
pub mod memory;
pub mod meter;
pub mod run;
pub mod supervision;
pub mod values;
