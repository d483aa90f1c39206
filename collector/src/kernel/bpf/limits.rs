//! The resource limits that counters and maps count against.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Raises the limit on open files, for machines with many CPUs, and on locked memory, for maps on
/// kernels before 5.11. If a limit stays too low, the call that hits it reports the error.
pub fn raise_limits() {
    for resource in [Resource::Nofile, Resource::Memlock] {
        let maximum = getrlimit(resource).maximum;
        if setrlimit(resource, Rlimit { current: None, maximum: None }).is_err() {
            let _ = setrlimit(resource, Rlimit { current: maximum, maximum });
        }
    }
}
