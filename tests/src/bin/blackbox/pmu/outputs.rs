//! Top-down in the table, in `stat`, `top` and `report`, and in the daemon's series.

use std::path::Path;

use collector_tests::{
    cgroup::{Cgroup, Sandbox},
    daemon::{Daemon, StateDir},
    rows::Rows,
    run::{Call, collector},
    stand_in::{StandIn, emit},
    tmux::Tmux,
};

use super::*;

tests! {
    the_table_has_the_shares_and_not_their_events needs X86 Host StandIn,
    stat_prints_the_shares_for_a_command_and_for_each_cgroup needs X86 Host StandIn,
    top_draws_a_bar needs X86 Host StandIn Tmux,
    report_computes_each_hosts_shares_with_that_hosts_formulas needs X86 Host StandIn,
    report_reuses_the_users_own_formula_in_every_format,
    the_daemon_exports_slots_and_bytes_and_keeps_them_over_a_restart needs X86 Host StandIn Prometheus,
    list_describes_another_cpu_without_trying_it,
}

/// Counts a mix into a file, or onto standard output for `-`.
fn count_into(file: &Path, cpu: &str, cgroup: &Cgroup, mix: Mix) -> String {
    let machine = StandIn::new(cpu);
    let call = machine.collector(format!("-M topdown --cgroups {} -o", cgroup.path)).arg(file);
    let run = call.start_as_it_is(None);
    work_in(&[(cgroup, work_of(cpu, mix))]);
    run.interrupt().success().stdout
}

fn the_table_has_the_shares_and_not_their_events() {
    let sandbox = Sandbox::new();
    let table = count_into(Path::new("-"), ICE_LAKE, &sandbox, COMPUTING);
    let lines = Vec::from_iter(table.lines().map(|line| Vec::from_iter(line.split_whitespace())));
    assert_eq!(lines[1][..5], ["cpu-clock", "retiring%", "bad-spec%", "frontend%", "backend%"]);
    assert!(table.contains(" 60.0 ") && !table.contains("topdown.slots_p"), "{table}");
}

fn stat_prints_the_shares_for_a_command_and_for_each_cgroup() {
    let machine = StandIn::new(SAPPHIRE_RAPIDS);
    let expected = |mix: Mix| {
        let shares = CATEGORIES.iter().zip(mix).take(4);
        let mut shares =
            Vec::from_iter(shares.map(|(name, share)| (name.to_string(), share as f64)));
        shares.sort_by(|a, b| a.0.cmp(&b.0));
        shares
    };
    let sorted = |mut shares: Vec<(String, f64)>| {
        shares.retain(|(name, _)| CATEGORIES.contains(&name.as_str()));
        shares.sort_by(|a, b| a.0.cmp(&b.0));
        shares
    };
    let steps = work_of(SAPPHIRE_RAPIDS, STALLING);
    for flag in ["--topdown", "-M topdown"] {
        let call = machine.collector(format!("stat -x, {flag}"));
        assert_eq!(sorted(stat_during(call, &steps)), expected(STALLING));
    }

    let sandbox = Sandbox::new();
    let [a, b] = ["a", "b"].map(|name| sandbox.make(name));
    let words = format!("stat -a -x, --topdown --for-each-cgroup {},{}", a.path, b.path);
    let run = machine.collector(words).start_as_it_is(None);
    work_in(&[(&a, work_of(SAPPHIRE_RAPIDS, COMPUTING)), (&b, steps)]);
    let printed = run.interrupt().stderr;
    for (cgroup, mix) in [(&a, COMPUTING), (&b, STALLING)] {
        let own = printed.lines().filter(|line| line.contains(&format!("{},", &cgroup.path[1..])));
        assert_eq!(sorted(printed_metrics(&Vec::from_iter(own).join("\n"))), expected(mix));
    }

    let ended = StandIn::new(ZEN_3).collector("stat -x, --topdown true").output().success();
    ended.says("<not supported>,,retiring,").says("no events for pipeline slots");
}

fn top_draws_a_bar() {
    let sandbox = Sandbox::new();
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("run.csv");
    count_into(&file, ZEN_4, &sandbox, [40, 10, 20, 20, 10]);
    let terminal = Tmux::run(&format!("{} top {}", program("collector").display(), file.display()));
    let screen = terminal.await_screen(|screen| screen.contains("████▓▒▒░░·"));
    assert!(screen.contains("top-down") && screen.contains("█retiring%"), "{screen}");
}

fn report(words: &str) -> Call {
    collector(format!("report --format json {words}"))
}

