//! Facts about this machine, such as those that decide whether two hosts' counts are comparable.

use std::sync::OnceLock;

use super::{read_field, read_line};
use crate::text::{escape_cell, escape_os};

const CPUINFO: &str = "/proc/cpuinfo";

/// Every field is safe to print.
#[derive(Clone, Debug)]
pub struct Machine {
    pub cpu_model: String,
    pub kernel: String,
    smt: String,
    virtualization: String,
}

impl Machine {
    pub fn this() -> Self {
        let field = |key| read_field(CPUINFO, key);
        // arm64 gives no name, only the implementer and part numbers.
        let numbers =
            || Some(format!("arm64 {} {}", field("CPU implementer")?, field("CPU part")?));
        let model = field("model name").or_else(numbers).unwrap_or("unknown".into());
        let is_guest =
            field("flags").map(|flags| flags.split(' ').any(|flag| flag == "hypervisor"));
        let is_active = read_line("/sys/devices/system/cpu/smt/active").map(|active| active == "1");
        let smt = match is_active {
            Some(true) => "on",
            Some(false) => "off",
            None => "unknown",
        };
        let virtualization = match is_guest {
            Some(true) => "vm",
            Some(false) => "none",
            None => "unknown",
        };
        Self {
            cpu_model: escape_cell(model.as_bytes()),
            kernel: escape_os(&*rustix::system::uname().release().to_string_lossy()),
            smt: smt.into(),
            virtualization: virtualization.into(),
        }
    }

    pub fn facts(&self) -> [(&'static str, String); 4] {
        let Self { cpu_model, kernel, smt, virtualization } = self.clone();
        [
            ("cpu_model", cpu_model),
            ("smt", smt),
            ("virtualization", virtualization),
            ("kernel", kernel),
        ]
    }
}

/// Whether the kernel's NMI watchdog is on. On most machines it holds a counter.
pub fn has_nmi_watchdog() -> bool {
    read_line("/proc/sys/kernel/nmi_watchdog").is_some_and(|state| state != "0")
}

/// Whether a steal time of 0 means that none was taken. Some hypervisors take it, and do not say.
pub fn reports_steal_time() -> bool {
    const STEAL_FIELD: usize = 8;
    let total = read_line("/proc/stat").unwrap_or_default();
    total.split_whitespace().nth(STEAL_FIELD).is_some_and(|ticks| ticks != "0")
        || Machine::this().virtualization == "none"
}

static GIVEN_NAME: OnceLock<String> = OnceLock::new();

/// Replaces the host name for the rest of this process's life.
pub fn set_name(name: &str) {
    GIVEN_NAME.get_or_init(|| escape_cell(name.as_bytes()));
}

pub fn given_name() -> Option<&'static str> {
    GIVEN_NAME.get().map(String::as_str)
}

/// The name that was given, or else the host name. It is safe to print.
pub fn name() -> String {
    given_name()
        .map_or_else(|| escape_cell(rustix::system::uname().nodename().to_bytes()), String::from)
}
