//! The process tree.

use std::fs;

use rustc_hash::FxHashMap;
use rustix::process::{Pid, getpid};

/// The living descendants of `ancestor`, parents first, without the subtrees of `except`.
pub fn descendants(ancestor: Pid, except: &[Pid]) -> Vec<Pid> {
    // A /proc from another PID namespace would give numbers that mean other processes here.
    if !fs::read_link("/proc/self").is_ok_and(|link| link == getpid().to_string()) {
        return Vec::new();
    }
    let mut children: FxHashMap<_, Vec<_>> = FxHashMap::default();
    for pid in super::names_in("/proc").iter().filter_map(|name| Pid::from_raw(name.parse().ok()?))
    {
        if let Some(parent) = parent_of(pid).filter(|_| !except.contains(&pid)) {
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

fn parent_of(pid: Pid) -> Option<Pid> {
    let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The name before it, in brackets, may hold anything.
    let after_name = stat.rsplit(|&byte| byte == b')').next()?;
    Pid::from_raw(str::from_utf8(after_name).ok()?.split_whitespace().nth(1)?.parse().ok()?)
}
