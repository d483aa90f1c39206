//! What this process may do, and why the kernel refused it.

use std::{fs, io};

use rustix::thread::{CapabilitySet, capabilities};

use super::{read_field, read_line};
use crate::error::Failure;

pub const GRANT: &str = "run it with sudo, or grant CAP_BPF and CAP_PERFMON \
    (setcap cap_bpf,cap_perfmon+ep, or a container's --cap-add)";

/// The settings that decide whether this process may use BPF and perf events.
#[derive(Clone, Debug)]
pub struct Privilege {
    pub capabilities: CapabilitySet,
    /// Capabilities held in a user namespace do not count for BPF or perf.
    pub in_user_namespace: bool,
    pub paranoid: Option<i32>,
    /// `none`, `integrity` or `confidentiality`, if the kernel says.
    pub lockdown: Option<String>,
    pub seccomp: bool,
}

impl Privilege {
    pub fn of_this_process() -> Self {
        let lockdown = read_line("/sys/kernel/security/lockdown");
        let is_identity_map = |map: String| map.split_whitespace().eq(["0", "0", "4294967295"]);
        Self {
            capabilities: capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective),
            in_user_namespace: fs::read_to_string("/proc/self/uid_map")
                .is_ok_and(|map| !is_identity_map(map)),
            paranoid: read_line("/proc/sys/kernel/perf_event_paranoid")
                .and_then(|level| level.parse().ok()),
            lockdown: lockdown
                .and_then(|modes| Some(modes.split_once('[')?.1.split_once(']')?.0.to_owned())),
            seccomp: read_field("/proc/self/status", "Seccomp").is_some_and(|mode| mode != "0"),
        }
    }

    /// Fails if something certainly stops this process from counting.
    pub fn require() -> Result<(), Failure> {
        match Self::of_this_process().blocker() {
            Some(blocker) => Err(blocker.within("no permission to count or trace")),
            None => Ok(()),
        }
    }

    pub fn is_admin(&self) -> bool {
        self.capabilities.contains(CapabilitySet::SYS_ADMIN)
    }

    /// The capabilities that counting needs and the process lacks.
    pub fn missing(&self) -> Vec<&'static str> {
        [(CapabilitySet::BPF, "CAP_BPF"), (CapabilitySet::PERFMON, "CAP_PERFMON")]
            .into_iter()
            .filter(|&(capability, _)| !self.is_admin() && !self.capabilities.contains(capability))
            .map(|(_, name)| name)
            .collect()
    }

    /// What certainly stops this process from counting, with the fix as its hint.
    pub fn blocker(&self) -> Option<Failure> {
        let missing = self.missing();
        if self.in_user_namespace {
            let what = "this process is in a user namespace, where its capabilities do not count";
            Some(
                Failure::permission(what)
                    .with_hint("run it in the host's user namespace (--userns=host)"),
            )
        } else if !missing.is_empty() {
            let what = format!("this process lacks {}", missing.join(" and "));
            Some(Failure::permission(what).with_hint(GRANT))
        } else if self.lockdown.as_deref() == Some("confidentiality") {
            let what = "the kernel's lockdown is set to confidentiality";
            Some(Failure::permission(what).with_hint("boot with lockdown=integrity"))
        } else {
            None
        }
    }

    /// The likeliest reason for an `EPERM` or `EACCES`, with the fix as its hint.
    fn reason(&self, cause: &io::Error) -> Failure {
        if let Some(blocker) = self.blocker() {
            return blocker;
        }
        let level = self.paranoid.unwrap_or(0);
        if level > 2 && !self.is_admin() && cause.raw_os_error() == Some(libc::EACCES) {
            let what = format!(
                "kernel.perf_event_paranoid is {level}, so this kernel requires CAP_SYS_ADMIN"
            );
            Failure::permission(what)
                .with_hint("grant that capability, or run `sysctl kernel.perf_event_paranoid=2`")
        } else if self.seccomp {
            Failure::permission("a seccomp filter is active").with_hint(
                "allow the system calls bpf and perf_event_open in the container's or the unit's \
                 profile",
            )
        } else {
            Failure::permission("the kernel refused, although this process has the capabilities")
                .with_hint(
                    "look in the audit log for a denial by a security module, and on kernels \
                     before 5.11 raise `ulimit -l`",
                )
        }
    }
}

pub fn is_refusal(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(libc::EPERM | libc::EACCES | libc::ENOSYS))
}

/// The error for a failed `bpf` or `perf_event_open` call. It names any missing privilege.
pub fn explain(action: impl std::fmt::Display, cause: io::Error) -> Failure {
    if !is_refusal(&cause) {
        return Failure::system(action, cause);
    }
    let privilege = Privilege::of_this_process();
    if cause.raw_os_error() == Some(libc::ENOSYS) && !privilege.seccomp {
        return Failure::unsupported(format!("cannot {action}"))
            .with_cause("the kernel lacks the system call")
            .with_hint("use a kernel built with CONFIG_BPF_SYSCALL and CONFIG_PERF_EVENTS");
    }
    privilege.reason(&cause).within(format_args!("no permission to {action}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_blamed_on_the_first_thing_that_explains_it() {
        let enough = Privilege {
            capabilities: CapabilitySet::BPF | CapabilitySet::PERFMON,
            in_user_namespace: false,
            paranoid: Some(2),
            lockdown: None,
            seccomp: false,
        };
        let cases = [
            (
                Privilege { capabilities: CapabilitySet::BPF, ..enough.clone() },
                "lacks CAP_PERFMON;",
            ),
            (Privilege { in_user_namespace: true, ..enough.clone() }, "user namespace"),
            (Privilege { paranoid: Some(3), ..enough.clone() }, "perf_event_paranoid is 3"),
            (Privilege { lockdown: Some("confidentiality".into()), ..enough.clone() }, "lockdown"),
            (Privilege { seccomp: true, ..enough.clone() }, "seccomp"),
            (enough, "security module"),
        ];
        for (privilege, expected) in cases {
            let reason = privilege.reason(&io::Error::from_raw_os_error(libc::EACCES));
            assert!(reason.to_string().contains(expected), "{reason}");
            assert!(reason.hint().is_some() && !reason.summary().contains(';'), "{reason}");
        }
    }
}
