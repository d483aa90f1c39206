//! `collector sched record`.

use std::{
    ffi::OsString,
    io,
    os::fd::RawFd,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use rustix::process::Pid;
use tracing::{info, warn};

use super::refuse_a_terminal;
use crate::{
    cgroups::CgroupId,
    commands::options,
    error::Failure,
    host::{
        monotonic_ns,
        processes::{self, Targets},
    },
    kernel::recorder::{Chosen, MAX_TASKS, Record, Recorder},
    runtime::{
        destination::{Destination, is_broken_pipe},
        logging::warn_all,
        supervision::{CommandSpec, Ending, Ready, Signals, Workload},
        values,
    },
    sched::{choice::Choice, writer::RecordingWriter},
    text::escape_os,
};

/// How often the queue is emptied and the file written.
const PERIOD: Duration = Duration::from_millis(20);
/// The most records between two looks at the signals, so that a storm cannot keep us from them.
const BATCH: usize = 1 << 16;
/// A task's last switch comes after its parent has heard of its end.
const LAST_SWITCH: Duration = Duration::from_millis(5);

const BLOCKED: &str = "warning: the output is blocked; until it is read, recording cannot stop (SIGKILL gives it up), and events that overflow the queue are marked as lost";

#[derive(clap::Args)]
#[command(
    after_help = "A cgroup that is chosen is recorded with its descendants, down to --depth and without those of --exclude.",
    mut_arg("names", |arg| arg.hide(true)),
    mut_arg("max_cgroups", |arg| arg.hide(true))
)]
pub struct Args {
    /// Write the recording to FILE
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Record these processes and their descendants, until the named ones end
    #[arg(short, long, value_name = "PID,...", value_delimiter = ',', value_parser = values::pid, conflicts_with = "Cgroups", help_heading = "Cgroups")]
    pid: Vec<Pid>,
    /// Stop after TIME [default: at Ctrl-C]
    #[arg(short, long, value_name = "TIME", value_parser = values::time)]
    duration: Option<Duration>,
    /// The kernel's queue, rounded up to a power of two; 1MiB holds about 6,500 switches
    #[arg(long, value_name = "SIZE", default_value = "32MiB", value_parser = buffer_size)]
    buffer_size: u32,
    /// Write a newline to descriptor N, and close it, once recording has begun
    #[arg(long, value_name = "N")]
    ready_fd: Option<RawFd>,
    /// Run this, and stop when it ends; unless others are chosen, record it and its descendants
    #[arg(last = true, id = "COMMAND")]
    workload: Vec<OsString>,
    #[command(flatten)]
    cgroups: options::Cgroups,
}

fn buffer_size(text: &str) -> Result<u32, String> {
    values::size(text, 4000..=1 << 30, "from 4KiB to 1GiB")
        .map(|bytes| bytes.next_power_of_two() as u32)
}

struct Session {
    recorder: Recorder,
    chosen: Chosen,
    choice: Choice,
    writer: RecordingWriter<Destination>,
}

