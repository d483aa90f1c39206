//! One process's memory: what is mapped where.

use std::{cell::OnceCell, collections::BTreeMap, rc::Rc};

use crate::kernel::sampler::Mapped;

/// The kernel keeps more than this free below the main thread's stack.
const STACK_GAP: u64 = 64 << 20;

#[derive(Debug)]
pub struct Mapping {
    pub mapped: Mapped,
    /// A time at which it existed, on the monotonic clock.
    pub at: u64,
    /// The number of its file's module, set at the first sample in it.
    pub module: OnceCell<u32>,
}

/// What later mappings have left of a mapping, from some start address up to `end`.
#[derive(Clone, Debug)]
struct Region {
    end: u64,
    mapping: Rc<Mapping>,
}

/// Regions by start address. A clone shares them until one side changes.
#[derive(Clone, Debug, Default)]
pub struct AddressSpace(Rc<BTreeMap<u64, Region>>);

impl AddressSpace {
    /// The new mapping replaces whatever was at its addresses.
    pub fn map(&mut self, mapped: Mapped, at: u64) {
        let Mapped { start, end, .. } = mapped;
        self.put(start, end, Rc::new(Mapping { mapped, at, module: OnceCell::new() }));
    }

    fn put(&mut self, start: u64, end: u64, mapping: Rc<Mapping>) {
        if start < end {
            self.unmap(start, end);
            Rc::make_mut(&mut self.0).insert(start, Region { end, mapping });
        }
    }

    pub fn unmap(&mut self, start: u64, end: u64) {
        let regions = Rc::make_mut(&mut self.0);
        while let Some((&old_start, old)) = regions.range(..end).next_back()
            && old.end > start
            && start < end
        {
            let old = old.clone();
            regions.remove(&old_start);
            if old_start < start {
                regions.insert(old_start, Region { end: start, ..old.clone() });
            }
            if old.end > end {
                regions.insert(end, old);
            }
        }
    }

    /// Adds `other`'s mappings at the addresses where this has none.
    pub fn fill_gaps_from(&mut self, other: Self) {
        for (&start, Region { end, mapping }) in std::mem::replace(self, other).0.iter() {
            self.put(start, *end, Rc::clone(mapping));
        }
    }

    pub fn at(&self, address: u64) -> Option<&Rc<Mapping>> {
        let (_, Region { end, mapping }) = self.0.range(..=address).next_back()?;
        (address < *end).then_some(mapping)
    }

    /// Like [`Self::at`], but an address just below the stack belongs to the stack: it grows only
    /// after the page fault that is being sampled.
    pub fn for_data_at(&self, address: u64) -> Option<&Rc<Mapping>> {
        self.at(address).or_else(|| {
            let (start, Region { mapping: above, .. }) = self.0.range(address..).next()?;
            (above.mapped.name == b"[stack]" && start - address <= STACK_GAP).then_some(above)
        })
    }
}

/// A line of `/proc/PID/maps`.
pub fn parse_line(line: &[u8]) -> Option<Mapped> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = text()?.split_once('-')?;
    let is_code = text()?.contains('x');
    let offset = hex(text()?)?;
    let _device = text()?;
    Some(Mapped {
        start: hex(start)?,
        end: hex(end)?,
        offset,
        is_code,
        inode: text()?.parse().ok()?,
        device_and_generation: [0; 2],
        name: fields.next().unwrap_or_default().trim_ascii_start().to_vec(),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_line_of_maps_keeps_the_spaces_in_its_name() {
        let line = b"7f00-7f80 r-xp 00002000 fe:01 1234        /opt/my app (deleted)";
        let name = b"/opt/my app (deleted)".to_vec();
        let (start, end, offset, inode) = (0x7f00, 0x7f80, 0x2000, 1234);
        let expected =
            Mapped { start, end, offset, is_code: true, inode, name, ..Mapped::default() };
        assert_eq!(parse_line(line), Some(expected));
        assert_eq!(parse_line(b"10-20 rw-p 00000000 00:00 0 ").unwrap().name, b"");
        assert_eq!(parse_line(b""), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_address_belongs_to_the_last_mapping_over_it(
            ranges in prop::collection::vec((0..40u64, 0..40u64), 0..12),
            older in 0..12usize,
        ) {
            let mut spaces = [AddressSpace::default(), AddressSpace::default()];
            let mut expected = [None; 40];
            for (number, &(start, end)) in ranges.iter().enumerate() {
                let mapped = Mapped { start, end, ..Mapped::default() };
                spaces[usize::from(number >= older)].map(mapped, number as u64);
                (start..end).for_each(|address| expected[address as usize] = Some(number as u64));
            }
            let [below, mut address_space] = spaces;
            address_space.fill_gaps_from(below);
            for (address, expected) in (0..).zip(expected) {
                prop_assert_eq!(address_space.at(address).map(|mapping| mapping.at), expected);
            }
        }
    }
}
