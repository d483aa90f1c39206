//! Reading ELF files.
//!
//! Files are read, never mapped: a file's owner could truncate it while it is mapped, which would
//! kill this process with SIGBUS.

use std::{
    borrow::Cow,
    ffi::OsStr,
    fs::{self, File},
    io::{self, BufRead as _, Seek as _, Write as _},
    ops::Range,
    os::unix::{ffi::OsStrExt as _, fs::FileExt as _},
    path::{Path, PathBuf},
};

use object::{Object as _, ObjectSection as _, ObjectSegment as _, ReadCache};
use rustix::fs::{MemfdFlags, memfd_create};

use super::{address_space::parse_line, files::RootDirectory};
use crate::text::hex;

const DEBUG: &str = "/usr/lib/debug";
/// After decompression. A larger section is treated as missing.
const MAX_SECTION_BYTES: u64 = 2 << 30;

pub type Elf<'a> = object::File<'a, &'a ReadCache<&'a File>>;

/// Parses a file's headers for `use_it`. `None` if they are damaged.
pub fn with_elf<T>(file: &File, use_it: impl FnOnce(&Elf<'_>) -> Option<T>) -> Option<T> {
    use_it(&Elf::parse(&ReadCache::new(file)).ok()?)
}

/// A section's address and its contents.
pub fn section<'a>(elf: &Elf<'a>, name: &str) -> Option<(u64, Cow<'a, [u8]>)> {
    let section = elf.section_by_name(name)?;
    let range = section.compressed_file_range().ok()?;
    if range.uncompressed_size.max(range.compressed_size) > MAX_SECTION_BYTES {
        return None;
    }
    let contents = section.uncompressed_data().ok()?;
    (!contents.is_empty()).then_some((section.address(), contents))
}

pub fn has_section(elf: &Elf<'_>, name: &str) -> bool {
    elf.section_by_name(name).and_then(|section| section.file_range()).is_some()
}

pub fn has_build_id(file: &File, id: &[u8]) -> bool {
    with_elf(file, |elf| Some(elf.build_id().ok()?? == id)) == Some(true)
}

pub fn is_elf(file: &File) -> bool {
    let mut magic = [0; 4];
    file.read_exact_at(&mut magic, 0).is_ok() && magic == object::elf::ELFMAG
}

/// A copy of this process's vDSO. Every 64-bit process has the same one.
pub fn vdso() -> Option<File> {
    let maps = fs::read("/proc/self/maps").ok()?;
    let mut mappings = maps.split(|&byte| byte == b'\n').filter_map(parse_line);
    let mapped = mappings.find(|mapped| mapped.name == b"[vdso]")?;
    let mut image = vec![0; (mapped.end - mapped.start) as usize];
    File::open("/proc/self/mem").ok()?.read_exact_at(&mut image, mapped.start).ok()?;
    let mut copy = File::from(memfd_create("vdso", MemfdFlags::CLOEXEC).ok()?);
    copy.write_all(&image).ok()?;
    Some(copy)
}

/// The parts of a file that are loaded: a range of offsets, and the address of its start.
#[derive(Clone, Debug, Default)]
pub struct Segments(pub Vec<(Range<u64>, u64)>);

impl Segments {
    /// The address that the linker gave to an offset in the file.
    pub fn address(&self, offset: u64) -> Option<u64> {
        let (range, base) = self.0.iter().find(|(range, _)| range.contains(&offset))?;
        base.checked_add(offset - range.start)
    }
}

/// A program or a library, with the debug file that is installed for it.
pub struct Binary {
    pub file: File,
    pub debug_file: Option<File>,
    pub build_id: Vec<u8>,
    /// A debug file has the addresses of the original, but not its offsets.
    pub segments: Segments,
    /// Where debug files are searched: in the process's container, and then on the host.
    pub roots: Vec<RootDirectory>,
}

impl Binary {
    pub fn open(file: File, path: &Path, root: Option<RootDirectory>) -> Option<Self> {
        let roots: Vec<_> = root.into_iter().chain(RootDirectory::ours()).collect();
        let (build_id, segments, debug_file) = with_elf(&file, |elf| {
            let segments = elf.segments().map(|segment| {
                let (offset, size) = segment.file_range();
                (offset..offset.saturating_add(size), segment.address())
            });
            let build_id = elf.build_id().ok().flatten().unwrap_or_default();
            let is_complete = has_section(elf, ".symtab") && has_section(elf, ".debug_info");
            let debug_file = if is_complete { None } else { find_debug_file(elf, path, &roots) };
            Some((build_id.to_vec(), Segments(segments.collect()), debug_file))
        })?;
        Some(Self { file, debug_file, build_id, segments, roots })
    }
}

pub fn path_by_build_id(id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_first()?;
    Some(format!("{DEBUG}/.build-id/{first:02x}/{}.debug", hex(rest)).into())
}

/// The first of these paths, in any of the roots, that opens as a file which `is_right`.
pub fn find_file(
    roots: &[RootDirectory],
    paths: &[PathBuf],
    is_right: impl Fn(&File) -> bool,
) -> Option<File> {
    roots.iter().flat_map(|root| paths.iter().filter_map(|path| root.open(path))).find(is_right)
}

/// Tries the same paths as gdb.
fn find_debug_file(elf: &Elf<'_>, path: &Path, roots: &[RootDirectory]) -> Option<File> {
    let id = elf.build_id().ok().flatten().unwrap_or_default();
    let link = elf.gnu_debuglink().ok().flatten();
    let mut paths = Vec::from_iter(path_by_build_id(id));
    if let Some(((name, _), directory)) = link.zip(path.parent()) {
        let mirrored = Path::new(DEBUG).join(directory.strip_prefix("/").unwrap_or(directory));
        let directories = [directory.into(), directory.join(".debug"), mirrored];
        paths.extend(directories.map(|directory| directory.join(OsStr::from_bytes(name))));
    }
    // The link may name the stripped file itself.
    let is_useful = |elf: &Elf<'_>| has_section(elf, ".symtab") || has_section(elf, ".debug_info");
    let belongs_to_it = |file: &File| match link {
        _ if !id.is_empty() => has_build_id(file, id),
        Some((_, expected)) => checksum(file).ok() == Some(expected),
        None => false,
    };
    find_file(roots, &paths, |file| {
        with_elf(file, |elf| Some(is_useful(elf))) == Some(true) && belongs_to_it(file)
    })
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
