//! Gives a number to each module (a file of code) that was sampled, and to each frame in it.

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    os::unix::fs::MetadataExt as _,
    path::Path,
    rc::Rc,
};

use super::{
    address_space::Mapping,
    elf::{self, Binary, is_elf},
    files::{ProcessHandles, RootDirectory, path_of},
    model::{COMPILED, FIXED_MODULES, KERNEL, Module, TRUNCATED, UNKNOWN},
    symbols::{Job, SymbolReader, jit},
    unwind::{Code, CodeKind, Rule, UnwindTable},
};
use crate::{
    error::Result,
    text::{escape_os, hex},
};

#[derive(PartialEq, Eq, Hash)]
enum Identity {
    /// For a file that could be opened.
    FromStat { device: u64, inode: u64, size: u64, mtime: i64, mtime_nsec: i64 },
    /// From the kernel's record of the mapping.
    FromRecord { name: Vec<u8>, inode: u64, device_and_generation: [u64; 2] },
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Location {
    pub module: u32,
    pub offset: u64,
}

pub struct CodeFile {
    pub module: Module,
    pub table: UnwindTable,
    kind: CodeKind,
}

pub struct Modules {
    files: Vec<CodeFile>,
    /// With the standard hasher, because unprivileged users choose the keys.
    numbers: HashMap<Identity, u32>,
    frames: HashMap<Location, u32>,
    /// By frame.
    rules: Vec<Option<Rc<Rule>>>,
    /// Most instructions share their rule with many others.
    distinct_rules: HashSet<Rc<Rule>>,
    with_rules: bool,
    perf_maps: Vec<(u32, jit::PerfMap)>,
    reader: SymbolReader,
    has_kernel: bool,
    vdso: Option<u32>,
}

/// All that is needed to name the frames.
pub struct SampledCode {
    /// By module.
    pub files: Vec<CodeFile>,
    /// By frame.
    pub locations: Vec<Location>,
    pub perf_maps: Vec<(u32, jit::PerfMap)>,
    pub reader: SymbolReader,
}

impl Modules {
    /// Without `with_rules`, no [`Code`] has a rule.
    pub fn new(with_rules: bool) -> Result<Self> {
        let mut modules = Self {
            files: Vec::new(),
            numbers: HashMap::new(),
            frames: HashMap::new(),
            rules: Vec::new(),
            distinct_rules: HashSet::new(),
            with_rules,
            perf_maps: Vec::new(),
            reader: SymbolReader::start()?,
            has_kernel: false,
            vdso: None,
        };
        for path in FIXED_MODULES {
            modules.add(path.into());
        }
        // It is the first frame, as `TRUNCATED_FRAME` says.
        modules.frame(TRUNCATED, 0);
        Ok(modules)
    }

    fn add(&mut self, path: String) -> u32 {
        let module = Module { path, build_id: String::new() };
        let kind = match module.short_name() {
            COMPILED => CodeKind::Compiled,
            name if name.trim_start_matches("lib").starts_with("python") => {
                CodeKind::PythonInterpreter
            }
            _ => CodeKind::File,
        };
        self.files.push(CodeFile { module, table: UnwindTable::default(), kind });
        self.files.len() as u32 - 1
    }

    /// Its unwind information is needed at once. Its symbols can wait.
    fn add_elf(&mut self, file: File, path: &Path, root: Option<RootDirectory>) -> u32 {
        let module = self.add(escape_os(path));
        if let Some(binary) = Binary::open(file, path, root) {
            let added = &mut self.files[module as usize];
            added.module.build_id = hex(&binary.build_id);
            added.table = UnwindTable::read(&binary);
            self.reader.submit(module, Job::Elf(binary));
        }
        module
    }

