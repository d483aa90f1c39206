//! A machine with another CPU's PMU: a made-up sysfs, and the library `examples/stand_in_pmu.rs`.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use collector::events::{Catalog, EventSet};
use tempfile::TempDir;

use crate::{program, run::Call};

/// The variable that gives the library the tracepoint's id.
pub const TRACEPOINT: &str = "STAND_IN_TRACEPOINT";
/// The variable that names a config, in hex, which the library refuses to open.
pub const REFUSED: &str = "STAND_IN_REFUSED";
/// An event is caused by reading from this descriptor plus its PMU's type. None so high is open.
pub const FIRST_DESCRIPTOR: u32 = 1_000_000_000;
/// The types of the made-up package-wide PMUs start here.
pub const FIRST_PACKAGE_TYPE: u32 = 900;

/// Cycles, instructions, cache references, cache misses, branches and branch misses, as Intel
/// encodes them.
pub const GENERIC: [u64; 6] = [0x3c, 0xc0, 0x4f2e, 0x412e, 0xc4, 0xc5];

/// Bus cycles and reference cycles, by their numbers among the generic events.
pub const OTHER_GENERIC: [(u64, u64); 2] = [(6, 0x13c), (9, 0x300)];

const DEVICES: &str = "/sys/bus/event_source/devices";
const SMT: &str = "/sys/devices/system/cpu/smt/active";

pub fn library() -> PathBuf {
    program("examples/libstand_in_pmu.so")
}

/// The workload's steps that cause each of these core events, by `config`, so many times.
pub fn emit(counts: &[(u64, u64)]) -> String {
    let steps = counts.iter().map(|(config, count)| format!("emit 4 {config} 0 {count}"));
    steps.collect::<Vec<_>>().join(";")
}

pub struct StandIn {
    pub cpu_id: String,
    directory: TempDir,
}

impl StandIn {
    /// It has one thread in each core.
    pub fn new(cpu_id: &str) -> Self {
        let this = Self { cpu_id: cpu_id.into(), directory: tempfile::tempdir().unwrap() };
        this.write("cpu/type", "4");
        let x86 = "umask=config:8-15 edge=config:18 inv=config:23 cmask=config:24-31";
        let formats = match cpu_id.split('-').next() {
            Some("AuthenticAMD") => format!("{x86} event=config:0-7,32-35"),
            Some("GenuineIntel") => format!(
                "{x86} event=config:0-7 any=config:21 offcore_rsp=config1:0-63 \
                 ldlat=config1:0-15 frontend=config1:0-23"
            ),
            _ => "event=config:0-15".into(),
        };
        for (term, bits) in formats.split(' ').filter_map(|format| format.split_once('=')) {
            this.write(&format!("cpu/format/{term}"), bits);
        }
        for pmu in ["software", "tracepoint"] {
            let real = Path::new(DEVICES).join(pmu).canonicalize().unwrap();
            symlink(real, this.devices().join(pmu)).unwrap();
        }
        this.set_smt(false);
        this
    }

    pub fn devices(&self) -> PathBuf {
        self.directory.path().join("devices")
    }

    /// Writes a file of its `/sys/bus/event_source/devices`.
    pub fn write(&self, file: &str, text: &str) {
        let path = self.devices().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }

    pub fn set_smt(&self, is_on: bool) {
        fs::write(self.directory.path().join("smt"), format!("{}\n", u8::from(is_on))).unwrap();
    }

    pub fn collector(&self, words: impl AsRef<str>) -> Call {
        self.call(&program("collector")).words(words)
    }

    /// Any program that opens its counters through the C library's `syscall`.
    pub fn call(&self, path: &Path) -> Call {
        let mut set = EventSet::default();
        set.add_events(&Catalog::of_this_machine(), "syscalls:sys_enter_pread64").unwrap();
        let mut command = Command::new(program("confine"));
        command.arg("--bind").arg(self.devices()).arg(DEVICES);
        command.arg("--bind").arg(self.directory.path().join("smt")).arg(SMT);
        command.arg("--").arg(path);
        command.env(TRACEPOINT, set.events()[0].encodings[0].configs[0].to_string());
        command.env("LD_PRELOAD", library());
        command.envs([("COLLECTOR_CPUID", &self.cpu_id), ("PERF_CPUID", &self.cpu_id)]);
        Call(command)
    }
}
