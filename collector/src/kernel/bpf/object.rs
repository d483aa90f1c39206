//! Turning an ELF object into maps and programs.

use std::{
    collections::HashMap,
    ffi::CStr,
    io,
    os::fd::{AsFd as _, AsRawFd as _, OwnedFd},
};

use aya::maps::{MapData, RingBuf};
use aya_obj::{EbpfSectionKind, Object, generated::bpf_insn};
use collector_common::SETTING_TAG;

use super::{Map, MapShape, Pinning, Program, ProgramKind, fdinfo_number, shared::Shared};
use crate::{
    error::{During as _, Failure, Result},
    host::privilege::{Privilege, explain, is_refusal},
    text::until_nul,
};

/// For an object's bytes: `include_bytes` alone gives no alignment, and the ELF reader wants it.
#[repr(C, align(8))]
pub struct Aligned<T: ?Sized>(pub T);

/// An object whose maps exist, and whose programs are ready to be loaded.
pub struct Linked {
    object: Object,
    maps: HashMap<String, Map>,
}

fn damaged(cause: impl std::fmt::Display) -> Failure {
    Failure::unsupported("the BPF object in this build is damaged")
        .with_cause(cause.to_string())
        .with_hint("run `cargo xtask build-ebpf` and build again")
}

pub fn not_attached(program: &str, cause: io::Error) -> Failure {
    explain(format_args!("attach the BPF program {program}"), cause)
}

fn load_failure(program: &str, cause: io::Error, verifier_log: &str) -> Failure {
    const LOG_LINES: usize = 12;
    let lacks_privilege = is_refusal(&cause) && Privilege::of_this_process().blocker().is_some();
    let lacks_resources = matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENOMEM));
    if verifier_log.is_empty() || lacks_privilege || lacks_resources {
        return explain(format_args!("load the BPF program {program}"), cause);
    }
    let lines = verifier_log.lines();
    let skipped = lines.clone().count().saturating_sub(LOG_LINES);
    // As text, because the verifier's errno does not mean what it usually does: ENOSPC is no disk.
    Failure::unsupported(format!("the kernel refuses the BPF program {program}"))
        .with_cause(cause.to_string())
        .with_hint(
            "use Linux 5.10 or later, and if you already do, report this as a bug with the \
             verifier's log below",
        )
        .with_detail(lines.skip(skipped))
}

/// Replaces the placeholders that `setting!` has left in the code.
fn fill_in_settings(code: &mut [bpf_insn], settings: &[u8]) -> Result<()> {
    /// This instruction takes two slots, each with half of its value.
    const LOAD_IMMEDIATE: u8 = 0x18;
    for second in 1..code.len() {
        let [low, high] = &mut code[second - 1..=second] else { continue };
        if low.code == LOAD_IMMEDIATE && high.imm == SETTING_TAG {
            let bytes = settings.get(low.imm as usize..).and_then(<[u8]>::first_chunk);
            let value = u64::from_ne_bytes(*bytes.ok_or_else(|| damaged("a setting is unknown"))?);
            low.imm = value as i32;
            high.imm = (value >> 32) as i32;
        }
    }
    Ok(())
}

