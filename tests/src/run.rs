//! Running `collector` as a user's script would.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::Read as _,
    os::{fd::AsRawFd as _, unix::process::CommandExt as _},
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};

use crate::{inspect, program, rows::Rows, wait_until};

/// A command line. Words are split at spaces; `arg` adds one that must stay whole.
pub struct Call(pub Command);

pub fn collector(words: impl AsRef<str>) -> Call {
    Call(Command::new(program("collector"))).words(words)
}

/// `collector`, under the `confine` program with these options.
pub fn confined(options: impl AsRef<str>, words: impl AsRef<str>) -> Call {
    Call(Command::new(program("confine")))
        .words(options)
        .arg("--")
        .arg(program("collector"))
        .words(words)
}

impl Call {
    /// Any program, in a mount namespace of its own.
    pub fn confined(path: &std::path::Path) -> Self {
        Self(Command::new(program("confine"))).arg("--").arg(path)
    }

    pub fn words(self, words: impl AsRef<str>) -> Self {
        self.args(words.as_ref().split_whitespace())
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.0.args(args);
        self
    }

    /// Runs it to its end.
    pub fn output(self) -> Ended {
        self.spawn(None).wait()
    }

    /// Starts it with JSON output, and waits until it counts.
    #[track_caller]
    pub fn start(self) -> Run {
        self.words("--format json").start_as_it_is(None)
    }

    /// Waits until it counts. Its output goes to `stdout`, or else is kept for [`Ended`].
    #[track_caller]
    pub fn start_as_it_is(self, stdout: Option<Stdio>) -> Run {
        self.start_with(stdout, &[])
    }

    /// The same, with `workload` after `--`.
    #[track_caller]
    pub fn start_with(self, stdout: Option<Stdio>, workload: &[&str]) -> Run {
        match self.try_start(stdout, workload) {
            Ok(run) => run,
            Err(ended) => panic!("it did not start: {ended:?}"),
        }
    }

    pub fn try_start(mut self, stdout: Option<Stdio>, workload: &[&str]) -> Result<Run, Ended> {
        let (mut ready, writer) = std::io::pipe().unwrap();
        let number = self.inherit(&writer);
        self = self.words(format!("--ready-fd {number}"));
        if !workload.is_empty() {
            self = self.arg("--").args(workload);
        }
        let run = self.spawn(stdout);
        drop(writer);
        let mut said = [0];
        if ready.read_exact(&mut said).is_ok() && said == *b"\n" {
            Ok(run)
        } else {
            Err(run.wait())
        }
    }

    /// Lets the process inherit a descriptor, and returns its number.
    pub fn inherit(&mut self, fd: &impl std::os::fd::AsRawFd) -> i32 {
        let number = fd.as_raw_fd();
        // SAFETY: one system call between fork and exec.
        unsafe {
            self.0.pre_exec(move || {
                if libc::fcntl(number, libc::F_SETFD, 0) == 0 {
                    Ok(())
                } else {
                    Err(std::io::Error::last_os_error())
                }
            })
        };
        number
    }

    pub fn spawn(mut self, stdout: Option<Stdio>) -> Run {
        let files = [(); 2].map(|()| tempfile::tempfile().unwrap());
        let [out, err] = files.each_ref().map(|file| file.try_clone().unwrap());
        Run {
            child: self
                .0
                .stdin(Stdio::null())
                .stdout(stdout.unwrap_or(out.into()))
                .stderr(err)
                .spawn()
                .unwrap(),
            files,
        }
    }
}

pub struct Run {
    child: Child,
    files: [File; 2],
}

#[derive(Debug)]
pub struct Ended {
    /// `None` if a signal killed it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Stops it with SIGSTOP, once it has every hook that it needs to count exactly.
    pub fn suspend(&self) {
        inspect::await_second_hook(self.pid());
        self.signal(Signal::STOP);
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    fn text(&self, stream: usize) -> String {
        fs::read_to_string(format!("/proc/self/fd/{}", self.files[stream].as_raw_fd())).unwrap()
    }

    pub fn stdout_so_far(&self) -> String {
        self.text(0)
    }

    pub fn stderr_so_far(&self) -> String {
        self.text(1)
    }

    /// Waits for a report that was taken after this call. Each must have a row.
    pub fn await_report(&self) {
        let last_time = || {
            let text = self.stdout_so_far();
            let whole = text.rsplit_once('\n').map_or("", |(whole, _)| whole);
            whole
                .lines()
                .next_back()
                .map(|line| serde_json::from_str::<crate::rows::Row>(line).unwrap().time)
        };
        // The next may have been taken already, and the one being written before it.
        for _ in 0..3 {
            let before = last_time();
            wait_until("the next report", || last_time() != before);
        }
    }

    pub fn wait(mut self) -> Ended {
        wait_until("the process ends", || !self.is_running());
        Ended {
            code: self.child.wait().unwrap().code(),
            stdout: self.text(0),
            stderr: self.text(1),
        }
    }

    /// Stops it with SIGINT, which must give the exit code 0.
    #[track_caller]
    pub fn interrupt(self) -> Ended {
        self.signal(Signal::INT);
        self.wait().success()
    }

    /// The same, for a run that must have had nothing to warn of.
    #[track_caller]
    pub fn stop(self) -> Rows {
        let ended = self.interrupt();
        // An emulated machine is slow, and its reader with it.
        let warnings = ended
            .stderr
            .lines()
            .filter(|line| line.contains("warning") && !line.contains("not keeping up"));
        assert_eq!(warnings.count(), 0, "{}", ended.stderr);
        ended.rows()
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Ended {
    pub fn rows(&self) -> Rows {
        Rows::from_json(&self.stdout)
    }

    #[track_caller]
    pub fn success(self) -> Self {
        assert_eq!(self.code, Some(0), "{self:?}");
        self
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        assert!(self.stderr.contains(words), "it did not say {words:?}: {}", self.stderr);
        self
    }

    #[track_caller]
    pub fn fails(self, code: i32, words: &str) -> Self {
        assert_eq!(self.code, Some(code), "{self:?}");
        self.says(words)
    }
}
