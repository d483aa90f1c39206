//! An ELF file's functions, from itself or from its separate debug file.

use std::{ffi::OsStr, fs::File, os::unix::ffi::OsStrExt as _};

use object::{
    Endianness, Object as _, ReadCache,
    elf::{STT_FUNC, STT_GNU_IFUNC, STT_NOTYPE},
    read::elf::{ElfFile, FileHeader, SectionHeader as _, Sym as _},
};

use super::table::{DebugFiles, Symbol, Symbols};
use crate::profile::elf::{
    Binary, Elf, Segments, find_file, has_build_id, has_section, path_by_build_id, with_elf,
};

pub fn read(binary: Binary) -> Option<Symbols> {
    let Binary { file, debug_file, segments, roots, .. } = binary;
    let find_supplement = |id: &[u8], path: &[u8]| {
        let paths = path_by_build_id(id).into_iter().chain([OsStr::from_bytes(path).into()]);
        find_file(&roots, &Vec::from_iter(paths), |file| has_build_id(file, id))
    };
    let own = read_file(file, &segments, find_supplement);
    let separate = debug_file.and_then(|file| read_file(file, &segments, find_supplement));
    own.into_iter().chain(separate).reduce(Symbols::improved_by)
}

/// `find_supplement` gets the build id and the path of the file into which `dwz` has moved the
/// debug information that several files share.
pub fn read_file(
    file: File,
    segments: &Segments,
    find_supplement: impl Fn(&[u8], &[u8]) -> Option<File>,
) -> Option<Symbols> {
    let (symbols, has_dwarf, supplement) = with_elf(&file, |elf| {
        let symbols = match elf {
            Elf::Elf32(elf) => functions(elf),
            Elf::Elf64(elf) => functions(elf),
            _ => return None,
        };
        let link = elf.gnu_debugaltlink().ok().flatten();
        let supplement = link.and_then(|(path, id)| find_supplement(id, path));
        Some((symbols, has_section(elf, ".debug_info"), supplement))
    })?;
    let debug_files = has_dwarf.then_some(DebugFiles { main: file, supplement });
    Some(Symbols { segments: segments.clone(), debug_files, ..symbols })
}

fn functions<'a, H>(elf: &ElfFile<'a, H, &'a ReadCache<&File>>) -> Symbols
where
    H: FileHeader<Endian = Endianness>,
{
    let endian = elf.endian();
    let has_symtab = !elf.elf_symbol_table().is_empty();
    let table = if has_symtab { elf.elf_symbol_table() } else { elf.elf_dynamic_symbol_table() };
    let names = elf.elf_section_table().section(table.string_section());
    let names = names.and_then(|section| section.data(endian, elf.data())).unwrap_or_default();

    // A symbol without a size is left out, or the code after it would get its name.
    let functions = table.iter().filter(|symbol| {
        matches!(symbol.st_type(), STT_FUNC | STT_GNU_IFUNC | STT_NOTYPE)
            && !symbol.is_undefined(endian)
            && symbol.st_size(endian).into() != 0
    });
    let mut functions: Vec<_> = functions.collect();
    // Of several names for one function, people know the exported one without underscores.
    functions.sort_by_cached_key(|symbol| {
        let name = names.iter().skip(symbol.st_name(endian) as usize);
        let underscores = name.take(4).take_while(|&&byte| byte == b'_').count();
        (symbol.st_value(endian).into(), symbol.is_local(), underscores)
    });
    let with_bounds = |symbol: &H::Sym| {
        let start: u64 = symbol.st_value(endian).into();
        let end = start.saturating_add(symbol.st_size(endian).into());
        Symbol { start, end, name: symbol.st_name(endian) as usize }
    };
    let mut symbols: Vec<_> = functions.into_iter().map(with_bounds).collect();
    symbols.dedup_by_key(|symbol| symbol.start);
    Symbols { symbols, names: names.to_vec(), has_symtab, ..Symbols::default() }
}
