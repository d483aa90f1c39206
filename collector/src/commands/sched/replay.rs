//! `collector sched replay`.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    fmt::Write as _,
    io::{self, IsTerminal as _, Write as _},
    os::fd::AsFd as _,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::Result;
use tracing::info;

use super::{
    Part, counted,
    list::{self, time},
    print_script,
};
use crate::{
    runtime::{
        destination::{Destination, WAITING, print},
        supervision::Signals,
    },
    sched::{
        replay::{Played, Quota, Quotas, Rebuilt, Replay},
        script::{Script, Task},
    },
};

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// Where a line cannot be written over.
const SAY_EVERY: Duration = Duration::from_secs(5);
/// The cgroups and the tasks that get a line of their own in the end.
const BUSIEST: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    part: Part,
    /// Check it, and run nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Build the tasks' cgroups again under this cgroup, and run them there
    #[arg(long, value_name = "DIR")]
    under: Option<PathBuf>,
    /// Run the tasks in copies of their cgroups, and limit one to so many CPUs, such as batch=0.5
    #[arg(long, value_name = "CGROUP=CPUS", value_delimiter = ',', conflicts_with_all = ["under", "list", "script"])]
    quota: Vec<Quota>,
    /// Do as `sched list` instead
    #[arg(short, long, conflicts_with_all = ["script", "select", "preserve_timing", "under"])]
    list: bool,
    /// Do as `sched script` instead
    #[arg(short = 'g', long, conflicts_with = "under")]
    script: bool,
}

pub fn run(args: &Args) -> Result<u8> {
    if args.list {
        return list::run(&list::Args { file: args.part.file.clone(), format: None, output: None });
    }
    if args.script {
        return print_script(&args.part, None);
    }
    args.under.as_deref().map(Rebuilt::check).transpose()?;
    let script = args.part.read()?;
    let plan = script.plan().map_err(|mistake| args.part.refuse(mistake))?;
    let quotas = Quotas::find(&args.quota, &script)?;
    if args.dry_run {
        let burn = time(script.tasks.iter().map(Task::burn).fold(0, u64::saturating_add));
        let (tasks, processes) = (
            counted(script.tasks.len(), "task", "tasks"),
            counted(plan.processes.len(), "process", "processes"),
        );
        return print(&format!("{tasks} in {processes} would burn {burn}, and all would end\n"))
            .map(|()| 0);
    }

    let destination = Destination::chosen(None)?.with_notice(WAITING);
    let signals = Signals::take_over()?;
    signals.catch_suspension()?;
    let replay = Replay::start(script, plan, args.under.as_deref(), &quotas)?;
    let has_ended = watch(&replay, &signals);
    if io::stderr().is_terminal() {
        let _ = io::stderr().write_all(b"\r\x1b[K");
    }
    if !has_ended? {
        info!("stopped after {:.0}% of the statements", 100.0 * replay.progress());
        return Ok(0);
    }
    let text = comparison(replay.script(), &Vec::from_iter(replay.played().flatten()));
    drop(replay);
    destination.answer(|out| Ok(out.write_all(text.as_bytes())?)).map(|()| 0)
}

/// Returns false if we are told to stop.
fn watch(replay: &Replay, signals: &Signals) -> Result<bool> {
    let (began, mut said, mut looked) = (Instant::now(), Duration::ZERO, Duration::ZERO);
    while !replay.await_end(signals.as_fd(), LOOK_EVERY)? {
        let arrived = signals.take();
        if arrived.stop {
            return Ok(false);
        }
        if arrived.suspend {
            replay.suspend();
        }
        let elapsed = began.elapsed();
        // Each worker that ends is a signal, and a look at all of them takes time from them.
        std::thread::sleep(
            (LOOK_EVERY / 10).saturating_sub(elapsed - std::mem::replace(&mut looked, elapsed)),
        );
        let progress = format!(
            "replaying: {:.0}% of the statements after {:.1} s",
            (100.0 * replay.progress()).floor(),
            elapsed.as_secs_f64()
        );
        if io::stderr().is_terminal() {
            let _ = write!(io::stderr(), "\r{progress}\x1b[K");
        } else if elapsed >= said + SAY_EVERY {
            info!("{progress}");
            said = elapsed;
        }
    }
    Ok(true)
}

/// A script that was read from text has its burns, and no other recorded figure.
fn comparison(script: &Script, played: &[Played]) -> String {
    let mut text = format!("{:>10}{:>10}{:>9}\n", "recorded", "replayed", "change");
    let mut line = |recorded: Option<u64>, replayed: Option<u64>, what: &str| {
        let change = recorded
            .filter(|&time| time > 0)
            .zip(replayed)
            .map(|(before, now)| format!("{:+.1}%", 100.0 * (now as f64 / before as f64 - 1.0)));
        let [recorded, replayed] =
            [recorded, replayed].map(|figure| figure.map_or("-".into(), time));
        // Writing to a `String` cannot fail.
        let _ =
            writeln!(text, "{recorded:>10}{replayed:>10}{:>9}  {what}", change.unwrap_or_default());
    };
    let mut tasks = Vec::from_iter(script.tasks.iter().zip(played));
    let burn = |tasks: &[(&Task, &Played)]| tasks.iter().map(|(task, _)| task.burn()).sum::<u64>();
    line(Some(burn(&tasks)), Some(played.iter().map(|one| one.burn).sum()), "burn");

    // A sum over all would hide that one cgroup's gain is another's loss.
    let mut by_cgroup = BTreeMap::<_, Vec<_>>::new();
    tasks.iter().for_each(|&pair| by_cgroup.entry(&pair.0.cgroup).or_default().push(pair));
    let has_several = by_cgroup.len() > 1;
    let mut cgroups =
        Vec::from_iter(by_cgroup.into_iter().filter(|(path, _)| has_several && !path.is_empty()));
    cgroups.sort_by_cached_key(|(_, tasks)| Reverse(burn(tasks)));
    let cgroups = cgroups.iter().take(BUSIEST).map(|(path, tasks)| (format!(" of {path}"), tasks));
    for (row_key, tasks) in [(String::new(), &tasks)].into_iter().chain(cgroups) {
        let recorded = |figure: usize| {
            tasks.iter().map(move |(task, _)| task.recorded.map(|both| both[figure]))
        };
        let played = || tasks.iter().map(|(_, played)| played);
        line(
            recorded(0).sum(),
            played().map(|one| one.runqueue).sum(),
            &format!("runqueue-wait{row_key}"),
        );
        line(
            recorded(1).max().flatten(),
            played().map(|one| one.end).max(),
            &format!("total time{row_key}"),
        );
    }

    tasks.sort_by_cached_key(|(task, _)| Reverse(task.burn()));
    for (task, played) in tasks.into_iter().take(BUSIEST) {
        line(Some(task.burn()), Some(played.burn), &format!("burn of [{}/{}]", task.name, task.id));
    }
    text
}
