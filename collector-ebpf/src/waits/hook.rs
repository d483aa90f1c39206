//! What the switch hook does for the scheduler latency events.

use core::hint::black_box;

use aya_ebpf::programs::BtfTracePointContext;
use collector_common::{
    Owner, Shape,
    waits::{BUCKETS, bucket_of},
};
use collector_ebpf::monotonic_ns;

use super::{
    delays,
    history::{History, Wait},
    neighbours::Pairs,
    queue::Queue,
    wakeups,
};
use crate::{
    cpu::Cpu,
    owner::{Address, Direct, Read, Running},
    settings::{setting, shape},
    table,
};

const TASK_RUNNING: u32 = 0;

/// What one switch adds to the two tasks' cgroups.
#[derive(Clone, Copy, Default)]
pub struct Waits {
    pub is_leaving_runnable: bool,
    lost_cpu_to_other: bool,
    pub waited: u64,
    throttled: u64,
}

impl Waits {
    /// Waits are followed while nothing is counted too, or one would seem to last through a pause.
    /// `after` is the cgroup of the task that arrives.
    #[inline(always)]
    pub fn at_switch(cpu: &Cpu, ctx: &BtfTracePointContext, after: Owner) -> Self {
        let Some(history) = History::of(cpu.number) else { return Self::default() };
        let is_preempted = ctx.arg::<u64>(0) != 0;
        let leaving: Address = ctx.arg(1);
        let arriving: Address = ctx.arg(2);
        let before = Running::task::<Direct>(leaving).cgroup;
        let hooks_wakeups = setting!(waits.hooks_wakeups) != 0;
        let now = if hooks_wakeups { monotonic_ns() } else { Queue::clock_of(arriving) };

        let mut lost_cpu_to_other = false;
        let mut is_runnable = false;
        if before != Owner::IDLE {
            is_runnable = is_preempted
                || Direct::field::<u32>(leaving, setting!(waits.task_state)) == TASK_RUNNING;
            if hooks_wakeups {
                wakeups::depart(leaving, is_runnable, now);
            } else {
                delays::depart(history, leaving, now);
            }
            lost_cpu_to_other = is_runnable
                && after != before
                && after != Owner::IDLE
                && !Queue::is_task_throttled(leaving);
        }
        let mut wait = Wait::default();
        if after != Owner::IDLE && hooks_wakeups {
            wakeups::arrive(arriving, now, &mut wait);
        } else if after != Owner::IDLE {
            delays::arrive(history, arriving, cpu.number, now, &mut wait);
        }

        if setting!(pair_slots) != 0 {
            // A task that was moved, or came unseen, is another cgroup's than the last turn says.
            history.correct_last_turn(before);
            if cpu.state.counting != 0 {
                let mut pairs = Pairs::of(cpu.number, cpu.state.epoch, history);
                if lost_cpu_to_other {
                    pairs.count_preemption(before, after);
                }
                pairs.divide_wait(after, &wait, now);
            }
            history.record_turn(after, now);
        }
        Self {
            is_leaving_runnable: is_runnable,
            lost_cpu_to_other,
            waited: wait.here.length + wait.earlier.length,
            throttled: wait.here.throttled + wait.earlier.throttled,
        }
    }

    /// Comes before the switch is charged.
    #[inline(always)]
    pub fn add_for_leaving(self, cpu: &mut Cpu) {
        cpu.add_pending(Shape::PREEMPTED, self.lost_cpu_to_other.into());
    }

    /// Comes after that.
    #[inline(always)]
    pub fn add_for_arriving(self, cpu: &mut Cpu) {
        cpu.add_pending(Shape::WAITED, self.waited);
        cpu.add_pending(Shape::THROTTLED, self.throttled);
        if setting!(shape.buckets) != 0
            && let Some(row) = table::row(cpu.state, cpu.number)
        {
            // The verifier must see the bound checked, which the compiler knows to be needless.
            let bucket = black_box(bucket_of(self.waited));
            if bucket < BUCKETS {
                row.from(shape().bucket_word(0)).add(bucket, 1);
            }
        }
    }
}
