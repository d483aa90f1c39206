//! The limits of this process that counters and maps come up against.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Makes room for the descriptors of many CPUs, and for maps on kernels before 5.11. Where a limit
/// cannot go far enough, the call that needs it fails, and says so.
pub fn raise_limits() {
    for resource in [Resource::Nofile, Resource::Memlock] {
        let maximum = getrlimit(resource).maximum;
        if setrlimit(resource, Rlimit { current: None, maximum: None }).is_err() {
            let _ = setrlimit(resource, Rlimit { current: maximum, maximum });
        }
    }
}
