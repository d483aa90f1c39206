//! The threads and processes that play the tasks.

use std::{
    ffi::CString,
    fs, io,
    num::NonZero,
    path::PathBuf,
    sync::atomic::{AtomicU32, Ordering::SeqCst},
    time::Duration,
};

use rustix::{
    thread::{
        clock_nanosleep_absolute, sched_getaffinity, sched_setaffinity, set_current_timer_slack,
        set_name,
    },
    time::{ClockId, Timespec, clock_gettime},
};

use super::{spawn, stage::Stage};
use crate::{
    host::own_monotonic_ns,
    sched::script::{Index, Plan, Script, Statement},
    text::unescape,
};

/// What every worker has, as a copy or through `stage`.
pub struct Play {
    pub script: Script,
    pub plan: Plan,
    pub stage: Stage,
    /// By process, the `cgroup.procs` that it enters. Empty without `--under`.
    pub homes: Vec<PathBuf>,
    /// On the monotonic clock.
    pub start: u64,
}

fn cpu_time() -> u64 {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default().as_nanos() as u64
}

/// Until a moment and not for a time, so that a signal does not make it longer.
fn sleep_until(moment: u64) {
    let until = Timespec::try_from(Duration::from_nanos(moment)).unwrap_or_default();
    while own_monotonic_ns() < moment {
        let _ = clock_nanosleep_absolute(ClockId::Monotonic, &until);
    }
}

/// In user mode, and in steps, since asking for the CPU time is a system call.
fn burn_until(target: u64) {
    while let left @ 1.. = target.saturating_sub(cpu_time()) {
        let until = own_monotonic_ns() + left.min(100_000);
        while own_monotonic_ns() < until {}
    }
}

fn note(failure: &AtomicU32, outcome: io::Result<impl Sized>) {
    outcome
        .err()
        .into_iter()
        .for_each(|error| failure.store(error.raw_os_error().unwrap_or(libc::EIO) as u32, SeqCst));
}

impl Play {
    /// The task that a process's first thread plays.
    fn first_of(&self, process: usize) -> Index {
        let own = &self.plan.processes[process];
        let is_a_thread = |&&task: &&Index| {
            self.script.tasks[task as usize].id != self.script.tasks[task as usize].process
        };
        own.forked.or(own.unforked.iter().min_by_key(is_a_thread).copied()).unwrap_or_default()
    }

    fn start_of(&self, task: Index) -> u64 {
        self.start.saturating_add(self.script.tasks[task as usize].start)
    }

    /// Starts the processes that nobody forks, each at its time.
    pub fn begin(&'static self) {
        let _ = set_current_timer_slack(NonZero::new(1));
        let unforked =
            self.plan.processes.iter().enumerate().filter(|(_, process)| process.forked.is_none());
        let mut starts: Vec<_> = unforked
            .filter_map(|(number, own)| {
                Some((own.unforked.iter().map(|&task| self.start_of(task)).min()?, number))
            })
            .collect();
        starts.sort_unstable();
        for (moment, process) in starts {
            sleep_until(moment);
            self.fork(process, None);
        }
    }

    fn fork(&'static self, process: usize, from: Option<usize>) {
        let first = self.first_of(process);
        let forked = spawn::process(|| {
            let (own, progress) =
                (&self.plan.processes[process], &self.stage.tasks[first as usize]);
            progress.pid.store(std::process::id(), SeqCst);
            // A move takes the kernel milliseconds, so it is made only where there is one.
            if let Some(home) = self
                .homes
                .get(process)
                .filter(|&home| from.is_none_or(|from| self.homes[from] != *home))
            {
                // Before Linux 6.2, a move to another cpuset undoes `taskset`.
                let cpus = sched_getaffinity(None);
                note(&progress.not_moved, fs::write(home, "0"));
                let _ = cpus.and_then(|cpus| sched_setaffinity(None, &cpus));
            }
            own.unforked
                .iter()
                .filter(|&&task| task != first)
                .for_each(|&task| self.spawn(task, self.start_of(task)));
            let code =
                self.play(first, if own.forked.is_some() { 0 } else { self.start_of(first) });
            (0..own.tasks).for_each(|_| self.stage.endings[process].take());
            progress.pid.store(0, SeqCst);
            code
        });
        note(&self.stage.tasks[first as usize].not_started, forked);
    }

    fn spawn(&'static self, task: Index, start: u64) {
        note(
            &self.stage.tasks[task as usize].not_started,
            spawn::thread(move || _ = self.play(task, start)),
        );
    }

    /// Returns the exit code.
    fn play(&'static self, index: Index, start: u64) -> u8 {
        let (task, progress) =
            (&self.script.tasks[index as usize], &self.stage.tasks[index as usize]);
        let process = self.plan.process_of[index as usize];
        let channel = |pair| &self.stage.channels[self.plan.channels[&pair]];
        let _ = CString::new(unescape(task.name.as_bytes())).map(|name| set_name(&name));
        sleep_until(start);

        // What waking, sleeping and forking cost was in the recorded burns, and so comes off these.
        let (mut burned, mut code) = (0u64, 0);
        for (done, &statement) in (1..).zip(&task.statements) {
            match statement {
                Statement::Burn(time) => {
                    burned = burned.saturating_add(time);
                    burn_until(burned);
                }
                Statement::Sleep(time) => sleep_until(own_monotonic_ns().saturating_add(time)),
                Statement::Wait(other, _) => channel([other, index]).take(),
                Statement::Wake(other) => channel([index, other]).give(),
                Statement::Fork(child) => match self.plan.process_of[child as usize] {
                    same if same == process => self.spawn(child, 0),
                    other => self.fork(other, Some(process)),
                },
                Statement::Exit(own) => code = own,
                Statement::Lost(_) => {}
            }
            progress.statements.store(done, SeqCst);
        }

        progress.end.store(own_monotonic_ns() - self.start, SeqCst);
        progress.burn.store(cpu_time(), SeqCst);
        let waited = fs::read_to_string("/proc/thread-self/schedstat")
            .ok()
            .and_then(|line| line.split(' ').nth(1)?.parse().ok());
        progress.runqueue.store(waited.unwrap_or(u64::MAX), SeqCst);
        progress.has_ended.store(1, SeqCst);
        self.stage.endings[process].give();
        code
    }
}
