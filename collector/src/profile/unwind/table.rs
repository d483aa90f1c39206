//! A file's call frame information: `.eh_frame` and `.debug_frame`.

use std::{collections::HashMap, ops::Range};

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EndianSlice, LittleEndian, RegisterRule,
    UnwindContext, UnwindExpression, UnwindOffset, UnwindSection, Vendor,
};
use object::{Object as _, ObjectSection as _, ObjectSymbol as _};

use super::{
    registers::{COUNT, IS_ARM64},
    rule::{Rule, Value},
};
use crate::profile::elf::{Binary, Elf, Segments, has_section, section, with_elf};

/// A longer entry is ignored, since it is read again for each sampled address in its function.
const MAX_ENTRY_BYTES: usize = 256 << 10;
const MAX_EXPRESSION_BYTES: usize = 256;

type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// One function's entry.
struct Entry {
    addresses: Range<u64>,
    /// In its section.
    offset: u32,
    is_in_debug_frame: bool,
}

#[derive(Default)]
pub struct UnwindTable {
    pub segments: Segments,
    bases: BaseAddresses,
    eh_frame: Vec<u8>,
    debug_frame: Vec<u8>,
    /// Sorted by start address.
    entries: Vec<Entry>,
    /// For code that has no CFI, but whose layout is known.
    known: Vec<(Range<u64>, Rule)>,
}

impl UnwindTable {
    /// What is damaged is left out.
    pub fn read(binary: &Binary) -> Self {
        let mut table = Self { segments: binary.segments.clone(), ..Self::default() };
        with_elf(&binary.file, |elf| {
            if !elf.is_64() {
                return None;
            }
            table.known = known_code(elf);
            if let Some((address, contents)) = section(elf, ".eh_frame") {
                table.bases = BaseAddresses::default().set_eh_frame(address);
                table.eh_frame = contents.into();
            }
            // Go keeps frame pointers, and they lead across its switches of stack. Its CFI does not.
            if !has_section(elf, ".note.go.buildid") && !has_section(elf, ".gopclntab") {
                let debug_frame =
                    |elf: &Elf<'_>| Some(section(elf, ".debug_frame")?.1.into_owned());
                let separate = || with_elf(binary.debug_file.as_ref()?, debug_frame);
                table.debug_frame = debug_frame(elf).or_else(separate)?;
            }
            Some(())
        });
        let mut entries = index(&table.eh_frame(), &table.bases, false);
        entries.extend(index(&table.debug_frame(), &table.bases, true));
        entries.sort_by_key(|entry| entry.addresses.start);
        entries.dedup_by_key(|entry| entry.addresses.start);
        entries.shrink_to_fit();
        Self { entries, ..table }
    }

