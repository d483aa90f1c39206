//! A symbol table: which function is at which address.

use std::{fs::File, ops::Range};

use crate::{profile::elf::Segments, text::until_nul};

#[derive(Clone, Copy, Debug)]
pub(super) struct Symbol {
    pub(super) start: u64,
    pub(super) end: u64,
    /// Where its name starts in `names`.
    pub(super) name: usize,
}

/// The files with DWARF debug information. They are read only when profiling stops.
#[derive(Debug)]
pub struct DebugFiles {
    pub(super) main: File,
    pub(super) supplement: Option<File>,
}

#[derive(Debug, Default)]
pub struct Symbols {
    pub debug_files: Option<DebugFiles>,
    pub(super) segments: Segments,
    /// They come from a full symbol table, not only from the symbols that the file exports.
    pub(super) has_symtab: bool,
    /// Sorted by start address.
    pub(super) symbols: Vec<Symbol>,
    /// Each ends in NUL.
    pub(super) names: Vec<u8>,
    /// Only for the kernel: the addresses of its built-in code, which is never loaded or unloaded.
    pub(super) fixed: Range<u64>,
}

impl Symbols {
    /// Adds what a separate debug file has.
    pub(super) fn improved_by(mut self, mut other: Self) -> Self {
        let debug_files = self.debug_files.take().or(other.debug_files.take());
        Self { debug_files, ..if other.has_symtab && !self.has_symtab { other } else { self } }
    }

    /// The function at an offset in the file, by its mangled name.
    pub fn at(&self, offset: u64) -> Option<&[u8]> {
        let address = self.segments.address(offset)?;
        let before = self.symbols.partition_point(|symbol| symbol.start <= address);
        let symbol = self.symbols[..before].last().filter(|symbol| address < symbol.end)?;
        // A symbol table may give a version after the name.
        let name = until_nul(self.names.get(symbol.name..)?).split(|&byte| byte == b'@').next();
        name.filter(|name| !name.is_empty())
    }
}
