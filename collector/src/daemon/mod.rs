//! `collector serve`: the daemon. It counts every cgroup, and chooses afterwards what to export.
//!
//! One thread owns the engine (`engine_thread`), and answers requests with snapshots. The main
//! thread serves HTTP and signals (`service`). Each file that is written has a thread of its own
//! (`disk`), so a disk that stalls holds up nothing else.

mod access;
mod address;
mod amounts;
mod config;
mod control;
mod disk;
mod distinct;
mod engine_thread;
mod exposition;
mod failures;
mod handle;
mod history;
mod http;
mod lifetimes;
mod neighbours;
#[cfg(feature = "otlp")]
mod otlp;
mod pause;
mod privileges;
mod ranking;
mod reload;
mod scrapers;
mod self_metrics;
mod service;
mod snapshot;
mod start;
mod state;
mod storage;
mod totals;

pub use access::Access;
pub use address::Address;
pub use config::{Config, Settings, StateOptions, StoreOptions};
pub use control::Request as PauseRequest;
pub use lifetimes::check_path as check_lifetimes_path;
#[cfg(feature = "otlp")]
pub use otlp::Settings as OtlpSettings;
pub use pause::pause;
pub use snapshot::Style;
pub use start::run;
pub use state::{has_saved_state, release};
pub use totals::Limits as SeriesLimits;
