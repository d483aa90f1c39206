//! This machine and this process: facts from `/proc` and `/sys`, and the ways to its files.

#[cfg(feature = "cli")]
pub mod atomic_file;
pub mod cpus;
pub mod machine;
pub mod mounts;
#[cfg(feature = "cli")]
pub mod place;
pub mod privilege;
#[cfg(feature = "cli")]
pub mod processes;
pub mod text_file;

use std::{fs, path::Path, sync::LazyLock};

use crate::error::{During as _, Failure};

/// The content of a one-line file, such as a sysctl.
pub fn read_line(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

/// A file that is there wherever its file system is mounted.
fn read_mounted(path: &str, hint: &str) -> crate::error::Result<Vec<u8>> {
    let action = format_args!("cannot read {path}");
    fs::read(path).map_err(|cause| Failure::unsupported(action).with_cause(cause).with_hint(hint))
}

/// The value of a `key: value` line in a file such as `/proc/self/status`.
pub fn read_field(path: &str, key: &str) -> Option<String> {
    let text = fs::read(path).ok()?;
    String::from_utf8_lossy(&text).lines().find_map(|line| {
        let (name, value) = line.split_once(':')?;
        (name.trim() == key).then(|| value.trim().to_owned())
    })
}

/// The names in a directory, sorted; none if it cannot be read.
pub fn names_in(directory: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

/// Whether the kernel's NMI watchdog is on. On most machines it holds a counter.
pub fn has_nmi_watchdog() -> bool {
    read_line("/proc/sys/kernel/nmi_watchdog").is_some_and(|state| state != "0")
}

/// The host name, safe to print.
pub fn name() -> String {
    crate::text::escape_cell(rustix::system::uname().nodename().to_bytes())
}

/// The monotonic clock as this process sleeps by it, in nanoseconds.
pub fn own_monotonic_ns() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// The same as the kernel side reads it, which is without a time namespace's offset.
pub fn monotonic_ns() -> u64 {
    static OFFSET: LazyLock<Option<i64>> = LazyLock::new(|| {
        let offsets = read_line("/proc/self/timens_offsets")?;
        let mut words =
            offsets.lines().find_map(|line| line.strip_prefix("monotonic"))?.split_whitespace();
        let mut number = || words.next()?.parse::<i64>().ok();
        Some(number()?.saturating_mul(1_000_000_000).saturating_add(number()?))
    });
    let offset = OFFSET.unwrap_or(0);
    own_monotonic_ns().wrapping_sub(offset.cast_unsigned())
}

/// Fails unless a few more descriptors can be had. Facts are read as they are needed, and a file
/// that cannot be opened for want of one would pass for a fact that the machine lacks.
pub fn keep_spare_descriptors() -> crate::error::Result<()> {
    const SPARE: usize = 8;
    let one = |_| rustix::event::eventfd(0, rustix::event::EventfdFlags::CLOEXEC);
    match (0..SPARE).map(one).collect::<Result<Vec<_>, _>>() {
        Err(error @ rustix::io::Errno::MFILE) => Err(error).during("open files"),
        _ => Ok(()),
    }
}
