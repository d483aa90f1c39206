//! A running `workload` program.

use std::{
    fs,
    io::{BufRead as _, BufReader, Write as _},
    process::{Child, ChildStdout, Command, Stdio},
};

use crate::{cgroup::Cgroup, program, wait_until};

/// The event that the workload's `call` causes, and nothing else in its cgroup does.
pub const CALLS: &str = "syscalls:sys_enter_getppid";

pub struct Worker {
    child: Child,
    answers: BufReader<ChildStdout>,
    unanswered: u32,
}

impl Worker {
    /// Asleep in our own cgroup, with its start-up behind it.
    pub fn start() -> Self {
        Self::of(Command::new(program("workload")))
    }

    /// The same, for a command that runs the program in some other way.
    pub fn of(mut command: Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        let mut worker = Self { child, answers, unanswered: 0 };
        worker.ask("touch 1; burn 0; call 0; loop 2");
        worker
    }

    pub fn inside(cgroup: &Cgroup) -> Self {
        let mut worker = Self::start();
        worker.move_to(cgroup);
        worker
    }

    pub fn on_cpu(mut self, cpu: u32) -> Self {
        self.ask(format!("pin {cpu}"));
        self
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Moves it while it sleeps.
    pub fn move_to(&mut self, cgroup: &Cgroup) {
        self.rest();
        cgroup.write("cgroup.procs", self.pid());
    }

    /// Waits until it has done all that it was told, and is off its CPU.
    pub fn rest(&mut self) {
        self.finish();
        // The kernel gives this file's content only once the task has been switched out.
        let call = format!("/proc/{}/syscall", self.pid());
        wait_until("the worker sleeps", || {
            !fs::read_to_string(&call).unwrap().starts_with("running")
        });
    }

    /// Gives it a line of steps, without waiting.
    pub fn tell(&mut self, steps: impl AsRef<str>) {
        self.child
            .stdin
            .as_ref()
            .unwrap()
            .write_all(format!("{}\n", steps.as_ref()).as_bytes())
            .unwrap();
        self.unanswered += 1;
    }

    /// Waits for all that it was told, and returns the last step's number.
    pub fn finish(&mut self) -> u64 {
        let mut answer = "0".to_owned();
        for _ in 0..std::mem::take(&mut self.unanswered) {
            answer.clear();
            self.answers.read_line(&mut answer).unwrap();
        }
        answer.trim().parse().expect("the worker has died")
    }

    pub fn ask(&mut self, steps: impl AsRef<str>) -> u64 {
        self.tell(steps);
        self.finish()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The step with which a worker moves itself.
pub fn enter(cgroup: &Cgroup) -> String {
    format!("write {}/cgroup.procs", cgroup.directory.display())
}

/// The same for a workload that is the collector's COMMAND, and so cannot
/// [wait for the second hook](crate::inspect::await_second_hook). Its process has called `getppid`
/// before the exec, and the sleep keeps that call out of the time slice in which it moves.
pub fn enter_as_command(cgroup: &Cgroup) -> String {
    format!("nap 1 200; {}", enter(cgroup))
}

/// Two workers that pass a byte to and fro through pipes.
pub struct Pair {
    pub server: Worker,
    pub client: Worker,
    pipes: tempfile::TempDir,
}

impl Pair {
    pub fn new(server: Worker, client: Worker) -> Self {
        let pipes = tempfile::tempdir().unwrap();
        for name in ["to", "fro"] {
            rustix::fs::mkfifoat(rustix::fs::CWD, pipes.path().join(name), rustix::fs::Mode::RWXU)
                .unwrap();
        }
        Self { server, client, pipes }
    }

    /// Plays `bursts` of `trips` round trips, and returns the median time of a trip in nanoseconds,
    /// on the `wall` clock or the client's `cpu` clock.
    pub fn play(&mut self, bursts: u32, trips: u32, clock: &str) -> u64 {
        let pipes = self.pipes.path().display();
        self.server.tell(format!("echo {pipes}"));
        let trip = self.client.ask(format!("ping {pipes} {bursts} {trips} {clock}"));
        self.server.finish();
        trip
    }

    /// Passes the byte for `ms` milliseconds, and runs `step` in each turn: with `amounts` for the
    /// client and the server, which `pattern` varies. Returns the sum of each one's amounts.
    pub fn rally(&mut self, ms: u64, pattern: &str, step: &str, amounts: [u64; 2]) -> [u64; 2] {
        self.rally_with(ms, amounts.map(|amount| format!("{pattern} {step} {amount}")))
    }

    /// The same, with a pattern, a step and an amount for each.
    pub fn rally_with(&mut self, ms: u64, [client, server]: [String; 2]) -> [u64; 2] {
        let pipes = self.pipes.path().display();
        self.server.tell(format!("rally {pipes} 0 {server}"));
        let client = self.client.ask(format!("rally {pipes} {ms} {client}"));
        let server = self.server.finish();
        self.client.rest();
        self.server.rest();
        [client, server]
    }
}

/// The two words of the `watch` step, in a file that both sides map.
pub fn shared_words(file: &std::path::Path) -> &'static [std::sync::atomic::AtomicU64; 2] {
    let file = fs::File::options().read(true).write(true).open(file).unwrap();
    file.set_len(16).unwrap();
    let memory = Box::leak(Box::new(memmap2::MmapRaw::map_raw(&file).unwrap()));
    // SAFETY: the mapping is aligned, long enough, never unmapped, and only used through atomics.
    unsafe { &*memory.as_ptr().cast() }
}
