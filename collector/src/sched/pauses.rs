//! Leaving out of a recording the times at which `--control` had disabled it.

use std::{
    io::{self, Write},
    sync::Arc,
};

use bytemuck::Zeroable as _;
use collector_common::sched::{Introduction, Moment};
use rustc_hash::FxHashMap;

use super::writer::RecordingWriter;

/// A time during which recording is disabled.
struct Pause {
    /// On the monotonic clock.
    since: u64,
    dropped_records: u64,
    /// The tasks that appeared, changed or exited, by their kernel address. The path is `None` for
    /// one that has exited, or has left the selected cgroups.
    changed_tasks: FxHashMap<u64, (Introduction, Option<Arc<str>>)>,
}

/// Leaves the pauses out of a recording, and marks each as a loss.
pub struct PausableWriter<W> {
    pub inner: RecordingWriter<W>,
    pause: Option<Pause>,

    /// Over all pauses that have ended.
    dropped_records: u64,
    /// The records that the kernel could not queue.
    pub kernel_losses: u64,
}

impl<W: Write> PausableWriter<W> {
    pub fn new(inner: RecordingWriter<W>) -> Self {
        Self { inner, pause: None, dropped_records: 0, kernel_losses: 0 }
    }

    pub fn is_paused(&self) -> bool {
        self.pause.is_some()
    }

    pub fn start_pause(&mut self, since: u64) {
        self.pause = Some(Pause { since, dropped_records: 0, changed_tasks: FxHashMap::default() });
    }

    pub fn end_pause(&mut self, time: u64) -> io::Result<()> {
        let Some(pause) = self.pause.take() else { return Ok(()) };

        // A pause is marked even if nothing switched during it.
        self.dropped_records += pause.dropped_records.max(1);
        self.inner.mark_pause(time, self.kernel_losses + self.dropped_records)?;

        let mut changed = Vec::from_iter(pause.changed_tasks.into_values());
        changed.sort_unstable_by_key(|(task, _)| (task.process, task.thread));
        for (task, cgroup) in changed {
            self.inner.add_task(&task, cgroup.as_deref())?;
        }
        Ok(())
    }

    /// `cgroup` is `None` if the task's cgroup is not selected.
    pub fn describe(&mut self, mut task: Introduction, cgroup: Option<Arc<str>>) -> io::Result<()> {
        let Some(pause) = &mut self.pause else {
            return self.inner.add_task(&task, cgroup.as_deref());
        };
        if let Some((earlier, _)) = pause.changed_tasks.get(&task.task) {
            task.is_new |= earlier.is_new;
        }
        pause.changed_tasks.insert(task.task, (task, cgroup));
        Ok(())
    }

    pub fn write(&mut self, mut moment: Moment) -> io::Result<()> {
        if let Some(pause) = &mut self.pause {
            pause.dropped_records += 1;
            if moment.kind == Moment::ENDED {
                let exited = Introduction { task: moment.first.task, ..Introduction::zeroed() };
                pause.changed_tasks.insert(exited.task, (exited, None));
            }
            return Ok(());
        }
        self.kernel_losses = self.kernel_losses.max(moment.lost);
        moment.lost = self.kernel_losses + self.dropped_records;

        self.inner.write_record(&moment)
    }

    /// A recording that is disabled at its stop ends where it was disabled.
    pub fn finish(&mut self, mut end: u64, kernel_losses: u64) -> io::Result<()> {
        if let Some(pause) = &self.pause {
            end = pause.since;
        }
        self.kernel_losses = self.kernel_losses.max(kernel_losses);
        self.inner.finish(end, self.kernel_losses + self.dropped_records)
    }
}
