//! The process tree.

use std::fs;

use rustc_hash::FxHashMap;
use rustix::process::{Pid, getpid};

use crate::error::{Failure, Result};

/// A `/proc` from another PID namespace gives numbers that mean other processes here.
pub fn proc_is_ours() -> bool {
    fs::read_link("/proc/self").is_ok_and(|link| link == getpid().to_string())
}

/// The living descendants of `ancestor`, parents first, without the subtrees of `except`.
pub fn descendants(ancestor: Pid, except: &[Pid]) -> Vec<Pid> {
    if !proc_is_ours() {
        return Vec::new();
    }
    let mut children: FxHashMap<_, Vec<_>> = FxHashMap::default();
    for pid in all() {
        if let Some(parent) =
            Stat::of(pid).and_then(|stat| stat.parent).filter(|_| !except.contains(&pid))
        {
            children.entry(parent).or_default().push(pid);
        }
    }
    let mut found = children.remove(&ancestor).unwrap_or_default();
    let mut next = 0;
    while let Some(pid) = found.get(next) {
        found.extend(children.remove(pid).unwrap_or_default());
        next += 1;
    }
    found
}

/// Uses `/proc/PID/task/TID/children` if the kernel has it, which avoids scanning every process.
pub fn children(process: Pid) -> Vec<Pid> {
    if !std::path::Path::new("/proc/thread-self/children").exists() {
        let is_child = |pid: &Pid| Stat::of(*pid).is_some_and(|stat| stat.parent == Some(process));
        return all().into_iter().filter(is_child).collect();
    }
    let of = |thread| super::read_line(format!("/proc/{process}/task/{thread}/children"));
    let lists = Vec::from_iter(threads(process).filter_map(of)).join(" ");
    lists.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}

pub fn all() -> Vec<Pid> {
    numbers_in("/proc")
}

/// A thread's name, which may hold any bytes.
pub fn name(thread: Pid) -> Option<Vec<u8>> {
    let mut name = fs::read(format!("/proc/{thread}/comm")).ok()?;
    name.pop();
    Some(name)
}

pub fn threads(process: Pid) -> impl Iterator<Item = Pid> {
    numbers_in(&format!("/proc/{process}/task")).into_iter()
}

fn numbers_in(directory: &str) -> Vec<Pid> {
    super::names_in(directory).iter().filter_map(|name| Pid::from_raw(name.parse().ok()?)).collect()
}

/// The fields of `/proc/PID/stat` that we use.
#[derive(Clone, Copy, Debug)]
struct Stat {
    is_dead: bool,
    parent: Option<Pid>,
    threads: u64,
    started: u64,
}

impl Stat {
    fn of(pid: Pid) -> Option<Self> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The name before them, in brackets, may hold anything.
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        let fields: Vec<_> = str::from_utf8(after_name).ok()?.split_whitespace().collect();
        Some(Self {
            is_dead: matches!(*fields.first()?, "Z" | "X"),
            parent: Pid::from_raw(fields.get(1)?.parse().ok()?),
            threads: fields.get(17)?.parse().ok()?,
            started: fields.get(19)?.parse().ok()?,
        })
    }
}

/// The processes or threads that a run waits for. It stops when all have ended.
#[derive(Clone, Debug)]
pub struct Targets(Vec<Task>);

impl Targets {
    pub fn of(pids: &[Pid], are_threads: bool) -> Result<Self> {
        pids.iter().map(|&pid| Task::of(pid, are_threads)).collect::<Result<_, _>>().map(Self)
    }

    /// `None` if there are no targets.
    pub fn have_ended(&self) -> Option<bool> {
        (!self.0.is_empty()).then(|| self.0.iter().all(Task::has_ended))
    }
}

/// One process or thread. Its start time tells it from a later one that reuses the PID.
#[derive(Clone, Copy, Debug)]
struct Task {
    pid: Pid,
    is_thread: bool,
    started: u64,
}

impl Task {
    fn of(pid: Pid, is_thread: bool) -> Result<Self> {
        let kind = if is_thread { "thread" } else { "process" };
        let task = Stat::of(pid).map(|stat| Self { pid, is_thread, started: stat.started });
        let task = task.filter(|task| !task.has_ended()).ok_or_else(|| {
            Failure::usage(format!("there is no {kind} {pid}"))
                .with_hint("`ps -eLf` lists the running processes and threads")
        })?;
        match super::read_field(&format!("/proc/{pid}/status"), "Tgid") {
            Some(process) if !is_thread && process != pid.to_string() => {
                Err(Failure::usage(format!("{pid} is a thread of process {process}"))
                    .with_hint("name the process, or count the thread with `collector stat -t`"))
            }
            _ => Ok(task),
        }
    }

    fn has_ended(&self) -> bool {
        // A process outlives its first thread, which waits as a zombie for the others.
        Stat::of(self.pid).is_none_or(|stat| {
            stat.started != self.started || (stat.is_dead && (self.is_thread || stat.threads <= 1))
        })
    }
}
