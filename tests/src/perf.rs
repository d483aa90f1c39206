//! The oracles: `perf stat`, and the kernel's own counters.

use std::{
    fs::File,
    io::{self, BufRead as _, BufReader, Read as _, Write as _},
    os::fd::{AsRawFd as _, FromRawFd as _},
    process::{Child, Command, Stdio},
};

use perf_event_open_sys::{
    bindings::{
        PERF_COUNT_HW_INSTRUCTIONS, PERF_FLAG_FD_CLOEXEC, PERF_FLAG_PID_CGROUP, PERF_TYPE_HARDWARE,
        perf_event_attr,
    },
    perf_event_open,
};

use crate::{cgroup::Cgroup, program};

/// A tool that counts for as long as its workload runs. The workload waits for us, and answers
/// once the tool has started it, which is when the tool is counting.
pub struct Counting(Child);

impl Counting {
    /// `None` if the tool ends instead.
    pub fn start(tool: &mut Command) -> Option<Self> {
        let child = tool
            .arg("--")
            .arg(program("workload"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut counting = Self(child);
        counting.0.stdin.as_ref().unwrap().write_all(b"call 0\n").ok()?;
        (BufReader::new(counting.0.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap()
            > 0)
        .then_some(counting)
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    #[track_caller]
    pub fn stop(mut self) {
        assert!(self.0.wait().unwrap().success());
    }
}

impl Drop for Counting {
    fn drop(&mut self) {
        // Waiting closes the workload's input.
        let _ = self.0.wait();
    }
}

/// The value of `--for-each-cgroup`.
pub fn cgroup_list(cgroups: &[&Cgroup]) -> String {
    cgroups.iter().map(|cgroup| &cgroup.path[1..]).collect::<Vec<_>>().join(",")
}

/// Classic `perf stat --for-each-cgroup`.
pub struct PerfStat {
    counting: Counting,
    output: tempfile::NamedTempFile,
}

impl PerfStat {
    pub fn start(events: &str, cgroups: &[&Cgroup]) -> Self {
        let output = tempfile::NamedTempFile::new().unwrap();
        let mut perf = Command::new("perf");
        perf.args([
            "stat",
            "-a",
            "-x,",
            "-e",
            events,
            "--for-each-cgroup",
            &cgroup_list(cgroups),
            "-o",
        ])
        .arg(output.path());
        Self { counting: Counting::start(&mut perf).expect("perf has failed"), output }
    }

    /// Stops it, and returns a way to look up a cgroup's count of an event.
    pub fn stop(self) -> impl Fn(&Cgroup, &str) -> u64 {
        self.counting.stop();
        let text = std::fs::read_to_string(self.output.path()).unwrap();
        move |cgroup, event| {
            let mut lines = text.lines().map(|line| line.split(',').collect::<Vec<_>>());
            let fields = lines.find(|fields| {
                fields.len() > 3 && fields[2] == event && fields[3] == &cgroup.path[1..]
            });
            fields
                .and_then(|fields| fields[0].parse().ok())
                .unwrap_or_else(|| panic!("perf has no {event}: {text}"))
        }
    }
}

pub fn has_pmu() -> bool {
    let instructions = Counter::attr(PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS);
    Counter::open(instructions, crate::online_cpus()[0], None).is_ok()
}

/// One counter, opened directly, and counting from then on.
pub struct Counter(File);

impl Counter {
    pub fn attr(kind: u32, config: impl Into<u64>) -> perf_event_attr {
        perf_event_attr {
            type_: kind,
            config: config.into(),
            size: size_of::<perf_event_attr>() as u32,
            ..Default::default()
        }
    }

    pub fn open(mut attr: perf_event_attr, cpu: u32, cgroup: Option<&Cgroup>) -> io::Result<Self> {
        let directory = cgroup.map(|cgroup| File::open(&cgroup.directory)).transpose()?;
        let (target, flags) = directory
            .as_ref()
            .map_or((-1, 0), |directory| (directory.as_raw_fd(), PERF_FLAG_PID_CGROUP));
        // SAFETY: `attr` carries its size, and a result that is not negative is a new descriptor.
        unsafe {
            match perf_event_open(
                &raw mut attr,
                target,
                cpu as i32,
                -1,
                (flags | PERF_FLAG_FD_CLOEXEC).into(),
            ) {
                ..0 => Err(io::Error::last_os_error()),
                fd => Ok(Self(File::from_raw_fd(fd))),
            }
        }
    }

    /// `None` for a pinned counter that has found no place on the PMU.
    pub fn read(&self) -> Option<u64> {
        let mut count = [0; 8];
        (&self.0).read_exact(&mut count).ok().map(|()| u64::from_ne_bytes(count))
    }
}
