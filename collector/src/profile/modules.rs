//! Gives a number to each module (a file of code) that was sampled, and to each frame in it.

use std::{
    collections::HashMap,
    fs::File,
    os::unix::fs::{FileExt as _, MetadataExt as _},
    rc::Rc,
};

use rustc_hash::FxHashMap;

use super::{
    address_space::Mapping,
    files::{ProcessHandles, path_of},
    model::{Frame, Module},
    symbols::{Job, SymbolReader, demangle, jit, kernel},
};
use crate::{
    error::Result,
    text::{escape, escape_os, hex},
};

/// The modules that are always there. A frame in the last two has no offset.
pub const KERNEL: u32 = 0;
pub const UNKNOWN: u32 = 1;
/// The address was mapped to something else while its samples were being summed.
pub const REMAPPED: u32 = 2;

#[derive(PartialEq, Eq, Hash)]
enum Identity {
    /// For a file that could be opened.
    FromStat { device: u64, inode: u64, size: u64, mtime: i64, mtime_nsec: i64 },
    /// From the kernel's record of the mapping.
    FromRecord { name: Vec<u8>, inode: u64, device_and_generation: [u64; 2] },
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Location {
    module: u32,
    offset: u64,
}

pub struct Modules {
    paths: Vec<String>,
    /// With the standard hasher, because unprivileged users choose the keys.
    numbers: HashMap<Identity, u32>,
    frames: HashMap<Location, u32>,
    perf_maps: Vec<(u32, jit::PerfMap)>,
    reader: SymbolReader,
    has_kernel: bool,
}

pub struct Symbolized {
    pub modules: Vec<Module>,
    pub frames: Vec<Frame>,
    pub kernel_is_hidden: bool,
}

impl Modules {
    pub fn new() -> Result<Self> {
        Ok(Self {
            paths: ["[kernel]", "[unknown]", "[remapped]"].map(String::from).into(),
            numbers: HashMap::new(),
            frames: HashMap::new(),
            perf_maps: Vec::new(),
            reader: SymbolReader::start()?,
            has_kernel: false,
        })
    }

    fn add(&mut self, path: String) -> u32 {
        self.paths.push(path);
        self.paths.len() as u32 - 1
    }

    pub fn frame(&mut self, module: u32, offset: u64) -> u32 {
        if module == KERNEL && !self.has_kernel {
            self.has_kernel = true;
            self.reader.submit(KERNEL, Job::Kernel);
        }
        let next = self.frames.len() as u32;
        *self.frames.entry(Location { module, offset }).or_insert(next)
    }

    /// The frame of a user-space address. `jit_module` holds the process's JIT-compiled code.
    pub fn frame_in(
        &mut self,
        mapping: &Mapping,
        address: u64,
        handles: &ProcessHandles,
        jit_module: &mut Option<u32>,
    ) -> u32 {
        match *mapping.module.get_or_init(|| self.module_of(mapping, handles)) {
            UNKNOWN => {
                let module = *jit_module.get_or_insert_with(|| {
                    let module = self.add("[compiled]".into());
                    self.perf_maps.push((module, jit::PerfMap::of(handles)));
                    module
                });
                self.frame(module, address)
            }
            module => {
                let into = address - mapping.mapped.start;
                let base = if mapping.mapped.inode == 0 { 0 } else { mapping.mapped.offset };
                self.frame(module, base.wrapping_add(into))
            }
        }
    }

    /// [`UNKNOWN`] for code that came from no ELF file.
    fn module_of(&mut self, mapping: &Mapping, handles: &ProcessHandles) -> u32 {
        let mapped = &mapping.mapped;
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
                let path = path_of(&mapped.name).to_owned();
                let module = self.add(escape_os(&path));
                self.reader.submit(module, Job::Elf { file, path, root: handles.root.clone() });
                *self.numbers.entry(opened).or_insert(module)
            }
        };
        // Without a generation, a later file could have the same name and inode.
        if mapped.device_and_generation[1] != 0 {
            self.numbers.insert(from_record, module);
        }
        module
    }

    /// Waits until all symbols have been read, and names every frame.
    pub fn symbolize(self, progress: impl FnMut(usize, usize)) -> Symbolized {
        let mut symbols = self.reader.finish(progress);
        if let Some(kernel_symbols) = symbols.get_mut(&KERNEL) {
            let in_kernel = self.frames.keys().filter(|location| location.module == KERNEL);
            kernel::reload_if_needed(kernel_symbols, in_kernel.map(|location| location.offset));
        }
        let kernel_is_hidden = self.has_kernel && !symbols.contains_key(&KERNEL);
        let mut modules = Vec::new();
        for (module, path) in (0..).zip(self.paths) {
            let build_id = symbols.get(&module).map(|table| hex(&table.build_id));
            modules.push(Module { path, build_id: build_id.unwrap_or_default() });
        }

        let mut numbered: Vec<_> = self.frames.into_iter().collect();
        numbered.sort_unstable_by_key(|&(_, frame)| frame);
        let locations: Vec<_> = numbered.into_iter().map(|(location, _)| location).collect();
        let jit_names = read_jit_names(self.perf_maps, &locations);

        let mut demangled: HashMap<&[u8], Rc<str>> = HashMap::new();
        let mut frames = Vec::with_capacity(locations.len());
        for Location { module, offset } in locations {
            let table = symbols.get(&module);
            let symbol = (table.and_then(|table| table.at(offset)))
                .or_else(|| jit_names.get(&module)?.get(&offset)?.as_deref());
            // An address that the kernel hides from this user stays hidden.
            let has_no_address =
                [UNKNOWN, REMAPPED].contains(&module) || (module == KERNEL && kernel_is_hidden);
            let file = &modules[module as usize];
            let name = match symbol {
                Some(symbol) => demangled.entry(symbol).or_insert_with(|| readable(symbol)).clone(),
                None if has_no_address => file.path.as_str().into(),
                None if file.build_id.is_empty() => {
                    format!("{}+{offset:#x}", file.short_name()).into()
                }
                None => format!("{}@{}+{offset:#x}", file.short_name(), file.build_id).into(),
            };
            let linked = table.and_then(|table| table.address(offset));
            let address = if has_no_address { 0 } else { linked.unwrap_or(offset) };
            frames.push(Frame { name, module: module as usize, address });
        }
        Symbolized { modules, frames, kernel_is_hidden }
    }
}

/// For each module of JIT-compiled code, the names of its sampled addresses.
fn read_jit_names(
    perf_maps: Vec<(u32, jit::PerfMap)>,
    locations: &[Location],
) -> FxHashMap<u32, jit::Names> {
    let mut by_module: FxHashMap<_, _> =
        perf_maps.iter().map(|(module, _)| (*module, jit::Names::new())).collect();
    for location in locations {
        if let Some(names) = by_module.get_mut(&location.module) {
            names.insert(location.offset, None);
        }
    }
    for (module, perf_map) in perf_maps {
        perf_map.fill_in(by_module.entry(module).or_default());
    }
    by_module
}

fn readable(symbol: &[u8]) -> Rc<str> {
    escape(demangle(symbol).as_ref().map_or(symbol, String::as_bytes)).into()
}

fn is_elf(file: &File) -> bool {
    let mut magic = [0; 4];
    file.read_exact_at(&mut magic, 0).is_ok() && magic == object::elf::ELFMAG
}
