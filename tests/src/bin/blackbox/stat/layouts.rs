//! Command lines that must give the same exit code, layout and known counts as in perf.

use std::{fs, path::Path};

use collector_tests::{
    cgroup::Sandbox,
    peers::Perf,
    program,
    run::{Call, Ended},
    stand_in::{GENERIC, StandIn, emit},
    worker::{CALLS, Worker, enter, enter_as_command},
};

use super::link_named_perf;
use crate::{pmu::ZEN_4, show};

tests! {
    each_command_line_gives_what_perf_6_1_gives needs PerfReleases TwoCpus,
    each_command_line_gives_what_perf_6_12_gives needs PerfReleases TwoCpus,
    metrics_alone_are_printed_as_perf_prints_them needs X86 Host StandIn PerfReleases,
}

/// `~` is a workload that makes 100 calls, then 20 in a thread and 3 in a child; `@` one that makes
/// them in the cgroup `%/a`, and 7 in `%/b`. `#` is the event that counts calls, `&` a process that
/// is always running, `^` a workload with user and system time, and `=` an output file.
const COMMAND_LINES: &[&str] = &[
    "~",
    "-- ~",
    "-x, ~",
    "-j ~",
    "-e # ~",
    "--event # --event cs -x; -- ~",
    r"-e #,task-clock -x \t ~",
    "-e {cs,#} --json-output ~",
    "-e #,#,faults/name=mine/ -x, ~",
    "-e syscalls:sys_e*_getppid -x, ~",
    "-e # --no-inherit -x, ~",
    "-e # -i ~",
    "-e #,task-clock -r 3 ~",
    "-e # --repeat 2 -x, ~",
    "-e # -r2 -j ~",
    "-d -x, ~",
    "-dd ~",
    "-d -d --detailed -j ~",
    "-e # --no-scale --no-big-num ~",
    "-e cs,faults --all-user -x, ~",
    "-e faults,task-clock --all-kernel ~",
    "-e faults:u,faults:k,cpu-clock ~",
    "-e cycles -x, ~",
    "-e # -o = ~",
    "-e # --output = --append -x, ~",
    "-e # --log-fd 1 -x, ~",
    "-e cs false",
    "-e cs -x, -- sh -c exit\u{a0}7",
    "-a -e cs -r 2 -I 100 --interval-count 1 -x,",
    "-e task-clock -r 2 -p & --timeout 100",
    "-a -e # -G %/a, -x, @",
    "-a -e # -G %/a @",
    "-a ~",
    "--all-cpus -x, ~",
    "-a -j -e cpu-clock,cs ~",
    "-a -A -e cpu-clock,cs ~",
    "-a --no-aggr -x, ~",
    "-aA -j -e cs ~",
    "-C 0 -e cpu-clock ~",
    "--cpu 0-1 -A -x, -e cs ~",
    "-e cpu-clock --timeout 100",
    "-e cpu-clock,cs -I 100 --interval-count 2",
    "-a -A -e cs --interval-print 100 --interval-count 2",
    "-a -A -x, -e cpu-clock -I100 --interval-count 1",
    "-a -j -e cs -I 100 --interval-count 2",
    "-e # -I 10000 -x, ~",
    "-a -e cs -x, --timeout 100 -- sleep 10",
    "-a -D 50 -e cs -x, -- sleep 0.2",
    "-p & -e task-clock,cs -- sleep 0.1",
    "--pid & -a -x, --log-fd 1 --event cycles,task-clock -- sleep 0.1",
    "-t & -e task-clock --timeout 100",
    "--tid & -j -e task-clock -I 100 --interval-count 1",
    "-a -e #,cs -G %/b @",
    "-a -e #,cpu-clock,cs -G %/a -x, @",
    "-a -e #,#,cs -G %/a,%/b -x, @",
    "-a -e cs,#,# -G ,%,/%/b/ -j @",
    "--all-cpus --field-separator , --log-fd 1 --event # --cgroup %/a --event # --cgroup %/b -- @",
    "-a -e #,cpu-clock --for-each-cgroup %/b,%/a @",
    "-a -e # --for-each-cgroup ^%/.$ -x, @",
    "-a -e # --for-each-cgroup %/[a],^%$ -j @",
    "-C 0 -A -e # --for-each-cgroup %/a -x, @",
    "-a -r 2 -e # --for-each-cgroup %/a,%/b -x, @",
    "-a --per-core -e cpu-clock,cs ~",
    "-a --per-core -x, ~",
    "-a --per-core -j -e cs ~",
    "-a --per-core -e cs -I 100 --interval-count 1",
    "-a --per-die -e cpu-clock,cs ~",
    "-a --per-die -x, -e cs -I 100 --interval-count 1",
    "-a --per-die -j -e cs ~",
    "-a --per-socket ~",
    "-a --per-socket -x, -e cs -r 2 ~",
    "-a --per-socket -j -e cs -I 100 --interval-count 1",
    "-a --per-node -e cs -I 100 --interval-count 1",
    "-a --per-node -x, -e cpu-clock,cs ~",
    "-a --per-node -j -e cs ~",
    "-C 0 --per-socket -e # -G %/a -x, @",
    "-C 0 --per-core -e #,cs --for-each-cgroup %/a,%/b @",
    "-C 0 --per-die -e # --for-each-cgroup %/a,%/b -j @",
    "-p & --per-thread -e task-clock,cs --timeout 100",
    "-p & --per-thread -e task-clock,cs -x, --timeout 100",
    "-t & --per-thread -e task-clock -j --timeout 100",
    "-p & --per-thread -e cs -I 100 --interval-count 1",
    "-a -A -e software/config=3,percore=1/ ~",
    "-a -A -e software/config=3,percore=1/ -x, ~",
    "-a -A --percore-show-thread -e software/config=3,percore=1/ ~",
    "-a -A --percore-show-thread -e software/config=3,percore=1/ -x, ~",
    "-a -A --percore-show-thread -e software/config=3,percore=1/ -j ~",
    "-a -e cpu-clock,cs -I 100 --interval-count 2 --summary",
    "-a -e cs -x, -I 100 --interval-count 1 --summary",
    "-a -e cs -x, -I 100 --interval-count 1 --summary --no-csv-summary",
    "-a -e cs -j -I 100 --interval-count 1 --summary",
    "-e # -r 3 --table ~",
    "-e # -r 3 --table -x, ~",
    "-e # -r 2 --pre echo\u{a0}before --post echo\u{a0}after -x, ~",
    "-e # --post echo\u{a0}after false",
    "-e # --sync -j ~",
    "-n ~",
    "--null -r 2 ~",
    "-n -x, ~",
    "-n -j ~",
    "-v -e #,cs ~",
    "--verbose -r 2 -x, -e # ~",
    "--quiet -e # ~",
    "--quiet -e # -o = false",
    "-a --no-merge -e cpu-clock,cs ~",
    "-a --no-merge -e cs -x, ~",
    "-a --no-merge -e cs -j ~",
    "-e # --filter common_pid>0 ~",
    "-e # --filter common_pid==0 -e cs -x, ~",
    "-a -e # --filter common_pid>0 --for-each-cgroup %/a,%/b -j @",
    "-e duration_time,user_time,system_time ^",
    "-e duration_time,user_time,system_time -x, ^",
    "-e duration_time,user_time,system_time -j ^",
    "-a -e duration_time,cs -x, -I 100 --interval-count 2",
    "-a -A -e duration_time,cs -x, ~",
    "-B --scale -e # ~",
    "-j -e # -o = ~",
];

