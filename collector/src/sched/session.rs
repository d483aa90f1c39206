//! One run of `collector sched record`: from the kernel's queue to the file.
//!
//! The BPF programs stay on while `--control` has disabled recording, because they follow a
//! process's descendants by seeing each fork. What they report meanwhile is dropped here. The file
//! marks that time as a loss, so every reader treats it as unknown.

use std::{
    collections::VecDeque,
    io,
    os::fd::BorrowedFd,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;

use rustix::process::Pid;
use tracing::{info, warn};

use super::{filter::CgroupFilter, pauses::PausableWriter, writer::RecordingWriter};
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
    let (mut filter, warnings) = CgroupFilter::new(options.cgroups, &options.labels)?;
    warn_all(warnings);
    update_ignored_cgroups(&mut recorder, &mut filter, chosen);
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
        Session { recorder, chosen, filter, writer, is_enabled, toggles: VecDeque::new() };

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
fn update_ignored_cgroups(recorder: &mut Recorder, filter: &mut CgroupFilter, chosen: Chosen) {
    for (id, is_ignored) in filter.ignore.drain(..) {
        if chosen == Chosen::ByCgroup {
            recorder.list(id.0, is_ignored);
        }
    }
}

struct Session {
    recorder: Recorder,
    chosen: Chosen,
    filter: CgroupFilter,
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
                    let cgroup = self.filter.path(CgroupId(task.cgroup))?;
                    self.writer.describe(task, cgroup)?;
                }
                None => {
                    self.apply_toggles_before(u64::MAX)?;
                    is_empty = true;
                    break;
                }
            }
        }
        update_ignored_cgroups(&mut self.recorder, &mut self.filter, self.chosen);
        self.writer.inner.flush()?;
        Ok(is_empty)
    }

    fn apply_toggles_before(&mut self, time: u64) -> io::Result<()> {
        while let Some(toggled) = self.toggles.pop_front_if(|toggled| *toggled < time) {
            if self.writer.is_paused() {
                self.writer.end_pause(toggled)?;
            } else {
                self.writer.start_pause(toggled);
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        self.recorder.end()?;
        self.recorder.switch(false);
        let end = monotonic_ns();
        while !self.drain_batch()? {}
        Ok(self.writer.finish(end, self.recorder.lost())?)
    }
}

impl Buffers for Session {
    fn drain(&mut self) -> Result<Duration> {
        let is_empty = self.drain_batch()?;
        self.filter.refresh()?;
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
            self.toggles.push_back(monotonic_ns());
        }
        self.drain_batch().map(drop)
    }
}
