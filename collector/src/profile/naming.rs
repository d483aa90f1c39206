//! Gives every frame its name and its source, when profiling stops.

use std::{collections::HashMap, ops::ControlFlow, rc::Rc};

use rustc_hash::FxHashMap;

use super::{
    model::{Frame, KERNEL, Module, REMAPPED, Source, TRUNCATED, UNKNOWN},
    modules::{Location, SampledCode},
    symbols::{Progress, Symbols, jit, kernel, readable, sources},
};
use crate::error::Failure;

pub struct Named {
    pub modules: Vec<Module>,
    pub frames: Vec<Frame>,
    pub kernel_is_hidden: bool,
    pub warnings: Vec<Failure>,
}

/// Waits until all symbols have been read, or until `progress` says not to.
pub fn name_frames(
    code: SampledCode,
    with_sources: bool,
    progress: impl FnMut(Progress) -> ControlFlow<()>,
) -> Named {
    let SampledCode { files, locations, perf_maps, reader } = code;
    let (mut symbols, mut warnings) = reader.finish(progress);
    let in_kernel = || locations.iter().filter(|location| location.module == KERNEL);
    if let Some(kernel_symbols) = symbols.get_mut(&KERNEL) {
        kernel::reload_if_needed(kernel_symbols, in_kernel().map(|location| location.offset));
    }
    let kernel_is_hidden = in_kernel().next().is_some() && !symbols.contains_key(&KERNEL);
    let jit_names = read_jit_names(perf_maps, &locations);

    let mut demangled: HashMap<&[u8], Rc<str>> = HashMap::new();
    let mut frames = Vec::with_capacity(locations.len());
    for &Location { module, offset } in &locations {
        let file = &files[module as usize];
        let symbol = (symbols.get(&module).and_then(|table| table.at(offset)))
            .or_else(|| jit_names.get(&module)?.get(&offset)?.as_deref());
        // An address that the kernel hides from this user stays hidden.
        let is_hidden = module == KERNEL && kernel_is_hidden;
        let has_address = !is_hidden && ![UNKNOWN, REMAPPED, TRUNCATED].contains(&module);
        let unnamed_at = (symbol.is_none() && has_address)
            .then(|| file.table.function_start(offset).unwrap_or(offset));
        let name = match (symbol, unnamed_at) {
            (Some(symbol), _) => {
                demangled.entry(symbol).or_insert_with(|| readable(symbol)).clone()
            }
            (None, Some(start)) => format!("{}+{start:#x}", file.module.short_name()).into(),
            (None, None) => file.module.path.as_str().into(),
        };
        let address =
            if has_address { file.table.segments.address(offset).unwrap_or(offset) } else { 0 };
        frames.push(Frame {
            name,
            unnamed_at,
            module: module as usize,
            address,
            source: Source::default(),
        });
    }
    let modules: Vec<_> = files.into_iter().map(|file| file.module).collect();
    if with_sources {
        warnings.extend(add_sources(&mut frames, &modules, &symbols));
    }
    Named { modules, frames, kernel_is_hidden, warnings }
}

/// Reads one file's debug information at a time, since each can be large. Returns warnings.
fn add_sources(
    frames: &mut [Frame],
    modules: &[Module],
    symbols: &FxHashMap<u32, Symbols>,
) -> Vec<Failure> {
    let mut by_module = FxHashMap::<usize, Vec<&mut Frame>>::default();
    for frame in frames {
        by_module.entry(frame.module).or_default().push(frame);
    }
    let mut warnings = Vec::new();
    for (module, frames) in by_module {
        let Some(files) = symbols.get(&(module as u32)).and_then(|one| one.debug_files.as_ref())
        else {
            continue;
        };
        let addresses: Vec<_> = frames.iter().map(|frame| frame.address).collect();
        match sources::look_up(files, &addresses) {
            Some(found) => frames.into_iter().zip(found).for_each(|(frame, source)| frame.source = source),
            None => warnings.push(Failure::new(format!(
                "the debug information of {} is damaged, so it has no source lines or inlined functions",
                modules[module].path
            ))),
        }
    }
    warnings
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
