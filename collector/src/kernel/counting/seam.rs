//! What the engine needs from the kernel. The unit tests have a fake of it.

use super::Sample;
use crate::{
    cgroups::{CgroupEvent, CgroupId},
    error::Result,
    host::cpus::Cpu,
    warning::Warning,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KernelEvent {
    Cgroup(CgroupEvent),
    /// A process changed cgroup. The id is that of the first PID namespace.
    TaskMoved {
        process: u32,
    },
    /// The kernel has been found not to trace every context switch.
    MissedSwitch,
}

pub trait EventStream {
    /// The next event, and when it happened on the monotonic clock.
    fn next_event(&mut self) -> Option<(KernelEvent, u64)>;

    /// The events that found the queue full, and that no walk of the tree has made up for.
    fn lost_events(&self) -> u64;

    /// A walk has made up for this many lost events.
    fn mark_recovered(&mut self, lost: u64);
}

pub trait Source: EventStream {
    /// Starts counting on every CPU.
    fn begin(&mut self) -> Result<()>;

    fn is_counting(&self) -> bool;

    /// Flushes every CPU into the next epoch, and adds the epoch that they left to the empty
    /// `sample`. With `and_stop`, each CPU stops counting at that same moment.
    ///
    /// Whatever is in `sample` afterwards is no longer in the kernel, also after an error. The rest
    /// comes with the next drain.
    fn drain(&mut self, sample: &mut Sample, and_stop: bool) -> Result<()>;

    /// Starts counting on the CPUs that have come online.
    fn add_new_cpus(&mut self) -> Result<()>;

    /// Flushes the CPUs that run `process`, so that they look its cgroup up again. `None` means
    /// every CPU.
    fn flush_cpus_of(&mut self, process: Option<u32>) -> Result<()>;

    /// When each counted CPU was last flushed, on the monotonic clock, in the order of the CPUs.
    fn flush_times(&self) -> Vec<(Cpu, u64)>;

    /// No counter is read at a switch between two ignored cgroups.
    fn set_ignored(&mut self, id: CgroupId, is_ignored: bool);

    /// Attaches the hook that makes up for switches that the kernel does not trace.
    fn correct_missed_switches(&mut self);

    fn take_warnings(&mut self) -> Vec<Warning>;
}