    fn eh_frame(&self) -> EhFrame<Reader<'_>> {
        let mut section = EhFrame::new(&self.eh_frame, LittleEndian);
        section.set_vendor(vendor());
        section
    }

    fn debug_frame(&self) -> DebugFrame<Reader<'_>> {
        let mut section = DebugFrame::new(&self.debug_frame, LittleEndian);
        section.set_vendor(vendor());
        section
    }

    fn entry(&self, address: u64) -> Option<&Entry> {
        let before = self.entries.partition_point(|entry| entry.addresses.start <= address);
        self.entries[..before].last().filter(|entry| entry.addresses.contains(&address))
    }

    /// The offset in the file at which the function around an offset starts.
    pub fn function_start(&self, offset: u64) -> Option<u64> {
        let address = self.segments.address(offset)?;
        offset.checked_sub(address - self.entry(address)?.addresses.start)
    }

    /// The rule at an offset in the file.
    pub fn rule(&self, offset: u64) -> Option<Rule> {
        let address = self.segments.address(offset)?;
        match self.entry(address) {
            Some(entry) if entry.is_in_debug_frame => {
                self.rule_in(&self.debug_frame(), entry, address)
            }
            Some(entry) => self.rule_in(&self.eh_frame(), entry, address),
            None => Some(self.known.iter().find(|(range, _)| range.contains(&address))?.1.clone()),
        }
    }

    fn rule_in<'a, S: UnwindSection<Reader<'a>>>(
        &self,
        section: &S,
        entry: &Entry,
        address: u64,
    ) -> Option<Rule> {
        let offset = S::Offset::from(entry.offset as usize);
        let entry = section.fde_from_offset(&self.bases, offset, S::cie_from_offset).ok()?;
        let mut context = UnwindContext::new();
        let row =
            entry.unwind_info_for_address(section, &self.bases, &mut context, address).ok()?;
        let bytes = |expression: &UnwindExpression<usize>| {
            let bytes = expression.get(section).ok()?.0.slice();
            (bytes.len() <= MAX_EXPRESSION_BYTES).then(|| bytes.into())
        };
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => Value::Register(register.0, *offset),
            CfaRule::Expression(expression) => Value::Expression(bytes(expression)?),
        };
        let mut saved = Vec::new();
        for (register, rule) in row.registers().filter(|(register, _)| register.0 < COUNT) {
            let value = match rule {
                RegisterRule::SameValue => continue,
                RegisterRule::Undefined => Value::Undefined,
                RegisterRule::Offset(offset) => Value::AtCfa(*offset),
                RegisterRule::ValOffset(offset) => Value::Cfa(*offset),
                RegisterRule::Register(other) => Value::Register(other.0, 0),
                RegisterRule::Expression(expression) => Value::AtExpression(bytes(expression)?),
                RegisterRule::ValExpression(expression) => Value::Expression(bytes(expression)?),
                RegisterRule::Architectural | RegisterRule::Constant(_) => return None,
            };
            saved.push((register.0, value));
        }
        let return_register = entry.cie().return_address_register().0;
        Some(Rule { cfa, saved, return_register, is_signal_frame: entry.is_signal_trampoline() })
    }
}

fn vendor() -> Vendor {
    if IS_ARM64 { Vendor::AArch64 } else { Vendor::Default }
}

/// The entries up to the first whose length is damaged.
fn index<'a, S: UnwindSection<Reader<'a>>>(
    section: &S,
    bases: &BaseAddresses,
    is_in_debug_frame: bool,
) -> Vec<Entry> {
    let mut found = Vec::new();
    // The entries that many functions share are parsed once.
    let mut common = HashMap::new();
    let mut entries = section.entries(bases);
    while let Ok(Some(entry)) = entries.next() {
        let CieOrFde::Fde(partial) = entry else { continue };
        let parsed = partial.parse(|section, bases, offset| {
            let parse = || section.cie_from_offset(bases, offset);
            common.entry(UnwindOffset::into(offset)).or_insert_with(parse).clone()
        });
        // A linker gives the address 0 to a function that it has removed.
        if let Ok(entry) = parsed
            && entry.entry_len().max(entry.cie().entry_len()) <= MAX_ENTRY_BYTES
            && entry.initial_address() != 0
            && entry.len() != 0
        {
            let addresses = entry.initial_address()..entry.end_address();
            found.push(Entry { addresses, offset: entry.offset() as u32, is_in_debug_frame });
        }
    }
    found
}

fn known_code(elf: &Elf<'_>) -> Vec<(Range<u64>, Rule)> {
    let mut known = Vec::new();
    // Only some linkers write CFI for the stubs that jump to other libraries.
    for stubs in
        [".plt", ".plt.sec", ".plt.got"].iter().filter_map(|name| elf.section_by_name(name))
    {
        known.push((
            stubs.address()..stubs.address().saturating_add(stubs.size()),
            Rule::at_entry(),
        ));
    }
    let is_vdso = IS_ARM64 && known.is_empty();
    // These have no CFI, and their first instruction often has a page fault.
    let first_byte = |address: u64| address..address.saturating_add(1);
    for code in [".init", ".fini"].iter().filter_map(|name| elf.section_by_name(name)) {
        known.push((first_byte(code.address()), Rule::at_entry()));
    }
    known.push((first_byte(elf.entry()), Rule::outermost()));
    if is_vdso
        && let Some(symbol) =
            elf.dynamic_symbols().find(|symbol| symbol.name() == Ok("__kernel_rt_sigreturn"))
    {
        // A handler returns to its start, and a return address is looked up a little earlier.
        let addresses = symbol.address().saturating_sub(4)..symbol.address().saturating_add(8);
        known.push((addresses, Rule::of_arm64_signal_return()));
    }
    known
}
