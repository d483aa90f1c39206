//! Every command, as a job whose right result is known.

use std::path::Path;

use collector_tests::{
    folded::Folded,
    rows::Rows,
    run::{Call, collector},
};

/// The page faults that the stage's worker causes while a job measures.
pub const TOUCHES: u64 = 300;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// It measures until SIGINT, and writes as it goes.
    Stream,
    /// It measures until SIGINT, and writes then.
    Summary,
    /// It is scraped.
    Daemon,
    /// It draws on a terminal.
    View,
    /// It ends by itself.
    Answer,
}

pub struct Job {
    /// `{cgroup}`, `{mount}`, `{in}`, `{out}` and `{address}` are the stage's.
    pub words: &'static str,
    pub kind: Kind,
    /// Whether `-o` can take the result, which otherwise is on standard output.
    pub has_output: bool,
    /// By the file that holds the result, and the stage's cgroup.
    pub is_right: fn(&Path, &str) -> bool,
}

fn text(file: &Path) -> String {
    String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned()
}

pub fn are_the_touches(faults: u64) -> bool {
    (TOUCHES..TOUCHES + 30).contains(&faults)
}

fn read_by(call: Call, file: &Path) -> String {
    call.arg(file).output().success().stdout
}

fn stored_faults(file: &Path, cgroup: &str) -> bool {
    let rows = Rows::from_json(&read_by(collector("report --format json"), file));
    are_the_touches(rows.total(cgroup, "page-faults"))
}

fn has_the_worker(file: &Path, cgroup: &str) -> bool {
    text(file).contains("workload") && text(file).contains(cgroup)
}

const fn job(words: &'static str, kind: Kind, is_right: fn(&Path, &str) -> bool) -> Job {
    Job { words, kind, has_output: true, is_right }
}

const fn printing(words: &'static str, kind: Kind, is_right: fn(&Path, &str) -> bool) -> Job {
    Job { has_output: false, ..job(words, kind, is_right) }
}

pub const JOBS: &[Job] = &[
    job("-e page-faults --format csv -I 20ms --cgroups {cgroup}", Kind::Stream, stored_faults),
    job("-e page-faults --format parquet -I 20ms --cgroups {cgroup}", Kind::Stream, stored_faults),
    job("stat -a -x, --log-fd 1 -e page-faults -G {cgroup}", Kind::Stream, |file, _| {
        let count = |line: &str| line.split(',').next()?.parse().ok();
        text(file).lines().find_map(count).is_some_and(are_the_touches)
    }),
    job(
        "profile -e page-faults -c 1 --format folded --cgroups {cgroup}",
        Kind::Summary,
        |file, cgroup| are_the_touches(Folded::parse(&text(file)).samples(&[cgroup], &[])),
    ),
    job("sched record --buffer-size 1MiB --cgroups {cgroup}", Kind::Stream, |file, cgroup| {
        read_by(collector("sched list"), file).contains(cgroup)
    }),
    printing(
        "serve -e page-faults -I 20ms --listen {address} --run-dir {out}/run --store {out}/store --lifetimes {out}/lives",
        Kind::Daemon,
        |_, _| true,
    ),
    printing("top -e page-faults -I 20ms --cgroups {cgroup}", Kind::View, |file, cgroup| {
        text(file).contains(cgroup)
    }),
    printing("top {in}/run.parquet", Kind::View, |file, cgroup| text(file).contains(cgroup)),
    printing("pause --run-dir {in}/run -- echo lent", Kind::Answer, |file, _| {
        text(file) == "lent\n"
    }),
    printing("list sw", Kind::Answer, |file, _| text(file).contains("page-faults")),
    printing("doctor --format json", Kind::Answer, |file, _| {
        text(file).contains("\"check\":\"cost\"")
    }),
    job("report {in}/run.parquet --format csv", Kind::Answer, stored_faults),
    job("sched list {in}/run.sched", Kind::Answer, has_the_worker),
    job("sched script {in}/run.sched", Kind::Answer, |file, cgroup| {
        has_the_worker(file, cgroup)
            && read_by(collector("sched replay -n"), file).contains("all would end")
    }),
    job("sched timeline {in}/run.sched", Kind::Answer, |file, _| text(file).contains("workload")),
    printing(
        "sched replay {in}/run.sched --under {mount}{cgroup}/replay",
        Kind::Answer,
        |file, _| text(file).contains("burn of [workload/"),
    ),
    printing("generate {out}/share", Kind::Answer, |file, _| {
        text(&file.with_file_name("share/man/man1/collector-sched-timeline.1")).contains("SYNOPSIS")
    }),
];