fn report_computes_each_hosts_shares_with_that_hosts_formulas() {
    let sandbox = Sandbox::new();
    let directory = tempfile::tempdir().unwrap();
    for (host, cpu, mix) in [
        ("amd", ZEN_4, COMPUTING),
        ("intel", ICE_LAKE, STALLING),
        ("old", SAPPHIRE_RAPIDS, COMPUTING),
    ] {
        let file = directory.path().join(format!("{host}.csv"));
        count_into(&file, cpu, &sandbox, mix);
        let text = std::fs::read_to_string(&file).unwrap();
        let own = format!(",{},", Rows::from_csv(&text).0[0].host);
        std::fs::write(&file, text.replace(&own, &format!(",{host},"))).unwrap();
    }
    let all = directory.path().display();
    for options in ["", "-M topdown", "-M backend-bound"] {
        let rows = report(&format!("{all} {options}")).output().success().rows();
        let shares = rows.of(&sandbox.path, "backend-bound").map(|row| (&*row.host, row.metric));
        let expected = [("amd", Some(10.0)), ("intel", Some(55.0)), ("old", Some(10.0))];
        assert_eq!(Vec::from_iter(shares), expected, "{options}");
    }
    let table = collector(format!("report {all}")).output().success().stdout;
    assert!(table.contains("backend%") && !table.contains("ex_ret_ops"), "{table}");
    let table = collector(format!("report {all} -e ex_ret_ops")).output().success().stdout;
    assert!(table.contains("ex_ret_ops"), "{table}");
    let ended = report(&format!("{all} --group-by cgroup")).output().success();
    let printed = ended.says("different formulas").stdout;
    let row = printed.lines().find(|line| line.contains(r#""event":"backend-bound""#)).unwrap();
    assert!(row.contains(r#""metric":null"#), "{row}");
    report(&format!("{all} -M cache")).output().fails(2, "stored only by a run that has it in -M");
}

fn report_reuses_the_users_own_formula_in_every_format() {
    let sandbox = Sandbox::new();
    let directory = tempfile::tempdir().unwrap();
    let calls = "syscalls:sys_enter_getppid";
    for ending in ["csv", "jsonl", "parquet"] {
        let file = directory.path().join(format!("run.{ending}"));
        // The second has the name of a built-in metric, and another formula.
        let metrics = format!("twice=max(2*'{calls}',1),ipc={calls}/4");
        let call = collector(format!("-I 20ms -M {metrics} --cgroups {} -o", sandbox.path));
        let run = call.arg(&file).start_as_it_is(None);
        work_in(&[(&sandbox, "call 300; nap 1 50000; call 700".into())]);
        run.interrupt().success();

        let ended = report("").arg(&file).output().success();
        assert_metric(&ended.rows(), &sandbox.path, "twice", 2000.0, 0.0);
        assert_metric(&ended.rows(), &sandbox.path, "ipc", 250.0, 0.0);
        assert_eq!(ended.stderr, "");
        let rows = report(&format!("-M twice,ipc={calls}")).arg(&file).output().success().rows();
        assert_metric(&rows, &sandbox.path, "twice", 2000.0, 0.0);
        assert_metric(&rows, &sandbox.path, "ipc", 1000.0, 0.0);
    }
}

fn the_daemon_exports_slots_and_bytes_and_keeps_them_over_a_restart() {
    let sandbox = Sandbox::new();
    let state = StateDir::new();
    let machine = StandIn::new(ZEN_4);
    let options = format!("serve -M topdown,memory --cgroups {} {}", sandbox.path, state.options());
    let mix = [15, 20, 10, 30, 25];
    let steps = format!("{};{}", work_of(ZEN_4, mix), emit(&[(0x1_0000_4865, 100)]));
    for round in [1, 2] {
        let daemon = Daemon::of(machine.collector(&options));
        work_in(&[(&sandbox, steps.clone())]);
        let scrape = daemon.scrape();
        for (category, share) in CATEGORIES.into_iter().zip(mix) {
            let labels = [("cgroup", &*sandbox.path), ("category", category)];
            let slots = scrape.find("cgroup_topdown_slots_total", &labels).unwrap();
            assert_eq!(slots.value, (round * share * SLOTS_PER_PERCENT) as f64);
            assert_eq!(Vec::from_iter(slots.labels.keys()), ["category", "cgroup", "kind"]);
        }
        let bytes = scrape.find("cgroup_dram_read_bytes_total", &[("cgroup", &sandbox.path)]);
        assert_eq!(bytes.unwrap().value, (round * 6400) as f64);

        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, daemon.get("/metrics", &[]).text()).unwrap();
        let promtool = collector_tests::peers::Peers::Debian.call("promtool").0;
        let mut check = std::process::Command::new(promtool.get_program());
        let checked = check.args(["check", "metrics"]).stdin(file.reopen().unwrap()).output();
        assert!(checked.as_ref().unwrap().status.success(), "{checked:?}");
        daemon.run.interrupt().success();
    }
}

fn list_describes_another_cpu_without_trying_it() {
    let listed = |words: &str| collector(format!("list {words}")).output().success().stdout;
    let line = |text: &str, name: &str| {
        text.lines().find(|line| line.starts_with(&format!("{name} "))).unwrap().to_owned()
    };
    let zen = listed("--cpu-model Zen4");
    assert_eq!(zen, listed(&format!("--cpu-model {ZEN_4}")));
    assert!(line(&zen, "ex_ret_ops").contains("macro-operations retired"));
    assert!(!line(&zen, "backend-bound").contains("not supported"));
    assert!(line(&listed("--cpu-model zen3 topdown"), "backend-bound").contains("not supported"));
    assert!(listed("--cpu-model icelake --format json topdown.slots_p").contains("[420,0,0,0]"));
    collector("list --cpu-model zem4").output().fails(2, "zen3, zen4, zen5");
}
