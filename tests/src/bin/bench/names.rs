//! What the tables of events cost at the start.

use std::process::Command;

use collector_tests::{inspect::time_and_memory, peers::Kernel, run::Call};

use crate::{
    sheet::Sheet,
    tools::{Bench, Tool::*},
};

/// It has the largest tables.
const CPU: &str = "GenuineIntel-6-8F-8";

pub fn measure(bench: &Bench, sheet: &mut Sheet) {
    sheet.section("the start of a run");
    let run = |tool, words: &str| {
        let mut command = Command::new(bench.programs.get(&tool)?);
        command.env("COLLECTOR_CPUID", CPU).env("COLLECTOR_EVENT_TABLES", Kernel::newest_tables());
        Some(time_and_memory(Call(command).words("-d 50ms --format json --cgroups /").words(words)))
    };
    let [[time, base_time], [memory, base_memory]] =
        bench.turns([Ours, Baseline], |tool| run(tool, ""));
    sheet.result("50 ms of the default events", &time, "ms");
    sheet.result("its memory", &memory, "MB");
    sheet.result("time, collector / baseline", &time.over(&base_time), "");
    sheet.result("memory, collector / baseline", &memory.over(&base_memory), "");
    if !Kernel::newest_tables().exists() {
        return println!("the vendors' names are left out: run `cargo xtask check-events` first");
    }
    let options =
        ["-e cs,r1", "-e cs,inst_retired.any", "-e cs,idq.dsb_uops", "-e cs -M TopdownL2"];
    let [[raw, own, event, group], _] = bench.turns(options, |words| run(Ours, words));
    sheet.target("added by a name in our own tables", &own.minus(&raw), "ms", 50.0);
    sheet.target("added by a name in the kernel's tables", &event.minus(&raw), "ms", 50.0);
    sheet.result("added by their metric group TopdownL2", &group.minus(&raw), "ms");
}
