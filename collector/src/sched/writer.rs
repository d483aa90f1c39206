//! Converts the BPF programs' records to a recording's events. It works out how much CPU time each
//! task has used and, after a loss, which tasks' events were among those lost.

use std::io::{self, Write};

use collector_common::sched::{Introduction, Moment, TaskSnapshot};
use rustc_hash::FxHashMap;

use super::recording::{Event, EventKind, Identity, TaskNumber, Writer};
use crate::text::{escape_cell, until_nul};

#[derive(Clone, Copy)]
struct SwitchIn {
    time: u64,
    /// The CPU time that the task had used by then.
    runtime: u64,
}

struct Task {
    number: TaskNumber,
    /// `None` before its first record. Its `runtime` covers the burns that have been written.
    last: Option<TaskSnapshot>,
    /// Set while it is on a CPU.
    switch_in: Option<SwitchIn>,
    is_asleep: bool,
    /// How many records had been lost at the time of its latest record.
    lost: u64,
    /// Recording has been paused since its latest record, so what it was doing then is not
    /// continued.
    was_paused: bool,
}

pub struct RecordingWriter<W> {
    writer: Writer<W>,
    /// By the address of the kernel's `task_struct`.
    tasks: FxHashMap<u64, Task>,
    pub count: TaskNumber,
    pub lost: u64,
    /// On the monotonic clock.
    start: u64,
    now: u64,
}

