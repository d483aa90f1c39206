//! The threads and processes that run the tasks.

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

use super::{
    shared_memory::{ReplayedTimes, SharedMemory},
    spawn,
};
use crate::{
    host::own_monotonic_ns,
    sched::script::{Channel, Plan, Script, Statement, TaskIndex},
    text::unescape,
};

/// The state of a replay. Each worker process inherits a copy, of which only `shared` changes.
pub struct Workers {
    pub script: Script,
    pub plan: Plan,
    pub shared: SharedMemory,
    /// For each process, the `cgroup.procs` of its cgroup. Empty if cgroups are not recreated.
    pub procs_files: Vec<PathBuf>,
    /// When the replay started, on the monotonic clock.
    pub start: u64,
}

fn cpu_time() -> u64 {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default().as_nanos() as u64
}

/// The deadline is absolute, so that a signal does not make the sleep longer.
fn sleep_until(deadline: u64) {
    let until = Timespec::try_from(Duration::from_nanos(deadline)).unwrap_or_default();
    while own_monotonic_ns() < deadline {
        let _ = clock_nanosleep_absolute(ClockId::Monotonic, &until);
    }
}

/// It spins in user mode between readings of the CPU time, because each is a system call.
fn burn_until(target: u64) {
    while let left @ 1.. = target.saturating_sub(cpu_time()) {
        let until = own_monotonic_ns() + left.min(100_000);
        while own_monotonic_ns() < until {}
    }
}

fn store_errno(errno: &AtomicU32, outcome: io::Result<impl Sized>) {
    if let Err(error) = outcome {
        errno.store(error.raw_os_error().unwrap_or(libc::EIO) as u32, SeqCst);
    }
}

/// How long the calling thread has waited for a CPU, if the kernel reports that.
fn runqueue_wait() -> Option<u64> {
    fs::read_to_string("/proc/thread-self/schedstat").ok()?.split(' ').nth(1)?.parse().ok()
}

impl Workers {
    /// The task that a process's main thread runs.
    fn main_task(&self, process: usize) -> TaskIndex {
        let process = &self.plan.processes[process];
        let is_extra_thread = |&index: &TaskIndex| {
            let task = &self.script.tasks[index as usize];
            task.id != task.process
        };
        let unforked = process.unforked.iter().copied();
        process.forked.or(unforked.min_by_key(is_extra_thread)).unwrap_or_default()
    }

    fn start_time(&self, task: TaskIndex) -> u64 {
        self.start.saturating_add(self.script.tasks[task as usize].start)
    }

    /// Starts each process that no task forks, at its start time.
    pub fn start_unforked_processes(&'static self) {
        let _ = set_current_timer_slack(NonZero::new(1));
        let mut starts = Vec::new();
        for (index, process) in self.plan.processes.iter().enumerate() {
            if process.forked.is_none()
                && let Some(time) = process.unforked.iter().map(|&task| self.start_time(task)).min()
            {
                starts.push((time, index));
            }
        }
        starts.sort_unstable();
        for (time, process) in starts {
            sleep_until(time);
            self.fork(process, None);
        }
    }

    fn fork(&'static self, process: usize, parent: Option<usize>) {
        let main_task = self.main_task(process);
        let forked = spawn::process(|| self.run_process(process, parent, main_task));
        store_errno(&self.shared.tasks[main_task as usize].start_errno, forked);
    }

    /// Returns the exit code, once all of the process's tasks have ended.
    fn run_process(&'static self, index: usize, parent: Option<usize>, main_task: TaskIndex) -> u8 {
        let process = &self.plan.processes[index];
        let status = &self.shared.tasks[main_task as usize];
        status.pid.store(std::process::id(), SeqCst);
        // A move takes the kernel milliseconds, so it is skipped if the parent is already there.
        if let Some(file) = self.procs_files.get(index)
            && parent.is_none_or(|parent| self.procs_files[parent] != *file)
        {
            // Before Linux 6.2, a move to another cpuset undoes `taskset`.
            let cpus = sched_getaffinity(None);
            store_errno(&status.move_errno, fs::write(file, "0"));
            let _ = cpus.and_then(|cpus| sched_setaffinity(None, &cpus));
        }
        for &task in &process.unforked {
            if task != main_task {
                self.spawn_thread(task, Some(self.start_time(task)));
            }
        }
        let start = process.forked.is_none().then(|| self.start_time(main_task));
        let code = self.run_task(main_task, start);
        for _ in 0..process.task_count {
            self.shared.task_exits[index].wait();
        }
        status.pid.store(0, SeqCst);
        code
    }

    fn spawn_thread(&'static self, task: TaskIndex, start: Option<u64>) {
        let spawned = spawn::thread(move || _ = self.run_task(task, start));
        store_errno(&self.shared.tasks[task as usize].start_errno, spawned);
    }

    /// Runs a task's statements, at once or from the time `start`. Returns its exit code.
    fn run_task(&'static self, index: TaskIndex, start: Option<u64>) -> u8 {
        let task = &self.script.tasks[index as usize];
        let status = &self.shared.tasks[index as usize];
        let process = self.plan.process_of[index as usize];
        let semaphore = |channel: Channel| &self.shared.channels[self.plan.channels[&channel]];
        let _ = CString::new(unescape(task.name.as_bytes())).map(|name| set_name(&name));
        if let Some(start) = start {
            sleep_until(start);
        }

        // The recorded burns include the cost of waking, sleeping and forking. Burning up to a
        // running total keeps that cost from being added a second time.
        let mut burn_target = 0u64;
        let mut exit_code = 0;
        for (done, &statement) in (1..).zip(&task.statements) {
            match statement {
                Statement::Burn(time) => {
                    burn_target = burn_target.saturating_add(time);
                    burn_until(burn_target);
                }
                Statement::Sleep(time) => sleep_until(own_monotonic_ns().saturating_add(time)),
                Statement::Wait(waker, _) => semaphore(Channel { waker, waiter: index }).wait(),
                Statement::Wake(waiter) => semaphore(Channel { waker: index, waiter }).post(),
                Statement::Fork(child) => match self.plan.process_of[child as usize] {
                    same if same == process => self.spawn_thread(child, None),
                    other => self.fork(other, Some(process)),
                },
                Statement::Exit(code) => exit_code = code,
                Statement::Lost(_) => {}
            }
            status.statements.store(done, SeqCst);
        }

        let end = own_monotonic_ns() - self.start;
        status.finish(ReplayedTimes { end, burn: cpu_time(), runqueue: runqueue_wait() });
        self.shared.task_exits[process].post();
        exit_code
    }
}
