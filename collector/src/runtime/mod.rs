//! What every command runs within: logging, signals, stop conditions, the workload and the output.

pub mod counting;
pub mod destination;
#[cfg(any(feature = "profile", feature = "sched"))]
pub mod draining;
pub mod logging;
pub mod memory;
pub mod meter;
#[cfg(feature = "parquet")]
pub mod parquet_sink;
pub mod perf_version;
mod report_writer;
pub mod runs;
pub mod sink;
pub mod stop;
pub mod supervision;
#[cfg(any(feature = "profile", feature = "serve"))]
pub mod tls;
pub mod values;
