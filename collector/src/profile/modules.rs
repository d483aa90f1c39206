//! The files in which samples fell, and the places in them. Each is numbered once.

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    os::unix::fs::{FileExt as _, MetadataExt as _},
    rc::Rc,
};

use rustc_hash::FxHashMap;

use super::{
    files::{Hold, path_of},
    model::{Frame, Module},
    space::Mapping,
    symbols::{Job, Reader, Symbols, demangle, jit, kernel},
};
use crate::{
    error::Result,
    text::{escape, escape_os, hex},
};

/// The modules that are always there. A frame in the last two has no offset.
pub const KERNEL: u32 = 0;
pub const UNKNOWN: u32 = 1;
/// Two things were mapped at the address while its samples were summed.
pub const REMAPPED: u32 = 2;

#[derive(PartialEq, Eq, Hash)]
enum Identity {
    /// What `stat` says: the device, the inode, the size and the time of the last write.
    Opened([u64; 5]),
    /// What the kernel's record says: the name, the inode, the device and the generation.
    Told(Vec<u8>, u64, [u64; 2]),
}

pub struct Modules {
    paths: Vec<String>,
    /// With the standard hasher, because unprivileged users choose the keys.
    numbers: HashMap<Identity, u32>,
    places: HashMap<(u32, u64), u32>,
    lists: Vec<(u32, jit::List)>,
    reader: Reader,
    has_kernel: bool,
}

pub struct Named {
    pub modules: Vec<Module>,
    pub frames: Vec<Frame>,
    pub kernel_is_hidden: bool,
}

impl Modules {
    pub fn new() -> Result<Self> {
        Ok(Self {
            paths: ["[kernel]", "[unknown]", "[remapped]"].map(String::from).into(),
            numbers: HashMap::new(),
            places: HashMap::new(),
            lists: Vec::new(),
            reader: Reader::start()?,
            has_kernel: false,
        })
    }

    fn add(&mut self, path: String) -> u32 {
        self.paths.push(path);
        self.paths.len() as u32 - 1
    }

    pub fn frame(&mut self, module: u32, offset: u64) -> u32 {
        if module == KERNEL && !std::mem::replace(&mut self.has_kernel, true) {
            self.reader.ask(KERNEL, Job::Kernel);
        }
        let next = self.places.len() as u32;
        *self.places.entry((module, offset)).or_insert(next)
    }

    /// The frame of an address of a process. `compiled` is the module of its own code.
    pub fn frame_in(
        &mut self,
        mapping: &Mapping,
        address: u64,
        hold: &Hold,
        compiled: &mut Option<u32>,
    ) -> u32 {
        match *mapping.module.get_or_init(|| self.module_of(mapping, hold)) {
            UNKNOWN => {
                let module = *compiled.get_or_insert_with(|| {
                    let module = self.add("[compiled]".into());
                    self.lists.push((module, jit::List::of(hold)));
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
    fn module_of(&mut self, mapping: &Mapping, hold: &Hold) -> u32 {
        let mapped = &mapping.mapped;
        let told = Identity::Told(mapped.name.clone(), mapped.inode, mapped.device_and_generation);
        let file = (mapped.inode != 0).then(|| hold.open(mapped, mapping.at)).flatten();
        let Some((facts, file)) = file.and_then(|file| Some((file.metadata().ok()?, file))) else {
            if mapped.inode == 0 && !mapped.name.starts_with(b"[v") {
                return UNKNOWN;
            }
            // Another process may have had it open for us.
            let known = self.numbers.get(&told).copied();
            let module = known.unwrap_or_else(|| self.add(escape_os(path_of(&mapped.name))));
            return *self.numbers.entry(told).or_insert(module);
        };
        let written = [facts.mtime(), facts.mtime_nsec()].map(|time| time as u64);
        let opened =
            Identity::Opened([facts.dev(), facts.ino(), facts.len(), written[0], written[1]]);
        let module = match self.numbers.get(&opened) {
            Some(&module) => module,
            None if !is_elf(&file) => return UNKNOWN,
            None => {
                let path = path_of(&mapped.name).to_owned();
                let module = self.add(escape_os(&path));
                self.reader.ask(module, Job::Elf { file, path, root: hold.root.clone() });
                *self.numbers.entry(opened).or_insert(module)
            }
        };
        // Without a generation, a later file could have the same name and inode.
        if mapped.device_and_generation[1] != 0 {
            self.numbers.insert(told, module);
        }
        module
    }

    pub fn name(self, progress: impl FnMut(usize, usize)) -> Named {
        let mut symbols = self.reader.finish(progress);
        let in_kernel = self.places.keys().filter(|place| place.0 == KERNEL).map(|place| place.1);
        symbols.entry(KERNEL).and_modify(|own| kernel::renew(own, in_kernel));
        let build_id = |module| symbols.get(&module).map(|own: &Symbols| hex(&own.build_id));
        let modules: Vec<_> = (0..)
            .zip(self.paths)
            .map(|(module, path)| Module { path, build_id: build_id(module).unwrap_or_default() })
            .collect();

        let mut places: Vec<_> = self.places.into_iter().collect();
        places.sort_unstable_by_key(|&(_, frame)| frame);
        let mut compiled: FxHashMap<_, _> =
            self.lists.iter().map(|(module, _)| (*module, BTreeMap::new())).collect();
        for &((module, address), _) in &places {
            compiled.entry(module).and_modify(|addresses| _ = addresses.insert(address, None));
        }
        for (module, list) in self.lists {
            compiled.entry(module).and_modify(|addresses| list.name(addresses));
        }

        let mut names: HashMap<&[u8], Rc<str>> = HashMap::new();
        let frame = |((module, offset), _): ((u32, u64), u32)| {
            let symbol = (symbols.get(&module).and_then(|own| own.at(offset)))
                .or_else(|| compiled.get(&module)?.get(&offset)?.as_deref());
            let readable =
                |symbol| escape(demangle(symbol).as_ref().map_or(symbol, String::as_bytes));
            let (own, is_bare) = (&modules[module as usize], [UNKNOWN, REMAPPED].contains(&module));
            // An address that the kernel hides from this user stays hidden.
            let is_bare = is_bare || (module == KERNEL && !symbols.contains_key(&KERNEL));
            let name = match symbol {
                Some(symbol) => {
                    names.entry(symbol).or_insert_with(|| readable(symbol).into()).clone()
                }
                None if is_bare => own.path.as_str().into(),
                None if own.build_id.is_empty() => {
                    format!("{}+{offset:#x}", own.short_name()).into()
                }
                None => format!("{}@{}+{offset:#x}", own.short_name(), own.build_id).into(),
            };
            let linked = symbols.get(&module).and_then(|own| own.address(offset));
            let address = if is_bare { 0 } else { linked.unwrap_or(offset) };
            Frame { name, module: module as usize, address }
        };
        let frames = places.into_iter().map(frame).collect();
        Named {
            kernel_is_hidden: self.has_kernel && !symbols.contains_key(&KERNEL),
            modules,
            frames,
        }
    }
}

fn is_elf(file: &File) -> bool {
    let mut magic = [0; 4];
    file.read_exact_at(&mut magic, 0).is_ok() && magic == object::elf::ELFMAG
}
