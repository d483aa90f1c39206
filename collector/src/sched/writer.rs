//! From the kernel's records to a recording's events. It works out how much each task has burned,
//! and after a loss, which tasks have missed something.

use std::io::{self, Write};

use collector_common::sched::{Glimpse, Introduction, Moment};
use rustc_hash::FxHashMap;

use super::recording::{Event, Identity, TaskNumber, What, Writer};
use crate::text::{escape_cell, until_nul};

struct Task {
    number: TaskNumber,
    /// `None` before its first moment. Its `runtime` is what has been written as burns.
    last: Option<Glimpse>,
    /// While it is on a CPU: when it came, and its runtime then.
    arrival: Option<(u64, u64)>,
    is_asleep: bool,
    /// The count of lost records at its last moment.
    lost: u64,
}

pub struct RecordingWriter<W> {
    writer: Writer<W>,
    /// By address.
    tasks: FxHashMap<u64, Task>,
    pub count: TaskNumber,
    pub lost: u64,
    /// On the monotonic clock.
    start: u64,
    now: u64,
}

impl<W: Write> RecordingWriter<W> {
    pub fn new(out: W, start: u64) -> io::Result<Self> {
        Ok(Self {
            writer: Writer::new(out)?,
            tasks: FxHashMap::default(),
            count: 0,
            lost: 0,
            start,
            now: start,
        })
    }

    fn write(&mut self, task: TaskNumber, burn: u64, what: What) -> io::Result<()> {
        self.writer.write(&Event { time: self.now.saturating_sub(self.start), task, burn, what })
    }

    /// `cgroup` is `None` if the task's is not chosen.
    pub fn meet(&mut self, who: &Introduction, cgroup: Option<&str>) -> io::Result<()> {
        if (who.is_new != 0 || cgroup.is_none())
            && let Some(gone) = self.tasks.remove(&who.task)
        {
            self.write(gone.number, 0, What::Vanishes)?;
        }
        let Some(cgroup) = cgroup else { return Ok(()) };
        let name = until_nul(bytemuck::bytes_of(&who.name));
        let identity = Identity {
            tid: who.thread,
            pid: who.process,
            ppid: who.parent,
            name: escape_cell(name),
            cgroup: cgroup.into(),
        };
        if let Some(task) = self.tasks.get(&who.task) {
            return self.write(task.number, 0, What::Becomes(identity.into()));
        }
        let task = Task {
            number: self.count,
            last: None,
            arrival: None,
            is_asleep: false,
            lost: self.lost,
        };
        self.tasks.insert(who.task, task);
        self.count += 1;
        self.write(self.count - 1, 0, What::Appears(identity.into()))
    }

    fn notice(&mut self, lost: u64) -> io::Result<()> {
        let new = lost.saturating_sub(self.lost);
        self.lost += new;
        if new > 0 { self.write(0, 0, What::Lost(new)) } else { Ok(()) }
    }

    pub fn take(&mut self, moment: &Moment) -> io::Result<()> {
        self.now = self.now.max(moment.time);
        self.notice(moment.lost)?;
        let leaving = match moment.kind {
            Moment::PREEMPTED => What::Leaves,
            Moment::BLOCKED => What::Blocks,
            Moment::ENDED => What::Exits(match moment.status as u8 & 0x7f {
                0 => (moment.status >> 8) as u8,
                signal => 128 + signal,
            }),
            Moment::WOKEN => return self.rouse(moment, What::Wakes, What::IsWoken),
            _ => return self.rouse(moment, What::Forks, What::IsBorn),
        };
        for (glimpse, what) in [(moment.first, leaving), (moment.second, What::Arrives(moment.cpu))]
        {
            let Some((number, burn)) = self.look(glimpse, &what)? else { continue };
            if matches!(what, What::Exits(_)) {
                self.tasks.remove(&glimpse.task);
            }
            self.write(number, burn, what)?;
        }
        Ok(())
    }

    /// Brings a task up to date. Returns its number and its burn since its last event.
    fn look(&mut self, glimpse: Glimpse, what: &What) -> io::Result<Option<(TaskNumber, u64)>> {
        let Some(task) = self.tasks.get_mut(&glimpse.task) else { return Ok(None) };
        let (last, is_wake_up) = (task.last.unwrap_or(glimpse), *what == What::IsWoken);
        // The kernel's count of its sleeps says whether any of them is among the lost.
        let sleeps = last.sleeps + u64::from(matches!(what, What::Blocks | What::Exits(_)));
        let is_whole = std::mem::replace(&mut task.lost, self.lost) == self.lost
            || task.last.is_none()
            || (glimpse.sleeps == sleeps && (is_wake_up || !task.is_asleep));
        let burn =
            if is_whole && !is_wake_up { glimpse.runtime.saturating_sub(last.runtime) } else { 0 };
        task.last = Some(Glimpse {
            runtime: if is_whole { last.runtime + burn } else { glimpse.runtime },
            ..glimpse
        });
        task.is_asleep = *what == What::Blocks;
        if !(is_wake_up && is_whole) {
            task.arrival = matches!(what, What::Arrives(_)).then_some((self.now, glimpse.runtime));
        }
        let number = task.number;
        if !is_whole {
            self.write(number, 0, What::Reappears)?;
        }
        Ok(Some((number, burn)))
    }

    /// The first task makes the second runnable: `by` if it is recorded, else `alone`.
    fn rouse(
        &mut self,
        moment: &Moment,
        by: fn(TaskNumber) -> What,
        alone: What,
    ) -> io::Result<()> {
        let Some((other, _)) = self.look(moment.second, &alone)? else { return Ok(()) };
        let actor = self.tasks.get_mut(&moment.first.task).filter(|task| task.number != other);
        let Some(task) = actor else { return self.write(other, 0, alone) };
        // The kernel's figure for a running task is up to a tick old, so this goes by the clock; but
        // not across a loss, in which it may have been off its CPU.
        let mut burn = 0;
        if let (Some(last), Some((since, runtime))) =
            (&mut task.last, task.arrival.filter(|_| task.lost == self.lost))
        {
            burn = (runtime + (self.now - since)).saturating_sub(last.runtime);
            last.runtime += burn;
        }
        let number = task.number;
        // Its own waking is among the lost.
        if task.lost != self.lost && std::mem::take(&mut task.is_asleep) {
            self.write(number, 0, What::Reappears)?;
        }
        self.write(number, burn, by(other))
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }

    pub fn finish(&mut self, now: u64, lost: u64) -> io::Result<()> {
        self.now = self.now.max(now);
        self.notice(lost)?;
        self.write(0, 0, What::Ends)?;
        self.flush()
    }
}
