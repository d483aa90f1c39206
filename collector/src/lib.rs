//! Performance counters for every cgroup, all the time.
//!
//! Each counter is opened once per CPU. An eBPF program on the switch path adds the deltas to the
//! cgroup that ran, and a [`Collector`] turns those into [`Report`]s.
//!
//! ```no_run
//! use collector::Collector;
//!
//! let collector = Collector::builder()
//!     .cgroups(["system.slice/*"])
//!     .events("cycles,instructions,page-faults")
//!     .start()?;
//! std::thread::sleep(std::time::Duration::from_secs(1));
//! for row in collector.report()?.rows() {
//!     println!("{}: {:?} cycles", row.cgroup(), row.counts()[0].value);
//! }
//! let last = collector.stop()?.report;
//! # Ok::<(), collector::Error>(())
//! ```

#![warn(missing_docs)]
#![cfg_attr(
    not(all(feature = "otlp", feature = "sched", feature = "top")),
    allow(dead_code, unused_imports, reason = "some parts are there for one command only")
)]

// `docs/architecture.md` says which of these may import which.
mod cgroups;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod commands;
mod counter;
#[cfg(feature = "serve")]
mod daemon;
#[cfg(feature = "cli")]
mod doctor;
mod error;
#[cfg(feature = "cli")]
mod event_list;
pub mod events;
#[cfg(feature = "cli")]
mod explain;
mod host;
mod kernel;
mod labels;
mod ledger;
mod model;
pub mod output;
#[cfg(feature = "cli")]
mod perf_stat;
#[cfg(feature = "profile")]
mod profile;
#[cfg(feature = "cli")]
mod report;
#[cfg(feature = "cli")]
mod runtime;
#[cfg(feature = "sched")]
mod sched;
#[cfg(feature = "cli")]
mod stored;
mod text;
#[cfg(feature = "top")]
mod tui;
mod warning;

pub use cgroups::{Depth, HOST, IDLE, UNATTRIBUTED};
pub use counter::{Builder, Collector, DEFAULT_MAX_CGROUPS, Stopped};
pub use error::{Error, PublicResult as Result};
pub use host::cpus::{Cpu, CpuSet};
pub use labels::{Kind, Labels};
pub use model::{Count, Report, Row, Status};
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub use sched::read_anything as read_any_recording_or_script;
pub use warning::Warning;

/// The settings of every property test: the same cases at each run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