/// Flags that perf 6.1 does not have.
const NEWER_LINES: &[&str] = &[
    "-a --per-cache -e cpu-clock,cs ~",
    "-a --per-cache=L2 -x, -e cs ~",
    "-a --per-cache -j -e cs ~",
    "-a --per-cluster -e cs -I 100 --interval-count 1",
    "-a --per-cluster -x, -e cs ~",
];

/// For a CPU whose events have values: `!` is a workload that causes them.
const HARDWARE_LINES: &[&str] = &[
    "--metric-only -e cycles,instructions,branches,branch-misses !",
    "--metric-only -e cycles,instructions -x, !",
    "--metric-only -e cycles,instructions -j !",
    "-C 0 --per-core --metric-only -e cycles,instructions -x, !",
    "-C 0 -A --metric-only -e cycles,instructions !",
    "--metric-only -e cycles,instructions -I 10000 -x, !",
    "--metric-only -e cycles,instructions -I 10000 !",
];

/// A line with each number made a `9` for its whole part and one for each decimal, and without what
/// depends on the numbers: padding, the prefix of a rate, and the spread.
fn shape(line: &str) -> String {
    let line = line.split("( +-").next().unwrap().replace(['K', 'M', 'G'], "");
    // The marks after a run's time in `--table`.
    let line = line.trim_end_matches('#');
    // perf prints a null pointer where there is no unit.
    let line = line.replace("(null)", "");
    if line.starts_with("# started on") {
        return format!("{} words", line.split_whitespace().count());
    }
    let keeps_decimals = !line.contains(" +- ") && !line.ends_with(") ");
    let line = line.replace("(-", "(+");
    let (mut shape, mut in_decimals) = (String::new(), false);
    for character in
        line.split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ").chars()
    {
        in_decimals = (character == '.' && shape.ends_with('9'))
            || (in_decimals && character.is_ascii_digit());
        match character.is_ascii_digit() {
            true if shape.ends_with('9') && !(in_decimals && keeps_decimals) => {}
            true => shape.push('9'),
            false => shape.push(character),
        }
    }
    shape
}

