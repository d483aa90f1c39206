//! The names of functions: from ELF files, the kernel, and compilers that run inside a process.
//!
//! Files are read, never mapped: whoever owns one could cut it short under a mapping, which would
//! kill us with SIGBUS.

mod elf;
pub mod jit;
pub mod kernel;
mod reader;

pub use reader::{Job, Reader};

use crate::text::until_nul;

#[derive(Clone, Copy, Debug)]
struct Symbol {
    start: u64,
    end: u64,
    /// Where its name starts in `names`.
    name: usize,
}

#[derive(Debug, Default)]
pub struct Symbols {
    pub build_id: Vec<u8>,
    /// A range of offsets in the file, and the address of its start.
    segments: Vec<(std::ops::Range<u64>, u64)>,
    /// In the order of their starts.
    symbols: Vec<Symbol>,
    /// Each ends in NUL.
    names: Vec<u8>,
    /// Of the kernel: the addresses of the code that is never loaded or unloaded.
    fixed: std::ops::Range<u64>,
}

impl Symbols {
    /// The address that the linker gave to an offset in the file.
    pub fn address(&self, offset: u64) -> Option<u64> {
        let (range, base) = self.segments.iter().find(|(range, _)| range.contains(&offset))?;
        base.checked_add(offset - range.start)
    }

    /// The function at an offset in the file, as the linker spelt it.
    pub fn at(&self, offset: u64) -> Option<&[u8]> {
        let address = self.address(offset)?;
        let before = self.symbols.partition_point(|symbol| symbol.start <= address);
        let symbol = self.symbols[..before].last().filter(|symbol| address < symbol.end)?;
        Some(until_nul(self.names.get(symbol.name..)?)).filter(|name| !name.is_empty())
    }
}

/// Rust's or C++'s name for a symbol, without its hash or parameters.
pub fn demangle(symbol: &[u8]) -> Option<String> {
    // A symbol table may give a version after the name.
    let symbol = str::from_utf8(symbol).ok()?.split('@').next()?;
    if !symbol.starts_with("_Z") && !symbol.starts_with("_R") {
        return None;
    }
    let rust = rustc_demangle::try_demangle(symbol).ok().map(|name| format!("{name:#}"));
    rust.or_else(|| {
        let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
        cpp_demangle::Symbol::new(symbol).ok()?.demangle_with_options(&options).ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_languages_are_demangled_and_c_is_left_alone() {
        for (symbol, name) in [
            ("_ZN4shop4Cart5totalEic", Some("shop::Cart::total")),
            (
                "_ZNSt6vectorIiSaIiEE9push_backERKi@@V1",
                Some("std::vector<int, std::allocator<int> >::push_back"),
            ),
            ("_ZN4core3fmt5write17h0123456789abcdefE", Some("core::fmt::write")),
            ("_RNvCs1234_4shop5total", Some("shop::total")),
            ("f", None),
        ] {
            assert_eq!(demangle(symbol.as_bytes()).as_deref(), name);
        }
    }
}
