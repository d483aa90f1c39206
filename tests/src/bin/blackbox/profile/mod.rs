//! `collector profile`. A page fault at period 1 is a sample, so most counts here are exact.

pub mod debug_files;
pub mod formats;
pub mod names;
pub mod off_cpu;
pub mod runtimes;
mod shop;
pub mod unwinding;

use std::{fs, process::Command};

use collector_tests::{
    cgroup::Sandbox,
    folded::Folded,
    program,
    run::{Call, Run, collector, confined},
    wait_until,
    worker::{CALLS, Worker, enter},
};
use rustix::process::Signal;

use crate::show;

tests! {
    two_functions_get_their_shares_as_in_perf_record needs Host Perf,
    cycles_are_the_default_and_give_the_shares needs ExactPmu,
    a_precise_event_has_its_stacks needs Host,
    page_faults_are_exact_by_function_and_mapping,
    only_chosen_cgroups_are_sampled_and_those_that_came_and_went_have_names,
    a_process_is_followed_with_its_threads_and_descendants_and_no_other,
    a_tracepoint_and_another_event_are_sampled_at_once_with_kernel_stacks,
    it_works_from_inside_a_pid_namespace needs V2,
    an_interrupt_keeps_the_few_samples_of_a_sleeper_every_time needs Host,
    samples_that_find_the_table_full_are_counted needs Host,
    a_lack_of_descriptors_is_reported_and_the_profile_kept needs Host,
    folded_lines_that_could_mislead_have_a_warning needs Host,
    throttling_is_reported needs Guest X86,
    a_unit_is_chosen_by_name needs Host,
    it_stops_and_refuses_as_the_main_job_does needs Host,
    without_a_pmu_the_default_is_cpu_clock_and_cycles_are_refused needs Host NoPmu,
}

const FAULTS: &str = "profile -e page-faults -c 1";
const HEAVY: [&str; 2] = ["outer", "shop::heavy"];
const LIGHT: [&str; 2] = ["outer", "shop::Cart::light"];
const TOUCHER: [&str; 2] = ["outer", "toucher"];

fn start(words: impl AsRef<str>) -> Run {
    collector(words).words("--format folded").start_as_it_is(None)
}

fn stop(run: Run) -> Folded {
    Folded::parse(&run.interrupt().stdout)
}

/// Until SIGCONT, it reads no samples.
fn pause(run: &Run) {
    run.signal(Signal::STOP);
    let status = format!("/proc/{}/status", run.pid());
    wait_until("it has stopped", || fs::read_to_string(&status).unwrap().contains("T (stopped)"));
}

fn of_workload(call: Call, steps: &str) -> Call {
    call.arg("--").arg(program("workload")).arg(steps)
}

fn heavy_share(folded: &Folded) -> f64 {
    let [heavy, light] = [HEAVY, LIGHT].map(|end| folded.samples(&[], &end) as f64);
    100.0 * heavy / (heavy + light)
}

/// Runs `split` until it has had that much CPU time, however fast the machine is.
fn split_for(worker: &mut Worker, seconds: u64) {
    while collector_tests::inspect::cpu_time(worker.pid()).as_secs() < seconds {
        worker.ask("split 500");
    }
}

fn two_functions_get_their_shares_as_in_perf_record() {
    let (mut worker, directory) = (Worker::start(), tempfile::tempdir().unwrap());
    let data = directory.path().join("perf.data");
    let perf = |words: &str| Call(Command::new("perf")).words(words);
    let record =
        format!("record -e cpu-clock -F 4001 -N -B -p {} -o {}", worker.pid(), data.display());
    let record = perf(&record).spawn(None);
    wait_until("perf has begun", || fs::metadata(&data).is_ok_and(|file| file.len() > 0));
    let run = start(format!("profile -e cpu-clock -F 3001 -p {}", worker.pid()));
    // 12,000 samples put 3 points at seven standard deviations.
    split_for(&mut worker, 4);
    let ours = heavy_share(&stop(run));
    record.signal(Signal::INT);
    record.wait();

    let script = perf("script -F ip,sym -i").arg(&data).output().success().stdout;
    let [heavy, light] = ["heavy", "light"].map(|name| script.matches(name).count() as f64);
    let perfs = 100.0 * heavy / (heavy + light);
    show(format_args!("{ours:.1}%, perf {perfs:.1}%"));
    assert!((ours - 70.0).abs() < 3.0 && (ours - perfs).abs() < 3.0, "{ours} and {perfs}");
}

fn cycles_are_the_default_and_give_the_shares() {
    let run = collector("profile -c 50021 --top 2");
    let table = of_workload(run, "split 1000").output().success().stdout;
    assert!(table.lines().next().unwrap().contains(" cycles "), "{table}");
    let samples = |name| {
        let line = table.lines().find(|line| line.ends_with(name)).expect(&table);
        line.split_whitespace().nth(2).unwrap().parse::<f64>().unwrap()
    };
    let share = 100.0 * samples(HEAVY[1]) / (samples(HEAVY[1]) + samples(LIGHT[1]));
    show(format_args!("{share:.1}%"));
    assert!((share - 70.0).abs() < 3.0, "{table}");
}

