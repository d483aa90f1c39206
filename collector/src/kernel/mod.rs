//! The seam to the kernel: every `bpf` and `perf_event_open` call is made in here.

pub mod bpf;
pub mod counting;
pub mod perf;
#[cfg(feature = "sched")]
pub mod recorder;
#[cfg(feature = "profile")]
pub mod sampler;
