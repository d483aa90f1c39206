//! An ELF file's functions, from itself or from its separate debug file.

use std::{
    ffi::OsStr,
    fs::File,
    io::{self, BufRead as _, Seek as _},
    os::unix::ffi::OsStrExt as _,
    path::{Path, PathBuf},
};

use object::{
    Endianness, Object as _, ReadCache,
    elf::{FileHeader32, FileHeader64, PT_LOAD, STT_FUNC, STT_GNU_IFUNC, STT_NOTYPE},
    read::elf::{ElfFile, FileHeader, ProgramHeader as _, SectionHeader as _, Sym as _},
};

use super::table::{Symbol, Symbols};
use crate::{profile::files::RootDirectory, text::hex};

const DEBUG: &str = "/usr/lib/debug";

struct Parsed {
    symbols: Symbols,
    /// It has a full symbol table, not only the symbols that it exports.
    has_symtab: bool,
    /// The name and the checksum of its debug file.
    link: Option<(PathBuf, u32)>,
}

pub fn read(file: File, path: &Path, root: Option<RootDirectory>) -> Option<Symbols> {
    let own = parse(&file)?;
    if own.has_symtab {
        return Some(own.symbols);
    }
    let id = &own.symbols.build_id;
    let candidates = debug_file_paths(&own, path);
    let belongs_to_it = |file: &File, found: &Parsed| {
        if id.is_empty() {
            own.link.as_ref().is_some_and(|(_, crc)| checksum(file).ok() == Some(*crc))
        } else {
            found.symbols.build_id == *id
        }
    };
    let found = root.into_iter().chain(RootDirectory::ours()).find_map(|root| {
        let mut files = candidates.iter().filter_map(|candidate| root.open(candidate));
        files.find_map(|file| {
            parse(&file).filter(|found| found.has_symtab && belongs_to_it(&file, found))
        })
    });
    // A debug file has the addresses of the original, but not its offsets.
    Some(match found {
        Some(found) => Symbols { segments: own.symbols.segments, ..found.symbols },
        None => own.symbols,
    })
}

/// The same paths that gdb tries.
fn debug_file_paths(own: &Parsed, path: &Path) -> Vec<PathBuf> {
    let mut candidates = Vec::new();
    if let Some((first, rest)) = own.symbols.build_id.split_first() {
        candidates.push(format!("{DEBUG}/.build-id/{first:02x}/{}.debug", hex(rest)).into());
    }
    if let Some(((name, _), directory)) = own.link.as_ref().zip(path.parent()) {
        let mirrored = Path::new(DEBUG).join(directory.strip_prefix("/").unwrap_or(directory));
        candidates.extend([
            directory.join(name),
            directory.join(".debug").join(name),
            mirrored.join(name),
        ]);
    }
    candidates
}

fn checksum(mut file: &File) -> io::Result<u32> {
    file.rewind()?;
    let mut reader = io::BufReader::new(file);
    let mut hasher = crc32fast::Hasher::new();
    while let piece @ [_, ..] = reader.fill_buf()? {
        let length = piece.len();
        hasher.update(piece);
        reader.consume(length);
    }
    Ok(hasher.finalize())
}

fn parse(file: &File) -> Option<Parsed> {
    let data = ReadCache::new(file);
    parse_as::<FileHeader64<Endianness>>(&data)
        .or_else(|| parse_as::<FileHeader32<Endianness>>(&data))
}

fn parse_as<H: FileHeader<Endian = Endianness>>(data: &ReadCache<&File>) -> Option<Parsed> {
    let elf = ElfFile::<H, _>::parse(data).ok()?;
    let endian = elf.endian();
    let has_symtab = !elf.elf_symbol_table().is_empty();
    let table = if has_symtab { elf.elf_symbol_table() } else { elf.elf_dynamic_symbol_table() };
    let names = elf.elf_section_table().section(table.string_section());
    let names = names.and_then(|section| section.data(endian, data)).unwrap_or_default();

    // A symbol without a size is left out, or the code after it would get its name.
    let functions = table.iter().filter(|symbol| {
        matches!(symbol.st_type(), STT_FUNC | STT_GNU_IFUNC | STT_NOTYPE)
            && !symbol.is_undefined(endian)
            && symbol.st_size(endian).into() != 0
    });
    let mut symbols: Vec<_> = functions
        .map(|symbol| {
            let start: u64 = symbol.st_value(endian).into();
            let end = start.saturating_add(symbol.st_size(endian).into());
            Symbol { start, end, name: symbol.st_name(endian) as usize }
        })
        .collect();
    // Of several names for one function, people know the one without underscores.
    let underscores = |symbol: &Symbol| {
        names.iter().skip(symbol.name).take(4).take_while(|&&byte| byte == b'_').count()
    };
    symbols.sort_by(|a, b| a.start.cmp(&b.start).then_with(|| underscores(a).cmp(&underscores(b))));
    symbols.dedup_by_key(|symbol| symbol.start);

    let loaded = elf.elf_program_headers().iter().filter(|one| one.p_type(endian) == PT_LOAD);
    let segments = loaded.map(|segment| {
        let (offset, size) = segment.file_range(endian);
        (offset..offset.saturating_add(size), segment.p_vaddr(endian).into())
    });
    let link = elf.gnu_debuglink().ok().flatten();
    Some(Parsed {
        symbols: Symbols {
            build_id: elf.build_id().ok().flatten().unwrap_or_default().to_vec(),
            segments: segments.collect(),
            symbols,
            names: names.to_vec(),
            ..Symbols::default()
        },
        has_symtab,
        link: link.map(|(name, checksum)| (OsStr::from_bytes(name).into(), checksum)),
    })
}
