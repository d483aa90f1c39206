//! A symbol table: which function is at which address.

use std::ops::Range;

use crate::text::until_nul;

#[derive(Clone, Copy, Debug)]
pub(super) struct Symbol {
    pub(super) start: u64,
    pub(super) end: u64,
    /// Where its name starts in `names`.
    pub(super) name: usize,
}

#[derive(Debug, Default)]
pub struct Symbols {
    pub build_id: Vec<u8>,
    /// A range of offsets in the file, and the address of its start.
    pub(super) segments: Vec<(Range<u64>, u64)>,
    /// Sorted by start address.
    pub(super) symbols: Vec<Symbol>,
    /// Each ends in NUL.
    pub(super) names: Vec<u8>,
    /// Only for the kernel: the addresses of its built-in code, which is never loaded or unloaded.
    pub(super) fixed: Range<u64>,
}

impl Symbols {
    /// The address that the linker gave to an offset in the file.
    pub fn address(&self, offset: u64) -> Option<u64> {
        let (range, base) = self.segments.iter().find(|(range, _)| range.contains(&offset))?;
        base.checked_add(offset - range.start)
    }

    /// The function at an offset in the file, by its mangled name.
    pub fn at(&self, offset: u64) -> Option<&[u8]> {
        let address = self.address(offset)?;
        let before = self.symbols.partition_point(|symbol| symbol.start <= address);
        let symbol = self.symbols[..before].last().filter(|symbol| address < symbol.end)?;
        Some(until_nul(self.names.get(symbol.name..)?)).filter(|name| !name.is_empty())
    }
}
