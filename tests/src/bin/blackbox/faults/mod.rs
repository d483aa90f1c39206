//! Every command under every fault. Each attempt must end in the right result or a clear error, and
//! leave nothing in the kernel.

pub mod files;
mod jobs;
mod stage;

use std::{
    fs::{self, File},
    io::{self, Read as _, Write as _},
    process::Stdio,
    thread,
    time::Instant,
};

use collector_tests::{
    daemon,
    disk::Disk,
    ms,
    peers::free_address,
    run::{collector, confined},
    wait_until,
};
use jobs::{JOBS, Job, Kind};
use rustix::{
    fs::{OFlags, fcntl_setfl},
    process::Signal,
};
use stage::{Conditions, OLD, Outcome, Stage};

use crate::show;

tests! {
    a_full_disk_is_named_and_an_earlier_answer_stays needs Host,
    a_disk_that_fills_leaves_whole_reports,
    a_closed_pipe_is_a_clean_stop_and_a_closed_descriptor_an_error needs Host,
    a_blocked_output_loses_nothing needs Host,
    a_blocked_log_does_not_stop_the_daemon needs Host,
    a_kill_at_any_moment_leaves_nothing_behind_and_no_half_answer needs Host,
    every_limit_on_descriptors_is_named needs Host,
    every_limit_on_memory_is_named needs Host,
    each_missing_capability_is_named_or_not_needed needs Host,
    a_read_only_or_missing_sys_is_named_or_not_needed needs Host,
}

/// Those that write their result to standard output unless `-o` says otherwise.
fn printers() -> impl Iterator<Item = &'static Job> {
    JOBS.iter().filter(|job| {
        ![Kind::Daemon, Kind::View].contains(&job.kind)
            && !job.words.starts_with("pause")
            && !job.words.starts_with("generate")
    })
}

#[track_caller]
fn assert_names(job: &Job, outcome: &Outcome, causes: &[&str]) {
    if let Outcome::Refused(message) = outcome {
        assert!(causes.iter().any(|cause| message.contains(cause)), "{}: {message}", job.words);
    }
}

fn a_full_disk_is_named_and_an_earlier_answer_stays() {
    let mut stage = Stage::new();
    for job in JOBS.iter().filter(|job| job.kind != Kind::View && !job.words.starts_with("pause")) {
        let disk = Disk::new();
        let result = disk.path().join("result");
        let keeps = job.has_output && job.kind != Kind::Stream;
        fs::write(&result, if keeps { OLD } else { "" }).unwrap();
        disk.fill();
        let outcome = stage
            .attempt(job, Conditions { directory: Some(disk.path()), ..Conditions::default() });
        assert_eq!(outcome == Outcome::Right, job.kind == Kind::Daemon, "{}", job.words);
        assert_names(job, &outcome, &["No space left"]);
        assert!(!keeps || fs::read_to_string(&result).unwrap() == OLD, "{}", job.words);
    }
    stage.assert_clean();
}

fn a_disk_that_fills_leaves_whole_reports() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("run.jsonl");
    let call = confined("--file-size 10000", "-e cs,page-faults,cpu-clock --cgroups / -I 1ms -o")
        .arg(&file);
    call.output().fails(1, "ulimit -f");
    let reports =
        collector_tests::rows::Rows::from_json(&fs::read_to_string(file).unwrap()).reports();
    assert!(
        reports.len() > 2 && reports.iter().all(|report| report.of("/", "cpu-clock").count() == 1)
    );
    assert!(reports.iter().all(|report| report.of("(idle)", "cpu-clock").count() == 1));
}

fn a_closed_pipe_is_a_clean_stop_and_a_closed_descriptor_an_error() {
    let mut stage = Stage::new();
    for job in printers() {
        let stdout = Some(io::pipe().unwrap().1.into());
        let mut attempt = stage.start(job, Conditions { stdout, ..Conditions::default() }, true);
        // One that writes as it goes must notice by itself.
        if job.kind != Kind::Stream || job.words.starts_with("stat") {
            stage.work(&mut attempt);
        }
        assert_eq!(stage.end(&mut attempt).code, Some(0), "{}", job.words);

        let closed = Conditions {
            confine: "--close 1".into(),
            stdout: Some(Stdio::null()),
            directory: None,
        };
        let outcome = stage.attempt(job, closed);
        assert_ne!(outcome, Outcome::Right);
        assert_names(job, &outcome, &["it is closed", "is not open"]);
    }
    for job in JOBS {
        assert_eq!(stage.confined(job, "--close 2"), Outcome::Right, "{}", job.words);
    }
    stage.assert_clean();
}

/// Returns how much is in it too.
fn full_pipe() -> (io::PipeReader, io::PipeWriter, usize) {
    let (reader, mut writer) = io::pipe().unwrap();
    fcntl_setfl(&writer, OFlags::NONBLOCK).unwrap();
    let filled = std::iter::from_fn(|| writer.write(&[b'\n'; 4096]).ok()).sum();
    fcntl_setfl(&writer, OFlags::empty()).unwrap();
    (reader, writer, filled)
}

fn a_blocked_output_loses_nothing() {
    let mut stage = Stage::new();
    for job in printers() {
        let (mut reader, writer, filled) = full_pipe();
        let conditions = Conditions { stdout: Some(writer.into()), ..Conditions::default() };
        let mut attempt = stage.start(job, conditions, true);
        stage.work(&mut attempt);
        // One that has taken the signals over must say why it does not stop.
        let run = attempt.run.as_mut().unwrap();
        if job.kind != Kind::Answer || job.words.starts_with("sched replay") {
            wait_until(&format!("{} says that it waits", job.words), || {
                run.stderr_so_far().contains("send SIGKILL to stop waiting")
            });
        }
        thread::sleep(ms(100));
        assert!(run.is_running(), "{}", job.words);
        reader.read_exact(&mut vec![0; filled]).unwrap();
        io::copy(&mut reader, &mut File::create(&attempt.result).unwrap()).unwrap();
        let ended = stage.end(&mut attempt);
        assert_eq!(stage.judge(&attempt, &ended), Outcome::Right, "{}", job.words);
    }
    stage.assert_clean();
}

