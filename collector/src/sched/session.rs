//! One run of `collector sched record`: from the kernel's queue to the file.
//!
//! The BPF programs stay on while `--control` has disabled recording, because they follow a
//! process's descendants by seeing each fork. What they report meanwhile is dropped here. The file
//! marks that time as a loss, so every reader treats it as unknown.

use std::{
    collections::VecDeque,
    io::{self, Write},
    os::fd::BorrowedFd,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use bytemuck::Zeroable as _;
use collector_common::sched::{Introduction, Moment};
use rustc_hash::{FxHashMap, FxHashSet};
use rustix::process::Pid;
use tracing::{info, warn};

use super::{choice::Choice, writer::RecordingWriter};
use crate::{
    cgroups::{CgroupId, CgroupSpec},
    error::Failure,
    host::{
        monotonic_ns,
        processes::{self, Targets},
    },
    kernel::recorder::{Chosen, MAX_TASKS, Record, Recorder},
    labels::LabelSpec,
    runtime::{
        destination::Destination,
        draining::{Buffers, drain_until_stopped},
        logging::warn_all,
        stop::StopConditions,
        supervision::{CommandSpec, Ending, Signals, Supervision},
    },
};

/// How often the queue is emptied and the file written.
const DRAIN_INTERVAL: Duration = Duration::from_millis(20);
/// The most records between two checks of the stop conditions, so that a storm cannot delay a stop.
const BATCH: usize = 1 << 16;
/// A task's last switch comes after its parent has been told of its exit.
const LAST_SWITCH: Duration = Duration::from_millis(5);

const BLOCKED: &str = "warning: the output is blocked, and recording cannot stop until it is read \
                       (send SIGKILL to stop waiting). Events that overflow the kernel's queue \
                       meanwhile are marked as lost";

pub struct Options {
    pub chosen: Chosen,
    pub cgroups: CgroupSpec,
    pub labels: LabelSpec,
    /// These are recorded with their descendants.
    pub pids: Vec<Pid>,
    pub targets: Targets,
    pub command: Option<CommandSpec>,
    pub duration: Option<Duration>,
    pub queue_bytes: u32,
    pub disabled: bool,
}

pub struct Summary {
    pub ending: Ending,
    pub tasks: usize,
    pub elapsed: Duration,
}

pub fn record(options: Options, out: Destination, mut supervision: Supervision) -> Result<Summary> {
    let Options { chosen, .. } = options;
    let signals = Signals::take_over()?;
    let mut recorder = Recorder::open(&options.cgroups.hierarchy, chosen, options.queue_bytes)?;
    if !options.pids.is_empty() && !recorder.shares_our_pids() {
        return Err(Failure::new("-p needs the host's PID namespace")
            .with_hint("run the container with --pid=host, or select a cgroup with --cgroup-of")
            .into());
    }
    let (mut choice, warnings) = Choice::new(options.cgroups, &options.labels)?;
    warn_all(warnings);
    update_ignored_cgroups(&mut recorder, &mut choice, chosen);
    let start_ns = monotonic_ns();
    let started = Instant::now();
    recorder.switch(true);
    follow_processes(&mut recorder, options.pids)?;
    recorder.begin()?;

    let mut out = out.with_notice(BLOCKED);
    let workload = supervision.start_workload(options.command.as_ref(), &signals)?;
    out.commit()?;
    supervision.signal_ready();
    out.set_parent(supervision.parent.as_ref());
    if options.command.is_none() && options.duration.is_none() {
        info!("recording; press Ctrl-C to stop");
    }
    let mut stop = StopConditions::new(&signals, &supervision)
        .with_workload(workload)
        .with_deadline(options.duration.map(|duration| started + duration))
        .with_targets(Some(options.targets));
    let mut writer = PausableWriter::new(RecordingWriter::new(out, start_ns)?);
    if options.disabled {
        writer.start_pause(start_ns);
    }
    let is_enabled = !options.disabled;
    let mut session =
        Session { recorder, chosen, choice, writer, is_enabled, toggles: VecDeque::new() };

    let ending = drain_until_stopped(&mut session, &mut stop)?;
    if let Ending::Workload(_) = ending {
        thread::sleep(LAST_SWITCH);
    }
    session.finish()?;
    let lost = session.writer.kernel_losses;
    if lost > 0 {
        warn!(
            "{lost} events were lost, and the recording marks where. Raise --buffer-size, or \
             select fewer tasks (at most {MAX_TASKS} can be alive at once)"
        );
    }
    Ok(Summary { ending, tasks: session.writer.inner.count as usize, elapsed: started.elapsed() })
}

/// The kernel follows the children that a process forks once it is listed. So each process is
/// listed before its existing children are looked up.
fn follow_processes(recorder: &mut Recorder, mut pids: Vec<Pid>) -> Result<(), Failure> {
    while let Some(pid) = pids.pop() {
        if !recorder.list(pid.as_raw_pid() as u64, true) {
            return Err(Failure::new("there are too many processes to follow")
                .with_hint("select their cgroup instead"));
        }
        pids.extend(processes::children(pid));
    }
    Ok(())
}

/// If the kernel's list is full, a cgroup's tasks are reported anyway, and filtered out here.
fn update_ignored_cgroups(recorder: &mut Recorder, choice: &mut Choice, chosen: Chosen) {
    for (id, is_ignored) in choice.ignore.drain(..) {
        if chosen == Chosen::ByCgroup {
            recorder.list(id.0, is_ignored);
        }
    }
}

struct Session {
    recorder: Recorder,
    chosen: Chosen,
    choice: Choice,
    writer: PausableWriter<Destination>,
    /// As last commanded. The writer can be behind, by the records that are still queued.
    is_enabled: bool,
    /// When recording was disabled or enabled, on the monotonic clock, for the changes that the
    /// writer has not reached yet.
    toggles: VecDeque<u64>,
}

impl Session {
    /// Returns whether the queue is empty.
    fn drain_batch(&mut self) -> Result<bool> {
        let mut is_empty = false;
        for _ in 0..BATCH {
            match self.recorder.next() {
                Some(Record::Moment(moment)) => {
                    self.apply_toggles_before(moment.time)?;
                    self.writer.write(moment)?;
                }
                Some(Record::Introduction(task)) => {
                    let cgroup = self.choice.path(CgroupId(task.cgroup))?;
                    self.writer.describe(task, cgroup)?;
                }
                None => {
                    self.apply_toggles_before(u64::MAX)?;
                    is_empty = true;
                    break;
                }
            }
        }
        update_ignored_cgroups(&mut self.recorder, &mut self.choice, self.chosen);
        self.writer.inner.flush()?;
        Ok(is_empty)
    }

    fn apply_toggles_before(&mut self, time: u64) -> io::Result<()> {
        while let Some(toggled) = self.toggles.pop_front_if(|toggled| *toggled < time) {
            if self.writer.pause.is_some() {
                self.writer.end_pause(toggled)?;
            } else {
                self.writer.start_pause(toggled);
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.recorder.end()?;
        let end = monotonic_ns();
        while !self.drain_batch()? {}
        Ok(self.writer.finish(end, self.recorder.lost())?)
    }
}

impl Buffers for Session {
    fn drain(&mut self) -> Result<Duration> {
        let is_empty = self.drain_batch()?;
        self.choice.reconsider()?;
        Ok(if is_empty { DRAIN_INTERVAL } else { Duration::ZERO })
    }

    /// None, since waking us would be a scheduler event of the recorder's own making.
    fn wakeups(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    /// As at the start and the end of a recording, each CPU reports the task that is running on it.
    fn set_enabled(&mut self, enabled: bool) -> Result<()> {
        if std::mem::replace(&mut self.is_enabled, enabled) == enabled {
            return Ok(());
        }
        if enabled {
            self.toggles.push_back(monotonic_ns());
            self.recorder.begin()?;
        } else {
            self.recorder.end()?;
            self.recorder.switch(true);
            self.toggles.push_back(monotonic_ns());
        }
        self.drain_batch().map(drop)
    }
}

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
struct PausableWriter<W> {
    inner: RecordingWriter<W>,
    pause: Option<Pause>,
    ended_pauses: u64,
    /// Over all pauses that have ended.
    dropped_records: u64,
    /// The records that the kernel could not queue.
    kernel_losses: u64,
    /// The tasks that have switched or been woken since the last pause.
    seen_tasks: FxHashSet<u64>,
}

impl<W: Write> PausableWriter<W> {
    fn new(inner: RecordingWriter<W>) -> Self {
        Self {
            inner,
            pause: None,
            ended_pauses: 0,
            dropped_records: 0,
            kernel_losses: 0,
            seen_tasks: FxHashSet::default(),
        }
    }

    fn start_pause(&mut self, since: u64) {
        self.pause = Some(Pause { since, dropped_records: 0, changed_tasks: FxHashMap::default() });
    }

    fn end_pause(&mut self, time: u64) -> io::Result<()> {
        let Some(pause) = self.pause.take() else { return Ok(()) };
        self.ended_pauses += 1;
        // A pause is marked even if nothing switched during it.
        self.dropped_records += pause.dropped_records.max(1);
        self.seen_tasks.clear();
        // A switch between no tasks writes the loss, and nothing else.
        self.write(Moment { kind: Moment::PREEMPTED, time, ..Moment::zeroed() })?;

        let mut changed = Vec::from_iter(pause.changed_tasks.into_values());
        changed.sort_unstable_by_key(|(task, _)| (task.process, task.thread));
        for (task, cgroup) in changed {
            self.inner.meet(&task, cgroup.as_deref())?;
        }
        Ok(())
    }

    /// `cgroup` is `None` if the task's cgroup is not selected.
    fn describe(&mut self, mut task: Introduction, cgroup: Option<Arc<str>>) -> io::Result<()> {
        let Some(pause) = &mut self.pause else { return self.inner.meet(&task, cgroup.as_deref()) };
        if let Some((earlier, _)) = pause.changed_tasks.get(&task.task) {
            task.is_new |= earlier.is_new;
        }
        pause.changed_tasks.insert(task.task, (task, cgroup));
        Ok(())
    }

    fn write(&mut self, mut moment: Moment) -> io::Result<()> {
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
        if self.ended_pauses > 0 {
            self.separate_from_last_pause(&mut moment);
        }
        self.inner.take(&moment)
    }

    /// Keeps a burn, a sleep or a wait for a CPU from spanning a pause.
    fn separate_from_last_pause(&mut self, moment: &mut Moment) {
        // The inner writer bridges a loss if a task's count of sleeps is what it expects. After a
        // pause, no count is.
        moment.first.sleeps += self.ended_pauses << 40;
        moment.second.sleeps += self.ended_pauses << 40;
        // A waker's record has no such count, so it is ignored until the waker has been seen.
        if moment.kind == Moment::WOKEN || moment.kind == Moment::FORKED {
            if !self.seen_tasks.contains(&moment.first.task) {
                moment.first.task = 0;
            }
        } else {
            self.seen_tasks.insert(moment.first.task);
        }
        self.seen_tasks.insert(moment.second.task);
    }

    /// A recording that is disabled at its stop ends where it was disabled.
    fn finish(&mut self, mut end: u64, kernel_losses: u64) -> io::Result<()> {
        if let Some(pause) = &self.pause {
            end = pause.since;
        }
        self.kernel_losses = self.kernel_losses.max(kernel_losses);
        self.inner.finish(end, self.kernel_losses + self.dropped_records)
    }
}
