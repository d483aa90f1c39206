//! A replay from start to end: it loads the script, shows progress, and prints the comparison.

use std::{
    io::{self, IsTerminal as _, Write as _},
    os::fd::AsFd as _,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::Result;
use tracing::info;

use super::{
    cgroups::ReplayCgroups,
    comparison,
    quota::{Quota, Quotas},
    supervisor::Replay,
};
use crate::{
    runtime::{
        destination::{Destination, WAITING, print},
        supervision::Signals,
    },
    sched::{
        input::ScriptSource,
        script::Task,
        wording::{counted, time},
    },
};

const MAX_CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// Every worker that exits sends a signal, and checking all workers takes CPU time from them.
const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(25);
/// How often progress is logged, if standard error is not a terminal.
const LOG_INTERVAL: Duration = Duration::from_secs(5);

pub struct Request<'a> {
    pub source: ScriptSource<'a>,
    /// The cgroup directory under which the tasks' cgroups are recreated.
    pub under: Option<&'a Path>,
    pub quotas: &'a [Quota],
    pub dry_run: bool,
}

pub fn run(request: &Request<'_>) -> Result<()> {
    if let Some(directory) = request.under {
        ReplayCgroups::check_top(directory)?;
    }
    let script = request.source.load()?;
    let plan = script.plan().map_err(|error| error.in_file(request.source.file))?;
    let quotas = Quotas::resolve(request.quotas, &script)?;
    if request.dry_run {
        let burn = time(script.tasks.iter().map(Task::burn).fold(0, u64::saturating_add));
        let tasks = counted(script.tasks.len(), "task", "tasks");
        let processes = counted(plan.processes.len(), "process", "processes");
        return print(&format!(
            "{tasks} in {processes} would use {burn} of CPU time, and all would end\n"
        ));
    }

    let destination = Destination::chosen(None)?.with_notice(WAITING);
    let signals = Signals::take_over()?;
    signals.catch_suspension()?;
    let replay = Replay::start(script, plan, request.under, &quotas)?;
    let has_finished = wait_and_show_progress(&replay, &signals);
    if io::stderr().is_terminal() {
        let _ = io::stderr().write_all(b"\r\x1b[K");
    }
    if !has_finished? {
        info!("stopped after {:.0}% of the statements", 100.0 * replay.progress());
        return Ok(());
    }
    let replayed: Vec<_> = replay.results().flatten().collect();
    let text = comparison::table(replay.script(), &replayed);
    drop(replay);
    destination.answer(|out| Ok(out.write_all(text.as_bytes())?))
}

/// Returns false if a signal stops the replay before it has finished.
fn wait_and_show_progress(replay: &Replay, signals: &Signals) -> Result<bool> {
    let began = Instant::now();
    let mut last_log = Duration::ZERO;
    let mut last_check = Duration::ZERO;
    while !replay.wait(signals.as_fd(), MAX_CHECK_INTERVAL)? {
        let arrived = signals.take();
        if arrived.stop {
            return Ok(false);
        }
        if arrived.suspend {
            replay.suspend();
        }
        let elapsed = began.elapsed();
        std::thread::sleep(MIN_CHECK_INTERVAL.saturating_sub(elapsed - last_check));
        last_check = elapsed;
        let progress = format!(
            "replaying: {:.0}% of the statements after {:.1} s",
            (100.0 * replay.progress()).floor(),
            elapsed.as_secs_f64()
        );
        if io::stderr().is_terminal() {
            let _ = write!(io::stderr(), "\r{progress}\x1b[K");
        } else if elapsed >= last_log + LOG_INTERVAL {
            info!("{progress}");
            last_log = elapsed;
        }
    }
    Ok(true)
}