pub fn run(mut args: Args) -> Result<u8> {
    let ready = args.ready_fd.map(Ready::adopt).transpose()?;
    refuse_a_terminal(&args.output)?;
    let command_spec = CommandSpec::new(std::mem::take(&mut args.workload));
    let cgroups = args.cgroups.request()?.resolve()?;
    let labels = args.cgroups.names.resolve()?;
    let targets = Targets::of(&args.pid, false).map_err(Failure::usage)?;
    let chosen = match (&command_spec, &args.pid[..]) {
        (_, [_, ..]) => Chosen::ByDescent,
        (Some(_), _) if args.cgroups.is_empty() => Chosen::OurChildren,
        _ => Chosen::ByCgroup,
    };
    let mut out = Destination::chosen(Some(&args.output))?.with_notice(BLOCKED);

    let signals = Signals::take_over()?;
    let mut recorder = Recorder::open(&cgroups.hierarchy, chosen, args.buffer_size)?;
    ensure!(
        args.pid.is_empty() || recorder.shares_our_pids(),
        "-p needs the host's PID namespace (--pid=host); or choose the process's cgroup with --cgroup-of"
    );
    let (mut choice, warnings) = Choice::new(cgroups, &labels)?;
    warn_all(warnings);
    tell_of_cgroups(&mut recorder, &mut choice, chosen);
    let start = (monotonic_ns(), Instant::now());
    recorder.switch(true);
    // From when a process is listed its children follow it, so it is listed before they are sought.
    let mut to_list = args.pid.clone();
    while let Some(pid) = to_list.pop() {
        ensure!(
            recorder.list(pid.as_raw_pid() as u64, true),
            "there are too many processes to follow; choose their cgroup"
        );
        to_list.extend(processes::children(pid));
    }
    recorder.begin()?;

    let mut workload =
        command_spec.map(|command_spec| command_spec.start(signals.inherited)).transpose()?;
    out.commit()?;
    ready.map(Ready::signal);
    if workload.is_none() && args.duration.is_none() {
        info!("recording; press Ctrl-C to stop");
    }
    let is_over = || {
        args.duration.is_some_and(|time| start.1.elapsed() >= time)
            || targets.have_ended() == Some(true)
    };
    let recorded = RecordingWriter::new(out, start.0).map_err(Into::into).and_then(|writer| {
        let mut session = Session { recorder, chosen, choice, writer };
        session.record(&signals, &mut workload, is_over).map(|code| (code, session.writer))
    });
    let (code, RecordingWriter { count, lost, .. }) = match recorded {
        Err(error) if is_broken_pipe(&error) => return Ok(0),
        recorded => recorded?,
    };
    if lost > 0 {
        warn!(
            "{lost} events were lost, and the recording marks where; raise --buffer-size, or choose fewer tasks (at most {MAX_TASKS} alive at once)"
        );
    }
    info!(
        "recorded {} for {:.3} s in {}",
        super::counted(count as usize, "task", "tasks"),
        start.1.elapsed().as_secs_f64(),
        escape_os(&args.output)
    );
    Ok(code)
}

/// A cgroup for which there is no room is left out here, not in the kernel.
fn tell_of_cgroups(recorder: &mut Recorder, choice: &mut Choice, chosen: Chosen) {
    for (id, is_ignored) in choice.ignore.drain(..).filter(|_| chosen == Chosen::ByCgroup) {
        recorder.list(id.0, is_ignored);
    }
}

impl Session {
    /// Returns the exit code.
    fn record(
        &mut self,
        signals: &Signals,
        workload: &mut Option<Workload>,
        is_over: impl Fn() -> bool,
    ) -> Result<u8> {
        let mut ending = None;
        while ending.is_none() && !is_over() {
            let is_empty = self.drain()?;
            self.choice.reconsider()?;
            signals.await_one(if is_empty { PERIOD } else { Duration::ZERO });
            ending = signals.take_ending(workload).0;
        }
        if let Some(Ending::Workload(_)) = ending {
            std::thread::sleep(LAST_SWITCH);
        }
        self.recorder.end()?;
        let end = monotonic_ns();
        while !self.drain()? {}
        self.writer.finish(end, self.recorder.lost())?;
        Ok(ending.map_or(0, Ending::exit_code))
    }

    /// Returns whether the queue is empty.
    fn drain(&mut self) -> io::Result<bool> {
        let mut taken = 0;
        for record in std::iter::from_fn(|| self.recorder.next()).take(BATCH) {
            taken += 1;
            match record {
                Record::Moment(moment) => self.writer.take(&moment)?,
                Record::Introduction(who) => {
                    self.writer.meet(&who, self.choice.path(CgroupId(who.cgroup))?.as_deref())?
                }
            }
        }
        tell_of_cgroups(&mut self.recorder, &mut self.choice, self.chosen);
        self.writer.flush().map(|()| taken < BATCH)
    }
}