fn page_faults_are_exact_by_function_and_mapping() {
    let (sandbox, directory) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let file = directory.path().join("data").display().to_string();
    let mut worker = Worker::inside(&sandbox);
    worker.ask("fault anon 1");
    let run = start(format!("{FAULTS} --data --cgroups {}", sandbox.path));
    worker.ask(format!("fault anon 3000; fault heap 200; fault stack 100; fault {file} 50"));
    let folded = stop(run);
    for (mapping, faults) in [("[anon]", 3000), ("[heap]", 200), ("[stack]", 100), (&file, 50)] {
        let end = ["outer", "toucher", &format!("data:{mapping}")];
        assert_eq!(folded.samples(&[&sandbox.path, "workload"], &end), faults, "{folded:?}");
    }
}

fn only_chosen_cgroups_are_sampled_and_those_that_came_and_went_have_names() {
    let sandbox = Sandbox::new();
    let (old, other) = (sandbox.make("job-old"), sandbox.make("other"));
    let mut worker = Worker::inside(&old.make("below"));
    worker.ask("fault anon 1");
    let run = start(format!("{FAULTS} --cgroups {}/job-*", sandbox.path));
    worker.ask("fault anon 11");
    // It is stopped, so all that it learns of the brief cgroup it learns after the removal.
    run.signal(Signal::STOP);
    let brief = sandbox.make("job-a;b 1");
    worker.move_to(&brief);
    worker.ask("fault anon 22");
    worker.move_to(&sandbox.make("late"));
    worker.ask(format!("fault anon 33; {}; fault anon 44", enter(&other)));
    brief.remove();
    run.signal(Signal::CONT);
    let folded = stop(run);
    let brief = format!("{}/job-a%3Bb%201", sandbox.path);
    assert_eq!([&old.path, &brief].map(|path| folded.samples(&[path], &TOUCHER)), [11, 22]);
    assert_eq!(
        folded.samples(&[&old.path], &[]) + folded.samples(&[&brief], &[]),
        folded.samples(&[], &[])
    );
}

fn a_process_is_followed_with_its_threads_and_descendants_and_no_other() {
    let (mut worker, mut unrelated) = (Worker::start(), Worker::start());
    worker.ask("fault anon 1");
    let run = start(format!("{FAULTS} -p {}", worker.pid()));
    worker.ask("fault anon 1000; fork fork fault anon 200");
    worker.ask("thread fault anon 30");
    unrelated.ask("fault anon 4000");
    drop(worker);
    let folded = Folded::parse(&run.wait().success().stdout);
    assert_eq!(folded.samples(&[], &TOUCHER), 1230, "{folded:?}");

    // The unrelated worker is older than the profile, and a child of this process.
    let run = start(format!("{FAULTS} -p {}", std::process::id()));
    unrelated.ask("fault anon 5");
    assert_eq!(stop(run).samples(&[], &TOUCHER), 5);
}

fn a_tracepoint_and_another_event_are_sampled_at_once_with_kernel_stacks() {
    let mut worker = Worker::start();
    worker.ask("fault anon 1");
    let run =
        start(format!("profile -e {CALLS},page-faults,context-switches -c 1 -p {}", worker.pid()));
    worker.ask("call 123; fault anon 45; nap 5 20000");
    let folded = stop(run);
    assert_eq!(folded.samples(&[CALLS], &[]), 123, "{folded:?}");
    assert_eq!(folded.samples(&["page-faults"], &TOUCHER), 45);
    assert!(folded.through("do_nanosleep") > 0, "{folded:?}");

    let run = start(format!("profile -e {CALLS} -c 10 -p {}", worker.pid()));
    worker.ask("call 1000");
    // Each CPU counts to ten by itself, and counts other processes' calls too.
    crate::assert_near("the samples", stop(run).samples(&[], &[]), 100, 20.0);
}

fn it_works_from_inside_a_pid_namespace() {
    let sandbox = Sandbox::new();
    let call = confined(format!("--container {}", sandbox.directory.display()), FAULTS);
    let ended =
        of_workload(call.words("--format folded"), "fault anon 77; nap 1 1000").output().success();
    assert_eq!(Folded::parse(&ended.stdout).samples(&["/", "workload"], &TOUCHER), 77, "{ended:?}");
}

