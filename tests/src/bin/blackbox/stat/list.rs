//! `list` through the link named `perf`, against perf itself.

use std::path::Path;

use collector_tests::{peers::Perf, run::Call};
use serde_json::Value;

use super::link_named_perf;

tests! {
    software_events_and_tracepoints_are_listed_as_perf_lists_them needs PerfReleases Host,
    the_json_list_has_perfs_objects needs PerfReleases Host,
}

/// perf lists the tracer's own records as tracepoints too.
const LEFT_OUT: &str = "ftrace:";

fn listed(perf: Perf, program: &Path, words: &str) -> String {
    perf.set_up(Call::confined(program)).arg("list").words(words).output().success().stdout
}

fn software_events_and_tracepoints_are_listed_as_perf_lists_them() {
    let directory = tempfile::tempdir().unwrap();
    let link = link_named_perf(directory.path());
    for perf in Perf::BOTH {
        let both = |words| [&link, &perf.program()].map(|program| listed(perf, program, words));
        for words in ["", "sw", "tracepoint", "sched:*"] {
            let [ours, theirs] = both(words).map(|text| {
                let kinds = ["[Software event]", "[Tracepoint event]", "[Tool event]"];
                let lines =
                    text.lines().filter(|line| kinds.iter().any(|kind| line.ends_with(kind)));
                Vec::from_iter(lines.filter(|line| !line.contains(LEFT_OUT)).map(String::from))
            });
            let difference = ours.iter().zip(&theirs).find(|(ours, theirs)| ours != theirs);
            assert_eq!((difference, ours.len()), (None, theirs.len()), "{perf:?} {words}");
            assert!(ours.len() > 10, "{perf:?} {words}");
        }
        for words in ["--raw-dump sw", "--raw-dump tracepoint"] {
            let [ours, theirs] = both(words);
            let theirs_kept = theirs.split_whitespace().filter(|name| !name.starts_with(LEFT_OUT));
            assert!(
                ours.split_whitespace().eq(theirs_kept),
                "{perf:?} {words}: {ours:.500}\n{theirs:.500}"
            );
        }
    }
}

fn the_json_list_has_perfs_objects() {
    let directory = tempfile::tempdir().unwrap();
    for words in ["--json sw", "-j tracepoint"] {
        let [ours, mut theirs] = [link_named_perf(directory.path()), Perf::V6_12.program()]
            .map(|program| listed(Perf::V6_12, &program, words))
            .map(|text| serde_json::from_str::<Vec<Value>>(&text).expect(&text));
        theirs.retain(|event| !event["EventName"].as_str().unwrap().starts_with(LEFT_OUT));
        let difference = ours.iter().zip(&theirs).find(|(ours, theirs)| ours != theirs);
        assert_eq!((difference, ours.len()), (None, theirs.len()), "{words}");
        assert!(ours.len() > 10);
        std::fs::remove_file(directory.path().join("perf")).unwrap();
    }
}
