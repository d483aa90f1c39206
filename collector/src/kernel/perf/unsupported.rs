//! When a PMU refuses an event: what to try instead, and what to tell the user.

use std::{io, path::Path};

use perf_event_open_sys::bindings::{PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE};

use super::{Attr, Counter};
use crate::{
    error::Failure,
    events::{Encoding, Event, pmu::DEVICES},
    host::cpus::Cpu,
};

/// The errors with which a PMU says that it has no such event, or rejects its modifiers.
pub fn is_unsupported(error: &io::Error) -> bool {
    use libc::{E2BIG, EBUSY, EINVAL, ENODEV, ENOENT, ENXIO, EOPNOTSUPP};
    matches!(
        error.raw_os_error(),
        Some(ENOENT | ENODEV | ENXIO | EOPNOTSUPP | EINVAL | E2BIG | EBUSY)
    )
}

/// Opens one counter, and returns it with the attribute that worked.
pub fn with_fallbacks(
    mut attr: Attr,
    cpu: Option<Cpu>,
    open: impl Fn(&Attr) -> io::Result<Counter>,
) -> io::Result<(Counter, Attr)> {
    loop {
        match open(&attr) {
            Ok(counter) => return Ok((counter, attr)),
            Err(error) if !is_unsupported(&error) => return Err(error),
            // Precision is about where a sample lands, and x86 refuses it for a plain count.
            Err(_) if attr.modifiers.precise > 0 => attr.modifiers.precise = 0,
            // arm64 refuses it. Only software clocks ever leave the idle task out.
            Err(error)
                if error.raw_os_error() == Some(libc::EOPNOTSUPP)
                    && attr.modifiers.exclude_idle =>
            {
                attr.modifiers.exclude_idle = false;
            }
            // Apple's PMU never counts a guest, nor does one that is lent to a guest.
            Err(error)
                if error.raw_os_error() == Some(libc::EOPNOTSUPP)
                    && !(attr.modifiers.exclude_guest || attr.modifiers.exclude_host) =>
            {
                attr.modifiers.exclude_guest = true;
            }
            // Before Linux 6.6, arm64 takes the core type from the CPU, not from `config`. Without
            // a CPU it would take the first type for each of them.
            Err(_)
                if cfg!(target_arch = "aarch64")
                    && cpu.is_some()
                    && matches!(attr.kind, PERF_TYPE_HARDWARE | PERF_TYPE_HW_CACHE)
                    && attr.configs[0] >> 32 != 0 =>
            {
                attr.configs[0] &= u64::from(u32::MAX);
            }
            Err(error) => return Err(error),
        }
    }
}

pub fn why_unsupported(event: &Event, encoding: &Encoding, error: &io::Error) -> Failure {
    let pmu = &encoding.pmu;
    if event.is_lost_time() {
        return Failure::unsupported("it is measured only for cgroups")
            .with_hint("count a cgroup instead, such as the process's own with --cgroup-of");
    }
    if event.encodings.len() > 1 && !event.is_package_wide() {
        return Failure::unsupported(format!("{pmu} cannot count it"))
            .with_hint("name the PMU of another core type, to count it on those cores only");
    }
    if !Path::new(DEVICES).join(pmu).exists() {
        return Failure::unsupported(
            "this machine has no hardware PMU, as is usual in a virtual machine",
        );
    }
    Failure::unsupported(match error.raw_os_error() {
        Some(libc::ENOENT) => format!("the PMU ({pmu}) has no such event"),
        Some(libc::EBUSY) => format!("another program has exclusive use of the PMU ({pmu})"),
        _ => format!("the PMU ({pmu}) rejects the event or its modifiers: {error}"),
    })
}