impl Linked {
    /// `settings` are the load-time constants. `resize` may change each map.
    /// With `pinning`, the maps that programs write are pinned, or reopened if they were pinned
    /// already.
    pub fn new(
        elf: &[u8],
        settings: &impl bytemuck::Pod,
        resize: impl Fn(&str, &mut MapShape),
        pinning: Option<&Pinning>,
    ) -> Result<Self> {
        let mut object = Object::parse(elf).map_err(damaged)?;
        let level = if log::log_enabled!(log::Level::Debug) { log::Level::Debug as u8 } else { 0 };
        object.patch_map_data([(aya_log::LEVEL, (&[level][..], false))].into()).map_err(damaged)?;
        for function in object.functions.values_mut() {
            fill_in_settings(&mut function.instructions, bytemuck::bytes_of(settings))?;
        }

        let definitions = std::mem::take(&mut object.maps);
        let mut maps = HashMap::new();
        for (name, definition) in &definitions {
            let mut shape = MapShape {
                kind: definition.map_type(),
                key_size: definition.key_size(),
                value_size: definition.value_size(),
                entries: definition.max_entries(),
                flags: definition.map_flags(),
            };
            resize(name, &mut shape);
            let create = || {
                let map = Map::create(name, shape)?;
                if !definition.data().is_empty() {
                    map.set(0, definition.data())?;
                }
                if definition.section_kind() == EbpfSectionKind::Rodata {
                    map.freeze()?;
                }
                Ok(map)
            };
            let create = || {
                create().map_err(|cause| explain(format_args!("create the BPF map {name}"), cause))
            };
            let map = match pinning.filter(|_| definition.section_kind() != EbpfSectionKind::Rodata)
            {
                Some(pinning) => pinning.map(name, shape, create)?,
                None => create()?,
            };
            maps.insert(name.clone(), map);
        }

        let code_sections = object.functions.keys().map(|&(section, _)| section).collect();
        let places = definitions
            .iter()
            .map(|(name, definition)| (name.as_str(), maps[name].as_fd().as_raw_fd(), definition));
        object.relocate_maps(places, &code_sections).map_err(damaged)?;
        object.relocate_calls(&code_sections).map_err(damaged)?;
        Ok(Self { object, maps })
    }

    pub fn load(&self, name: &str, kind: ProgramKind) -> Result<Program> {
        let program = self.object.programs.get(name).ok_or_else(|| damaged(name))?;
        let code = &self
            .object
            .functions
            .get(&program.function_key())
            .ok_or_else(|| damaged(name))?
            .instructions;
        let load = |log: &mut [u8]| {
            Program::load(&format!("coll_{name}"), kind, code, &program.license, log)
        };
        load(&mut []).map_err(|cause| {
            // The verifier's log slows loading down, so it is asked for only after a failure.
            let mut log = vec![0; 16 << 20];
            let _ = load(&mut log);
            load_failure(name, cause, &String::from_utf8_lossy(until_nul(&log)))
        })
    }

    /// Loads a program, and attaches it until the descriptor is closed.
    pub fn hook(
        &self,
        name: &str,
        kind: ProgramKind,
        tracepoint: Option<&CStr>,
    ) -> Result<(Program, OwnedFd)> {
        let program = self.load(name, kind)?;
        let link = program.attach(tracepoint).map_err(|cause| not_attached(name, cause))?;
        Ok((program, link))
    }

    /// The kernel memory of the maps that have not been taken, as the kernel reports it.
    pub fn map_bytes(&self) -> u64 {
        self.maps.values().filter_map(|map| fdinfo_number(map, "memlock")).sum()
    }

    /// Takes a map out of the object. Programs that are loaded later still find it while the caller
    /// keeps it.
    pub fn take_map(&mut self, name: &str) -> Result<Map> {
        self.maps.remove(name).ok_or_else(|| damaged(name))
    }

    /// The same, for an array that is mapped into this process.
    pub fn take_shared(&mut self, name: &str) -> Result<Shared> {
        Shared::of(&self.take_map(name)?).during("map the kernel's tables")
    }

    /// The same, for a ring buffer. `action` is for the error.
    pub fn take_queue(&mut self, name: &str, action: &str) -> Result<RingBuf<MapData>> {
        MapData::from_fd(self.take_map(name)?.into())
            .and_then(|map| aya::maps::Map::RingBuf(map).try_into())
            .map_err(system_error)
            .during(action)
    }
}

/// aya's own message names the call, but not the errno.
pub fn system_error(error: aya::maps::MapError) -> io::Error {
    match error {
        aya::maps::MapError::SyscallError(call) => call.io_error,
        error => io::Error::other(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rejected_program_has_a_hint_and_the_end_of_the_verifiers_log() {
        let log = Vec::from_iter((1..=20).map(|line| line.to_string())).join("\n");
        let failure = load_failure("switch", io::Error::from_raw_os_error(libc::ENOSPC), &log);
        assert!(failure.summary().starts_with("the kernel refuses the BPF program switch: "));
        assert!(!failure.summary().contains('\n'));
        assert!(failure.hint().unwrap().contains("Linux 5.10"));
        let text = failure.to_string();
        assert!(text.lines().skip(1).eq((9..=20).map(|line| format!("    {line}"))), "{text}");
    }
}
