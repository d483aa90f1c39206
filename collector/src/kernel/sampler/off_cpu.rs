//! The hooks of an off-CPU profile, and the map of the threads that are waiting.

use std::os::fd::OwnedFd;

use collector_common::profile::{Wait, wait_state};

use super::tables::Waits;
use crate::{
    error::{During as _, Result},
    host::monotonic_ns,
    kernel::bpf::{Map, ProgramKind, object::Linked},
};

pub(super) struct OffCpu {
    waiting: Map,
    _hooks: [OwnedFd; 2],
}

impl OffCpu {
    pub fn attach(object: &mut Linked) -> Result<Self> {
        let (_, wakeups) =
            object.hook("woken", ProgramKind::RawTracepoint, Some(c"sched_wakeup"))?;
        let (_, switches) =
            object.hook("switched", ProgramKind::RawTracepoint, Some(c"sched_switch"))?;
        Ok(Self { waiting: object.take_map("WAITING")?, _hooks: [wakeups, switches] })
    }

    pub fn end_waits(&self) -> Result<Vec<Waits>> {
        let now = monotonic_ns();
        let mut all = Vec::new();
        let end = |_: &[u64], value: &[u64]| {
            let wait: Wait = bytemuck::cast_slice(value)[0];
            let [blocked, runnable] = wait.split(now);
            let mut add = |state, nanoseconds| {
                all.push(Waits { stack: wait.stack, state, count: 1, nanoseconds });
            };
            if wait.state != wait_state::RUNNABLE {
                add(wait.state, blocked);
            }
            add(wait_state::RUNNABLE, runnable);
        };
        self.waiting.read_all(true, end).during("read the threads that are waiting")?;
        Ok(all)
    }
}
