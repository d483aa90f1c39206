//! Source lines and inlined functions, from DWARF debug information.

use std::borrow::Cow;

use gimli::{Dwarf, DwarfSections, EndianSlice, LittleEndian};

use super::{demangle::readable, table::DebugFiles};
use crate::{
    profile::{
        elf::{Elf, section, with_elf},
        model::{Inlined, Source, SourceLine},
    },
    text::escape,
};

/// The library reads nested entries recursively. Compilers stay far below this.
const MAX_NESTING: isize = 512;

type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// The source of each address. `None` if the debug information cannot be read.
pub fn look_up(files: &DebugFiles, addresses: &[u64]) -> Option<Vec<Source>> {
    with_elf(&files.main, |main| {
        let main = sections(main);
        let with_supplement = files.supplement.as_ref().and_then(|file| {
            with_elf(file, |supplement| look_up_in(&main, Some(&sections(supplement)), addresses))
        });
        with_supplement.or_else(|| look_up_in(&main, None, addresses))
    })
}

fn sections<'a>(elf: &Elf<'a>) -> DwarfSections<Cow<'a, [u8]>> {
    use gimli::SectionId::*;
    let Ok(sections) = DwarfSections::load(|id| {
        // These are large, and say nothing about code.
        let is_needed = !matches!(
            id,
            DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes
        );
        let found = is_needed.then(|| section(elf, id.name())).flatten();
        Ok::<_, std::convert::Infallible>(found.map(|(_, contents)| contents).unwrap_or_default())
    });
    sections
}

fn look_up_in<'a>(
    main: &DwarfSections<Cow<'a, [u8]>>,
    supplement: Option<&DwarfSections<Cow<'a, [u8]>>>,
    addresses: &[u64],
) -> Option<Vec<Source>> {
    let dwarf = main.borrow_with_sup(supplement, |bytes| Reader::new(bytes, LittleEndian));
    if !is_shallow(&dwarf).ok()? {
        return None;
    }
    let context = addr2line::Context::from_dwarf(dwarf).ok()?;
    Some(addresses.iter().map(|&address| source(&context, address).unwrap_or_default()).collect())
}

fn is_shallow(dwarf: &Dwarf<Reader<'_>>) -> gimli::Result<bool> {
    let mut units = dwarf.units();
    while let Some(unit) = units.next()? {
        let abbreviations = dwarf.abbreviations(&unit)?;
        let mut entries = unit.entries_raw(&abbreviations, None)?;
        while !entries.is_empty() {
            if let Some(abbreviation) = entries.read_abbreviation()? {
                entries.skip_attributes(abbreviation.attributes())?;
            }
            if entries.next_depth() > MAX_NESTING {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

fn source(context: &addr2line::Context<Reader<'_>>, address: u64) -> gimli::Result<Source> {
    let mut frames = context.find_frames(address).skip_all_loads()?;
    let mut calls = Vec::new();
    while let Some(frame) = frames.next()? {
        let line = frame.location.and_then(|location| {
            Some(SourceLine {
                file: escape(location.file?.as_bytes()).into(),
                number: location.line?,
            })
        });
        calls.push((frame.function.map(|function| readable(&function.name)), line));
    }
    // The last is the function that the others were inlined into.
    let line = calls.pop().and_then(|(_, line)| line);
    let inlined = calls.into_iter().filter_map(|(name, line)| Some(Inlined { name: name?, line }));
    Ok(Source { line, inlined: inlined.collect() })
}
