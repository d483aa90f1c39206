//! What decides whether two hosts' counts can be compared.

use super::{read_field, read_line};
use crate::text::{escape_cell, escape_os};

const CPUINFO: &str = "/proc/cpuinfo";

/// All of it is safe to print.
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
        // arm64 gives no name, but the numbers of the maker and the part.
        let numbers =
            || Some(format!("arm64 {} {}", field("CPU implementer")?, field("CPU part")?));
        let model = field("model name").or_else(numbers).unwrap_or("unknown".into());
        let is_guest =
            field("flags").map(|flags| flags.split(' ').any(|flag| flag == "hypervisor"));
        let is_active = read_line("/sys/devices/system/cpu/smt/active").map(|active| active == "1");
        let say = |fact: Option<bool>, words: [&str; 2]| {
            fact.map_or("unknown", |is| words[usize::from(is)]).into()
        };
        Self {
            cpu_model: escape_cell(model.as_bytes()),
            kernel: escape_os(&*rustix::system::uname().release().to_string_lossy()),
            smt: say(is_active, ["off", "on"]),
            virtualization: say(is_guest, ["none", "vm"]),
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
