//! The table that compares a replay with its recording.

use std::{cmp::Reverse, collections::BTreeMap};

use super::shared_memory::ReplayedTimes;
use crate::{
    output::layout::{ColumnLayout, TableLayout},
    sched::{
        script::{Script, Task},
        wording::time,
    },
};

/// This many of the busiest cgroups, and of the busiest tasks, get lines of their own.
const BUSIEST: usize = 10;

#[derive(Clone, Copy)]
struct Outcome<'a> {
    task: &'a Task,
    replayed: &'a ReplayedTimes,
}

type Row = Vec<String>;

/// A script that was read from text has no recorded times other than its burns.
pub fn table(script: &Script, replayed: &[ReplayedTimes]) -> String {
    let outcomes = script.tasks.iter().zip(replayed);
    let mut outcomes: Vec<_> =
        outcomes.map(|(task, replayed)| Outcome { task, replayed }).collect();

    let mut rows = vec![["recorded", "replayed", "change"].map(String::from).to_vec()];
    let replayed_burn = replayed.iter().map(|times| times.burn).sum();
    rows.push(row(Some(recorded_burn(&outcomes)), Some(replayed_burn), "burn".into()));
    rows.extend(wait_and_total_time(&outcomes, ""));
    // The sum over all tasks would hide that one cgroup's gain is another's loss.
    for (path, outcomes) in busiest_cgroups(&outcomes) {
        rows.extend(wait_and_total_time(&outcomes, &format!(" of {path}")));
    }
    outcomes.sort_by_cached_key(|outcome| Reverse(outcome.task.burn()));
    for Outcome { task, replayed } in outcomes.into_iter().take(BUSIEST) {
        rows.push(row(
            Some(task.burn()),
            Some(replayed.burn),
            format!("burn of {}", task.heading()),
        ));
    }

    let number = |width| ColumnLayout::RIGHT.fixed_width(width).gap(0);
    TableLayout::new([number(10), number(10), number(9), ColumnLayout::LEFT]).render(&rows)
}

fn recorded_burn(outcomes: &[Outcome<'_>]) -> u64 {
    outcomes.iter().map(|outcome| outcome.task.burn()).sum()
}

/// Empty if all tasks are in one cgroup.
fn busiest_cgroups<'a>(outcomes: &[Outcome<'a>]) -> Vec<(&'a str, Vec<Outcome<'a>>)> {
    let mut by_cgroup = BTreeMap::<&str, Vec<_>>::new();
    for &outcome in outcomes {
        by_cgroup.entry(&outcome.task.cgroup).or_default().push(outcome);
    }
    if by_cgroup.len() == 1 {
        return Vec::new();
    }
    let mut cgroups: Vec<_> = by_cgroup.into_iter().filter(|(path, _)| !path.is_empty()).collect();
    cgroups.sort_by_cached_key(|(_, outcomes)| Reverse(recorded_burn(outcomes)));
    cgroups.truncate(BUSIEST);
    cgroups
}

fn wait_and_total_time(outcomes: &[Outcome<'_>], suffix: &str) -> [Row; 2] {
    let recorded = || outcomes.iter().map(|outcome| outcome.task.recorded);
    let replayed = || outcomes.iter().map(|outcome| outcome.replayed);
    [
        row(
            recorded().map(|times| Some(times?.runqueue)).sum(),
            replayed().map(|times| times.runqueue).sum(),
            format!("runqueue-wait{suffix}"),
        ),
        row(
            recorded().flatten().map(|times| times.end).max(),
            replayed().map(|times| times.end).max(),
            format!("total time{suffix}"),
        ),
    ]
}

fn row(recorded: Option<u64>, replayed: Option<u64>, label: String) -> Row {
    let change = match (recorded, replayed) {
        (Some(recorded @ 1..), Some(replayed)) => {
            format!("{:+.1}%", 100.0 * (replayed as f64 / recorded as f64 - 1.0))
        }
        _ => String::new(),
    };
    let cell = |ns: Option<u64>| ns.map_or("-".into(), time);
    vec![cell(recorded), cell(replayed), change, label]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_is_compared_by_its_burns_and_each_cgroup_has_its_lines() {
        const MS: u64 = 1_000_000;
        let text = "[a/1]\ncgroup /web\nburn 20ms\nend\n[b/2]\nburn 30ms\nend";
        let replayed = [
            ReplayedTimes { burn: 22 * MS, runqueue: Some(10 * MS), end: 40 * MS },
            ReplayedTimes { burn: 30 * MS, runqueue: None, end: 50 * MS },
        ];
        assert_eq!(
            Vec::from_iter(table(&Script::parse(text).unwrap(), &replayed).lines()),
            [
                "  recorded  replayed   change",
                "    50.0ms    52.0ms    +4.0%  burn",
                "         -         -           runqueue-wait",
                "         -    50.0ms           total time",
                "         -    10.0ms           runqueue-wait of /web",
                "         -    40.0ms           total time of /web",
                "    30.0ms    30.0ms    +0.0%  burn of [b/2]",
                "    20.0ms    22.0ms   +10.0%  burn of [a/1]",
            ]
        );
    }
}