fn an_interrupt_keeps_the_few_samples_of_a_sleeper_every_time() {
    let sandbox = Sandbox::new();
    let mut worker = Worker::inside(&sandbox);
    worker.ask("fault anon 1");
    for round in 0..100 {
        let run = collector(format!("{FAULTS} --cgroups {}", sandbox.path)).start_as_it_is(None);
        (0..=round % 3).for_each(|_| _ = worker.ask("nap 1 2000; fault anon 1"));
        let table = run.interrupt().stdout;
        let line = table.lines().find(|line| line.ends_with("toucher")).expect(&table);
        let samples = line.split_whitespace().nth(2).unwrap();
        assert_eq!(samples.parse(), Ok(1 + round % 3), "in round {round}");
    }
}

fn samples_that_find_the_table_full_are_counted() {
    let sandbox = Sandbox::new();
    let mut worker = Worker::inside(&sandbox);
    worker.ask("fault anon 1");
    let run = start(format!("{FAULTS} --data --table-size 4KiB --cgroups {}", sandbox.path));
    pause(&run);
    worker.ask("fault anon 5000");
    run.signal(Signal::CONT);
    let ended =
        run.interrupt().says("samples of page-faults were lost because a CPU's table was full");
    let lost = ended.stderr.split_whitespace().find_map(|word| word.parse::<u64>().ok()).unwrap();
    crate::assert_touches(lost + Folded::parse(&ended.stdout).samples(&[], &[]), 5000);
}

fn a_lack_of_descriptors_is_reported_and_the_profile_kept() {
    let limit = 56 + 8 * collector_tests::online_cpus().len();
    let mut call = Call(Command::new("prlimit")).arg(format!("--nofile={limit}"));
    call = call.arg(program("collector")).words(FAULTS).words("--format folded -- sh -c");
    let ended = call.arg(format!("for n in $(seq {limit}); do sleep 1 & done; wait")).output();
    let ended = ended.success().says("no file descriptor");
    assert!(ended.stdout.contains(";sleep;"), "{}", ended.stdout);
}

fn folded_lines_that_could_mislead_have_a_warning() {
    let folded = |words| {
        of_workload(collector("profile --format folded").words(words), "fault anon 500").output()
    };
    folded("-e page-faults").success().says("give -c");
    assert!(!folded("-e page-faults -c 1").success().stderr.contains("give -c"));
    folded("-e alignment-faults -c 1").success().says("no samples of alignment-faults");
}

fn throttling_is_reported() {
    const LIMIT: &str = "/proc/sys/kernel/perf_event_max_sample_rate";
    let before = fs::read(LIMIT).unwrap();
    // One sample in a tick.
    fs::write(LIMIT, "1").unwrap();
    let ended = of_workload(collector("profile -e cpu-clock -c 500000"), "burn 300").output();
    fs::write(LIMIT, before).unwrap();
    ended.success().says("the kernel throttled sampling");
}

fn a_unit_is_chosen_by_name() {
    let sandbox = Sandbox::new();
    let unit = sandbox.make("profiled.service");
    let mut workers = [&unit, &sandbox.make("other.service")].map(Worker::inside);
    workers[0].ask("fault anon 1");
    let run = start(format!("{FAULTS} --unit profiled --names"));
    workers.iter_mut().for_each(|worker| _ = worker.ask("fault anon 9"));
    let folded = stop(run);
    assert_eq!([folded.samples(&[&unit.path], &TOUCHER), folded.samples(&[], &TOUCHER)], [9, 9]);
}

fn it_stops_and_refuses_as_the_main_job_does() {
    let code = |words: &str| collector("profile --").args(["sh", "-c", words]).output().code;
    assert_eq!([code("exit 7"), code("kill -9 $$")], [Some(7), Some(137)]);
    collector("profile -- no-such-program").output().fails(127, "cannot run");
    collector("profile -d 50ms -- sleep 1000").output().success();
    for (words, complaint) in [
        ("--cgroups /no/such", "/no/such"),
        ("-e cylces", "did you mean cycles"),
        ("-e cpu-clock -c 100", "at least 10000"),
        ("-F 10000000", "lower -F"),
        ("-e page-faults/period=5/", "with -c or -F"),
        ("-e runqueue-wait", "cannot be sampled"),
        ("-o profile.csv", "no such format"),
        ("-p 4194303", "there is no process"),
    ] {
        collector("profile -d 1ms").words(words).output().fails(2, complaint);
    }
    confined("--nobody", "profile -d 1ms").output().fails(1, "CAP_BPF");
}

fn without_a_pmu_the_default_is_cpu_clock_and_cycles_are_refused() {
    collector("profile -d 1ms -e cycles:pp").output().fails(1, "no hardware PMU");
    assert!(collector("profile -d 1ms").output().success().stdout.contains("cpu-clock"));
}

fn a_precise_event_has_its_stacks() {
    let call = of_workload(collector("profile -e cpu-clock:p --format folded"), "split 3000");
    let folded = Folded::parse(&call.output().success().stdout);
    assert!(folded.samples(&[], &HEAVY) > 0 && folded.through("[kernel]+") == 0, "{folded:?}");
}