fn a_blocked_log_does_not_stop_the_daemon() {
    let ((mut reader, writer, filled), address, directory) =
        (full_pipe(), free_address(), tempfile::tempdir().unwrap());
    let call = confined("--merge", format!("serve -e cs -I 10ms --listen {address} --run-dir"))
        .arg(directory.path());
    let run = call.start_as_it_is(Some(writer.into()));
    assert_eq!(daemon::get(address, "/metrics", &[]).unwrap().status, 200);
    reader.read_exact(&mut vec![0; filled]).unwrap();
    run.interrupt();
    let log = io::read_to_string(reader).unwrap();
    assert!(log.contains("msg=listening") && log.contains("msg=stopped"), "{log}");
}

fn a_kill_at_any_moment_leaves_nothing_behind_and_no_half_answer() {
    const KILLS: u32 = 8;
    let (mut stage, mut random) = (Stage::new(), fastrand::Rng::with_seed(1));
    for job in JOBS {
        let began = Instant::now();
        assert_eq!(stage.confined(job, ""), Outcome::Right, "{}", job.words);
        let life = began.elapsed();
        for _ in 0..KILLS {
            let mut attempt = stage.start(job, Conditions::default(), false);
            thread::sleep(life.mul_f64(random.f64()));
            attempt.run.as_ref().unwrap().signal(Signal::KILL);
            stage.end(&mut attempt);
            let is_old = fs::read(&attempt.result).is_ok_and(|bytes| bytes == OLD.as_bytes());
            if job.has_output && job.kind != Kind::Stream {
                assert!(
                    is_old || (job.is_right)(&attempt.result, &stage.sandbox.path),
                    "{}",
                    job.words
                );
            } else if job.words.starts_with("-e") && !is_old {
                let read = collector("report").arg(&attempt.result).output();
                assert!(
                    read.code == Some(0) || read.stderr.contains("there is no interval"),
                    "{read:?}"
                );
            }
        }
        stage.assert_clean();
    }
}

/// Raises a limit, from the least under which the program can be loaded, until each job works.
fn sweep(option: &str, (first, next): (u64, fn(u64) -> u64), causes: &[&str]) {
    let (mut stage, mut refusals) = (Stage::new(), 0);
    let limits = || std::iter::successors(Some(first), |&limit| Some(next(limit))).take(200);
    // With that capability it raises its own limits.
    let confine = |limit| format!("--without SYS_RESOURCE {option} {limit}");
    let least = limits()
        .find(|&limit| confined(confine(limit), "--version").output().code == Some(0))
        .unwrap();
    for job in JOBS {
        let works = limits().filter(|&limit| limit >= least).any(|limit| {
            let outcome = stage.confined(job, confine(limit));
            assert_names(job, &outcome, causes);
            refusals += u32::from(outcome != Outcome::Right);
            outcome == Outcome::Right
        });
        assert!(works, "{}", job.words);
    }
    assert!(refusals > 20);
    show(format_args!("{refusals} refusals"));
    stage.assert_clean();
}

fn every_limit_on_descriptors_is_named() {
    sweep("--descriptors", (6, |limit| limit + 1), &["ulimit -n"]);
}

fn every_limit_on_memory_is_named() {
    sweep("--memory", (8 << 20, |limit| limit + (limit / 32).max(1 << 19)), &["memory"]);
}

fn each_missing_capability_is_named_or_not_needed() {
    const USED: [&str; 11] = [
        "BPF",
        "PERFMON",
        "SYS_ADMIN",
        "DAC_OVERRIDE",
        "DAC_READ_SEARCH",
        "SYS_PTRACE",
        "SYSLOG",
        "SYS_RESOURCE",
        "IPC_LOCK",
        "SETPCAP",
        "SYS_NICE",
    ];
    let mut stage = Stage::new();
    for job in JOBS {
        for one in USED {
            let outcome = stage.confined(job, format!("--without {one}"));
            assert_names(job, &outcome, &[&format!("CAP_{one}")]);
        }
        let counts = job.words.contains("{cgroup}") && !job.words.starts_with("sched replay");
        for (lacking, named) in
            [("BPF,SYS_ADMIN", "CAP_BPF"), ("PERFMON,SYS_ADMIN", "CAP_PERFMON"), ("ALL", "CAP_BPF")]
        {
            let outcome = stage.confined(job, format!("--without {lacking}"));
            assert!(!counts || outcome != Outcome::Right, "{}", job.words);
            assert_names(job, &outcome, &[named]);
        }
    }
    stage.assert_clean();
}

fn a_read_only_or_missing_sys_is_named_or_not_needed() {
    let mut stage = Stage::new();
    for job in JOBS {
        let outcome = stage.confined(job, "--read-only /sys");
        assert_eq!(
            outcome == Outcome::Right,
            !job.words.starts_with("sched replay"),
            "{}: {outcome:?}",
            job.words
        );
        assert_names(job, &outcome, &["Read-only"]);
        for hidden in ["/sys", "/sys/fs/cgroup", "/sys/kernel", "/sys/devices", "/sys/bus"] {
            let outcome = stage.confined(job, format!("--hide {hidden}"));
            assert_names(job, &outcome, &["mount", "BTF"]);
        }
    }
    stage.assert_clean();
}
