//! Switches that the hook does not see.
//!
//! Some sandboxes' kernels fire no tracepoint while process 1 runs, and so none
//! when it leaves a CPU. Left alone, the next task's whole time slice would go to the wrong owner.

use core::hint::cold_path;

use aya_ebpf::{
    helpers::bpf_get_current_pid_tgid, macros::raw_tracepoint, programs::RawTracePointContext,
};

use collector_common::{CgroupRecord, Owner};

use crate::{cpu::Cpu, maps::CGROUP_EVENTS, owner::Running};

const INIT_PID: u32 = 1;

/// From Linux 6.16, this runs in the task that has arrived, and makes up for the switch exactly.
/// It costs at every switch, so user space attaches it only once a switch has been missed.
#[raw_tracepoint(tracepoint = "sched_exit_tp")]
fn arrived(_: RawTracePointContext) -> u32 {
    let Some(mut cpu) = Cpu::this() else { return 0 };
    if cpu.state.process == INIT_PID && (bpf_get_current_pid_tgid() >> 32) as u32 != INIT_PID {
        cold_path();
        cpu.hand_over();
    }
    0
}

/// Wakes the collector process, so that it attaches `arrived` now and not at its next drain. If the
/// queue is full, that process is about to drain anyway.
#[inline(always)]
fn report_missed_switch() {
    let record = CgroupRecord { kind: CgroupRecord::MISSED_SWITCH, id: 0, parent: 0, at: 0 };
    let _ = CGROUP_EVENTS.output::<CgroupRecord>(record, 0);
}

impl Running {
    /// The counters are read when such a task arrives. Then only its own time slice can be mixed up
    /// with the next task's.
    #[inline(always)]
    pub fn may_leave_unseen(self) -> bool {
        self.process == INIT_PID
    }
}

impl Cpu {
    /// Called when process 1 arrives.
    #[inline(always)]
    pub fn remember_the_displaced(&mut self) {
        cold_path();
        self.state.displaced_process = self.state.process;
        self.state.displaced_owner = self.state.owner;
    }

    /// Without `arrived`: if process 1 has gone, the time since it came goes to the task
    /// that is here.
    #[inline(always)]
    pub fn notice_unseen_switch(&mut self, here: impl FnOnce() -> Running) {
        if self.state.process != INIT_PID {
            return;
        }
        cold_path();
        let here = here();
        if here.process != INIT_PID {
            if self.state.missed_a_switch == 0 {
                self.state.missed_a_switch = 1;
                report_missed_switch();
            }
            self.follow(here);
            // It may have been moved since it came back, and the time is its old cgroup's.
            if here.process == self.state.displaced_process
                && self.state.owner != self.state.displaced_owner
            {
                (self.state.owner, self.state.cgroup) = (self.state.displaced_owner, Owner::NONE);
            }
        }
    }
}