    pub fn frame(&mut self, module: u32, offset: u64) -> u32 {
        if module == KERNEL && !self.has_kernel {
            self.has_kernel = true;
            self.reader.submit(KERNEL, Job::Kernel);
        }
        *self.frames.entry(Location { module, offset }).or_insert_with(|| {
            let rule = self.with_rules.then(|| self.files[module as usize].table.rule(offset));
            self.rules.push(rule.flatten().map(|rule| {
                let shared = self.distinct_rules.get(&rule).cloned().unwrap_or_else(|| rule.into());
                self.distinct_rules.insert(Rc::clone(&shared));
                shared
            }));
            self.rules.len() as u32 - 1
        })
    }

    /// The code at a user-space address. `jit_module` holds the process's JIT-compiled code.
    pub fn code_in(
        &mut self,
        mapping: &Mapping,
        address: u64,
        handles: &ProcessHandles,
        jit_module: &mut Option<u32>,
    ) -> Code {
        let (module, offset) =
            match *mapping.module.get_or_init(|| self.module_of(mapping, handles)) {
                UNKNOWN => {
                    let module = *jit_module.get_or_insert_with(|| {
                        let module = self.add(COMPILED.into());
                        self.perf_maps.push((module, jit::PerfMap::of(handles)));
                        module
                    });
                    (module, address)
                }
                module => {
                    let base = if mapping.mapped.inode == 0 { 0 } else { mapping.mapped.offset };
                    (module, base.wrapping_add(address - mapping.mapped.start))
                }
            };
        let frame = self.frame(module, offset);
        let kind = self.files[module as usize].kind;
        Code { frame, module, kind, rule: self.rules[frame as usize].clone() }
    }

    /// [`UNKNOWN`] for code that came from no ELF file.
    fn module_of(&mut self, mapping: &Mapping, handles: &ProcessHandles) -> u32 {
        let mapped = &mapping.mapped;
        // A 32-bit process has another vDSO.
        if mapped.name == b"[vdso]" && mapped.start > u32::MAX.into() {
            self.vdso =
                self.vdso.or_else(|| Some(self.add_elf(elf::vdso()?, path_of(&mapped.name), None)));
            if let Some(module) = self.vdso {
                return module;
            }
        }
        let from_record = Identity::FromRecord {
            name: mapped.name.clone(),
            inode: mapped.inode,
            device_and_generation: mapped.device_and_generation,
        };
        let file = (mapped.inode != 0).then(|| handles.open(mapped, mapping.at)).flatten();
        let Some((metadata, file)) = file.and_then(|file| Some((file.metadata().ok()?, file)))
        else {
            if mapped.inode == 0 && !mapped.name.starts_with(b"[v") {
                return UNKNOWN;
            }
            // It may have been opened through another process that maps it.
            let known = self.numbers.get(&from_record).copied();
            let module = known.unwrap_or_else(|| self.add(escape_os(path_of(&mapped.name))));
            return *self.numbers.entry(from_record).or_insert(module);
        };
        let opened = Identity::FromStat {
            device: metadata.dev(),
            inode: metadata.ino(),
            size: metadata.len(),
            mtime: metadata.mtime(),
            mtime_nsec: metadata.mtime_nsec(),
        };
        let module = match self.numbers.get(&opened) {
            Some(&module) => module,
            None if !is_elf(&file) => return UNKNOWN,
            None => {
                let module = self.add_elf(file, path_of(&mapped.name), handles.root.clone());
                *self.numbers.entry(opened).or_insert(module)
            }
        };
        // Without a generation, a later file could have the same name and inode.
        if mapped.device_and_generation[1] != 0 {
            self.numbers.insert(from_record, module);
        }
        module
    }

    pub fn finish(self) -> SampledCode {
        let mut numbered: Vec<_> = self.frames.into_iter().collect();
        numbered.sort_unstable_by_key(|&(_, frame)| frame);
        let locations = numbered.into_iter().map(|(location, _)| location).collect();
        SampledCode { files: self.files, locations, perf_maps: self.perf_maps, reader: self.reader }
    }
}
