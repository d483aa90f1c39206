//! Just enough of the kernel's BTF to find members and ids, without building its 100,000 types.
//!
//! The format is that of the kernel's `Documentation/bpf/btf.rst`.

use std::{fs::File, io, ops::Range};

use memmap2::MmapOptions;

pub const VMLINUX: &str = "/sys/kernel/btf/vmlinux";

const INTEGER: u32 = 1;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const TYPEDEF: u32 = 8;
/// The kinds that only wrap another: typedef, volatile, const, restrict and type tag.
const WRAPPERS: [u32; 5] = [8, 9, 10, 11, 18];
/// Deeper than the kernel nests anonymous members and typedefs; it ends a loop in a damaged file.
const MAX_NESTING: usize = 32;

pub struct Btf {
    bytes: Box<dyn AsRef<[u8]>>,
    strings: Range<usize>,
    /// Where each type starts; the first has the id 1.
    starts: Vec<u32>,
}

#[derive(Clone, Copy)]
struct Type {
    start: usize,
    kind: u32,
    members: usize,
    has_bitfields: bool,
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// The least BTF that the kernel accepts for a task storage map. Type 1 is a 32-bit integer, and
/// type 2 a struct of `value_size` bytes without members.
pub(super) fn key_and_value_types(value_size: u32) -> Vec<u8> {
    let strings = b"\0int\0";
    let types = [1, INTEGER << 24, 4, 32, 0, STRUCT << 24, value_size];
    let length = size_of_val(&types) as u32;
    let header = [0x0001_eb9f, 24, 0, length, length, strings.len() as u32];
    [bytemuck::cast_slice(&header), bytemuck::cast_slice(&types), &strings[..]].concat()
}

impl Type {
    fn at(bytes: &[u8], start: usize) -> Option<Self> {
        let info = word(bytes, start + 4)?;
        Some(Self {
            start,
            kind: info >> 24 & 0x7f,
            members: (info & 0xff_ffff) as usize,
            has_bitfields: info >> 31 == 1,
        })
    }

    fn size(self) -> Option<usize> {
        Some(
            12 + match self.kind {
                2 | 7..=12 | 16 | 18 => 0,
                INTEGER | 14 | 17 => 4,
                3 => 12,
                ENUM | 13 => 8 * self.members,
                STRUCT | UNION | 15 | 19 => 12 * self.members,
                _ => return None,
            },
        )
    }
}

impl Btf {
    pub fn of_this_kernel() -> io::Result<Self> {
        let mut file = File::open(VMLINUX)?;
        // SAFETY: the kernel never changes this file. Before Linux 6.16 it cannot be mapped.
        let bytes: Box<dyn AsRef<[u8]>> =
            match unsafe { MmapOptions::new().map_copy_read_only(&file) } {
                Ok(mapped) => Box::new(mapped),
                Err(_) => {
                    let mut bytes = Vec::with_capacity(file.metadata()?.len() as usize);
                    io::Read::read_to_end(&mut file, &mut bytes)?;
                    Box::new(bytes)
                }
            };
        Self::index(bytes)
            .ok_or_else(|| io::Error::other("it is empty, damaged, or in a newer format"))
    }

    fn index(data: Box<dyn AsRef<[u8]>>) -> Option<Self> {
        let bytes = (*data).as_ref();
        if u16::from_ne_bytes(*bytes.first_chunk()?) != 0xeb9f {
            return None;
        }
        let section = |at: usize| {
            let start = word(bytes, 4)? as usize + word(bytes, at)? as usize;
            Some(start..start + word(bytes, at + 4)? as usize)
                .filter(|range| range.end <= bytes.len())
        };
        let mut types = section(8)?;
        let strings = section(16)?;
        let mut starts = Vec::new();
        while !types.is_empty() {
            starts.push(types.start as u32);
            // The types before one of a kind that we do not know are still good.
            let Some(size) = Type::at(bytes, types.start)?.size() else { break };
            types.start += size;
        }
        Some(Self { bytes: data, strings, starts })
    }

    fn bytes(&self) -> &[u8] {
        (*self.bytes).as_ref()
    }

    /// Whether the string whose offset is at `at` is `name`.
    fn string_equals(&self, at: usize, name: &str) -> bool {
        let text = word(self.bytes(), at)
            .and_then(|offset| self.bytes()[self.strings.clone()].get(offset as usize..));
        text.and_then(|text| text.strip_prefix(name.as_bytes()))
            .is_some_and(|rest| rest.first() == Some(&0))
    }