/// The counts of calls, which are known, and the columns in which the comments start.
fn exact_parts(text: &str) -> (Vec<u64>, Vec<Option<usize>>) {
    let count = |line: &str| {
        let before = &line[..line.find("syscalls:sys_e")?];
        let number = before
            .rsplit(|c: char| !c.is_ascii_digit() && c != '.')
            .find(|word| !word.is_empty())?;
        Some(number.parse::<f64>().unwrap() as u64)
    };
    // The headings of `--table` are indented by the number of decimals, which varies.
    let comment_column = |line: &str| line.find(" # ").filter(|_| !line.ends_with(':'));
    (text.lines().filter_map(count).collect(), text.lines().map(comment_column).collect())
}

/// Messages that are no part of the output: ours, and those of perf.
const REMARKS: [&str; 7] = [
    "collector: ",
    "PID/TID switch",
    "sleep: Terminated",
    "Events ",
    "WARNING: events were regrouped",
    "Using CPUID",
    "Control descriptor",
];

fn each_command_line_gives_what_perf_6_1_gives() {
    compare(Perf::V6_1, COMMAND_LINES, Call::confined);
}

fn each_command_line_gives_what_perf_6_12_gives() {
    compare(Perf::V6_12, &[COMMAND_LINES, NEWER_LINES].concat(), Call::confined);
}

fn metrics_alone_are_printed_as_perf_prints_them() {
    let machine = StandIn::new(ZEN_4);
    // perf 6.1 prints JSON that is not valid.
    compare(Perf::V6_12, HARDWARE_LINES, |program| machine.call(program));

    let call = machine.collector("stat --metric-only -x, -e cycles,instructions");
    let ended = call.arg(program("workload")).arg(emit(&[(0x3c, 200), (0xc0, 300)])).output();
    assert_eq!(ended.success().stderr, "GHz,insn per cycle,\n,1.50,\n");
}

/// `call` must confine the program, because perf mounts tracefs where it finds none.
fn compare(perf: Perf, lines: &[&str], call: impl Fn(&Path) -> Call) {
    let version = perf.set_up(call(&perf.program())).arg("--version").output().success().stdout;
    assert!(version.starts_with(&format!("perf version {}.", perf.release())), "{version}");

    let (sandbox, directory) = (Sandbox::for_perf(), tempfile::tempdir().unwrap());
    let ([a, b], file) = (["a", "b"].map(|name| sandbox.make(name)), directory.path().join("out"));
    let mut spinner = Worker::start();
    spinner.tell("repeat 1000000000 burn 1; nap 1 1000");
    let link = link_named_perf(directory.path());
    let steps = ["call 100", "thread call 20", "fork call 3"].map(String::from);
    let in_cgroups =
        [&["pin 0".into(), enter_as_command(&a)], &steps[..], &[enter(&b), "call 7".into()]]
            .concat();
    let hardware = emit(&Vec::from_iter(GENERIC.into_iter().zip([200, 300, 9, 9, 80, 4])));
    let workload =
        |steps: &[String]| [&[program("workload").display().to_string()], steps].concat();

    show(format_args!("{} command lines", lines.len()));
    let mut differences = Vec::new();
    for line in lines {
        let expand = |word: &str| match word {
            "~" => workload(&steps),
            "@" => workload(&in_cgroups),
            "^" => workload(&["clock 30; touch 20000".into()]),
            "!" => workload(&["pin 0".into(), hardware.clone()]),
            "&" => vec![spinner.pid().to_string()],
            "=" => vec![file.display().to_string()],
            _ => vec![
                word.replace('#', CALLS).replace('%', &sandbox.path[1..]).replace('\u{a0}', " "),
            ],
        };
        let run = |program: &Path| {
            fs::write(&file, "earlier\n").unwrap();
            let call = perf.set_up(call(program)).arg("stat");
            let Ended { code, stdout, stderr } =
                call.args(line.split(' ').flat_map(expand)).output();
            let is_remark = |line: &&str| REMARKS.iter().any(|start| line.starts_with(start));
            let mut stderr: Vec<_> = stderr.lines().filter(|line| !is_remark(line)).collect();
            if line.contains("--metric-only") {
                // perf leaves most of the headings empty.
                stderr.retain(|line| line.contains("1.50"));
                assert_eq!(stderr.len(), 1, "{line}");
            }
            let streams = [stdout, stderr.join("\n"), fs::read_to_string(&file).unwrap()];
            let essence =
                |text: &String| (text.lines().map(shape).collect::<Vec<_>>(), exact_parts(text));
            ((code, streams.each_ref().map(essence)), streams.concat())
        };
        // perf loses the exit code of a workload that ends before it waits, so it gets a few tries.
        let ours = run(&link);
        let mut tries = (0..4).map(|_| run(&perf.program()));
        let theirs =
            tries.find(|theirs| theirs.0 == ours.0).unwrap_or_else(|| run(&perf.program()));
        if ours.0 != theirs.0 {
            differences.push(format!(
                "{line}\nours, {:?}:\n{}\nperf's, {:?}:\n{}",
                ours.0.0, ours.1, theirs.0.0, theirs.1
            ));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n\n"));
}