/// Decodes a `wait` status as a shell does.
fn exit_code(moment: &Moment) -> u8 {
    match moment.status as u8 & 0x7f {
        0 => (moment.status >> 8) as u8,
        signal => 128 + signal,
    }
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

    fn write(&mut self, task: TaskNumber, burn: u64, kind: EventKind) -> io::Result<()> {
        self.writer.write(&Event { time: self.now.saturating_sub(self.start), task, burn, kind })
    }

    /// Adds a task, or updates its name and cgroup. `cgroup` is `None` if it is not selected.
    pub fn add_task(
        &mut self,
        introduction: &Introduction,
        cgroup: Option<&str>,
    ) -> io::Result<()> {
        if (introduction.is_new != 0 || cgroup.is_none())
            && let Some(gone) = self.tasks.remove(&introduction.task)
        {
            self.write(gone.number, 0, EventKind::MovedOut)?;
        }
        let Some(cgroup) = cgroup else { return Ok(()) };
        let name = until_nul(bytemuck::bytes_of(&introduction.name));
        let identity = Identity {
            tid: introduction.thread,
            pid: introduction.process,
            ppid: introduction.parent,
            name: escape_cell(name),
            cgroup: cgroup.into(),
        };
        if let Some(task) = self.tasks.get(&introduction.task) {
            return self.write(task.number, 0, EventKind::Changed(identity.into()));
        }
        let task = Task {
            number: self.count,
            last: None,
            switch_in: None,
            is_asleep: false,
            lost: self.lost,
            was_paused: false,
        };
        self.tasks.insert(introduction.task, task);
        self.count += 1;
        self.write(self.count - 1, 0, EventKind::Added(identity.into()))
    }

    /// Marks a pause that has ended at `time` as a loss, which no burn, sleep or wait for a CPU
    /// spans.
    pub fn mark_pause(&mut self, time: u64, lost: u64) -> io::Result<()> {
        for task in self.tasks.values_mut() {
            task.was_paused = true;
        }
        self.now = self.now.max(time);
        self.record_losses(lost)
    }

    fn record_losses(&mut self, lost: u64) -> io::Result<()> {
        let new = lost.saturating_sub(self.lost);
        self.lost += new;
        if new > 0 { self.write(0, 0, EventKind::Lost(new)) } else { Ok(()) }
    }

    /// Writes the events of one context switch, wake-up or fork.
    pub fn write_record(&mut self, moment: &Moment) -> io::Result<()> {
        self.now = self.now.max(moment.time);
        self.record_losses(moment.lost)?;
        let switch_out = match moment.kind {
            Moment::PREEMPTED => EventKind::Preempted,
            Moment::BLOCKED => EventKind::Blocked,
            Moment::ENDED => EventKind::Exit(exit_code(moment)),
            Moment::WOKEN => return self.write_wake_up(moment, EventKind::Wake, EventKind::Woken),
            _ => return self.write_wake_up(moment, EventKind::Fork, EventKind::Forked),
        };
        for (snapshot, kind) in
            [(moment.first, switch_out), (moment.second, EventKind::SwitchIn(moment.cpu))]
        {
            let Some((number, burn)) = self.update_task(snapshot, &kind)? else { continue };
            if matches!(kind, EventKind::Exit(_)) {
                self.tasks.remove(&snapshot.task);
            }
            self.write(number, burn, kind)?;
        }
        Ok(())
    }

    /// Brings a task up to date. Returns its number and its burn since its last event.
    fn update_task(
        &mut self,
        snapshot: TaskSnapshot,
        kind: &EventKind,
    ) -> io::Result<Option<(TaskNumber, u64)>> {
        let Some(task) = self.tasks.get_mut(&snapshot.task) else { return Ok(None) };
        let last = task.last.unwrap_or(snapshot);
        let is_wake_up = *kind == EventKind::Woken;
        // The kernel counts a task's sleeps, which shows whether any of them was lost.
        let sleeps =
            last.sleeps + u64::from(matches!(kind, EventKind::Blocked | EventKind::Exit(_)));
        let nothing_was_lost = task.lost == self.lost;
        task.lost = self.lost;
        let was_paused = std::mem::take(&mut task.was_paused);
        let lost_no_sleep =
            !was_paused && snapshot.sleeps == sleeps && (is_wake_up || !task.is_asleep);
        let is_complete = nothing_was_lost || task.last.is_none() || lost_no_sleep;
        let burn = if is_complete && !is_wake_up {
            snapshot.runtime.saturating_sub(last.runtime)
        } else {
            0
        };
        task.last = Some(TaskSnapshot {
            runtime: if is_complete { last.runtime + burn } else { snapshot.runtime },
            ..snapshot
        });
        task.is_asleep = *kind == EventKind::Blocked;
        if !(is_wake_up && is_complete) {
            let switch_in = SwitchIn { time: self.now, runtime: snapshot.runtime };
            task.switch_in = matches!(kind, EventKind::SwitchIn(_)).then_some(switch_in);
        }
        let number = task.number;
        if !is_complete {
            self.write(number, 0, EventKind::Resync)?;
        }
        Ok(Some((number, burn)))
    }

    /// The record's first task makes its second runnable, by a wake-up or a fork. The event belongs
    /// to the first task if that is recorded, and otherwise to the second.
    fn write_wake_up(
        &mut self,
        moment: &Moment,
        by_recorded_task: fn(TaskNumber) -> EventKind,
        by_other: EventKind,
    ) -> io::Result<()> {
        let Some((other, _)) = self.update_task(moment.second, &by_other)? else { return Ok(()) };
        let actor = self
            .tasks
            .get_mut(&moment.first.task)
            .filter(|task| task.number != other && !task.was_paused);
        let Some(task) = actor else { return self.write(other, 0, by_other) };
        // The kernel's runtime of a running task is up to a tick old, so the clock is used instead.
        // That does not work across a loss, during which the task may have been off its CPU.
        let mut burn = 0;
        if task.lost == self.lost
            && let Some(last) = &mut task.last
            && let Some(switch_in) = task.switch_in
        {
            let runtime = switch_in.runtime + (self.now - switch_in.time);
            burn = runtime.saturating_sub(last.runtime);
            last.runtime += burn;
        }
        let number = task.number;
        // Its own wake-up was lost.
        if task.lost != self.lost && std::mem::take(&mut task.is_asleep) {
            self.write(number, 0, EventKind::Resync)?;
        }
        self.write(number, burn, by_recorded_task(other))
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.writer.flush()
    }

    pub fn finish(&mut self, now: u64, lost: u64) -> io::Result<()> {
        self.now = self.now.max(now);
        self.record_losses(lost)?;
        self.write(0, 0, EventKind::End)?;
        self.flush()
    }
}