    fn named<'a>(&'a self, kind: u32, name: &'a str) -> impl Iterator<Item = (u32, Type)> + 'a {
        let bytes = self.bytes();
        let types = (1..)
            .zip(&self.starts)
            .filter_map(|(id, &start)| Some((id, Type::at(bytes, start as usize)?)));
        types.filter(move |(_, found)| found.kind == kind && self.string_equals(found.start, name))
    }

    /// The id with which a program attaches to a tracepoint with typed arguments.
    pub fn tracepoint(&self, name: &str) -> Option<u32> {
        self.named(TYPEDEF, &format!("btf_trace_{name}")).next().map(|(id, _)| id)
    }

    pub fn enum_value(&self, name: &str, enumerator: &str) -> Option<u32> {
        self.named(ENUM, name).find_map(|(_, found)| {
            let mut places = (0..found.members).map(|index| found.start + 12 + 8 * index);
            word(self.bytes(), places.find(|&at| self.string_equals(at, enumerator))? + 4)
        })
    }

    /// The byte offset of a member, which may lie within anonymous structs and unions.
    pub fn offset(&self, name: &str, member: &str) -> Option<u64> {
        self.offset_in_bits(name, member).map(|bits| bits / 8)
    }

    /// The same, for a bit field.
    pub fn offset_in_bits(&self, name: &str, member: &str) -> Option<u64> {
        self.named(STRUCT, name).find_map(|(id, _)| self.bit_offset(id, member, 0))
    }

    /// The offset of a task's state. It was a `long` before Linux 5.14, whose low half comes first
    /// on both architectures.
    pub fn task_state(&self) -> Option<u64> {
        self.offset("task_struct", "__state").or(self.offset("task_struct", "state"))
    }

    fn bit_offset(&self, id: u32, member: &str, depth: usize) -> Option<u64> {
        let start =
            *self.starts.get(id.checked_sub(1)? as usize).filter(|_| depth < MAX_NESTING)?;
        let outer = Type::at(self.bytes(), start as usize)?;
        if WRAPPERS.contains(&outer.kind) {
            return self.bit_offset(word(self.bytes(), outer.start + 8)?, member, depth + 1);
        }
        let members = if matches!(outer.kind, STRUCT | UNION) { outer.members } else { 0 };
        (0..members).map(|index| outer.start + 12 + 12 * index).find_map(|at| {
            let offset = word(self.bytes(), at + 8)?
                & if outer.has_bitfields { 0xff_ffff } else { u32::MAX };
            let is_anonymous = self.string_equals(at, "");
            let within = if is_anonymous {
                self.bit_offset(word(self.bytes(), at + 4)?, member, depth + 1)?
            } else {
                self.string_equals(at, member).then_some(0)?
            };
            Some(u64::from(offset) + within)
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// `struct task { int pid:3; const struct { int pad; int tgid; }; }`, an enum and a typedef.
    fn sample() -> Vec<u8> {
        let strings = b"\0task\0pid\0tgid\0ids\0btf_trace_x\0";
        let types: &[&[u32]] = &[
            &[0, 1 << 24, 4, 32],
            &[0, STRUCT << 24 | 2, 8, 6, 1, 0, 10, 1, 32],
            &[0, 10 << 24, 2],
            &[1, 1 << 31 | STRUCT << 24 | 2, 16, 6, 1, 3 << 24, 0, 3, 64],
            &[15, ENUM << 24 | 2, 4, 6, 7, 10, 9],
            &[19, TYPEDEF << 24, 1],
        ];
        let types: Vec<u8> = types.concat().into_iter().flat_map(u32::to_ne_bytes).collect();
        let header =
            [0x0001_eb9f, 24, 0, types.len() as u32, types.len() as u32, strings.len() as u32];
        [&header.map(u32::to_ne_bytes).concat(), &types, &strings[..]].concat()
    }

    #[test]
    fn members_are_found_inside_anonymous_structs() {
        let btf = Btf::index(Box::new(sample())).unwrap();
        assert_eq!(btf.offset("task", "pid"), Some(0));
        assert_eq!(btf.offset("task", "tgid"), Some(12));
        assert_eq!(btf.offset("task", "tg"), None);
        assert_eq!(btf.enum_value("ids", "tgid"), Some(9));
        assert_eq!(btf.tracepoint("x"), Some(6));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_truncated_file_is_refused_and_a_damaged_one_invents_no_member(at in 0..sample().len(), byte: u8) {
            let mut bytes = sample();
            prop_assert!(Btf::index(Box::new(bytes[..at].to_vec())).is_none());
            bytes[at] = byte;
            prop_assert_eq!(Btf::index(Box::new(bytes)).and_then(|btf| btf.offset("task", "absent")), None);
        }
    }
}
