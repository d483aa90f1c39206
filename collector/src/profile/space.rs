//! One process's memory: what is mapped where.

use std::{cell::OnceCell, collections::BTreeMap, rc::Rc};

use crate::kernel::sampler::Mapped;

/// The kernel keeps more than this free below the first thread's stack.
const BELOW_THE_STACK: u64 = 64 << 20;

#[derive(Debug)]
pub struct Mapping {
    pub mapped: Mapped,
    /// A time at which it was there, on the monotonic clock.
    pub at: u64,
    /// Its file's number, once a sample has fallen in it.
    pub module: OnceCell<u32>,
}

/// By start: the end, and the mapping of which that range is left. A copy shares it until it writes.
#[derive(Clone, Debug, Default)]
pub struct Space(Rc<BTreeMap<u64, (u64, Rc<Mapping>)>>);

impl Space {
    /// It takes the place of whatever was there.
    pub fn map(&mut self, mapped: Mapped, at: u64) {
        let (start, end) = (mapped.start, mapped.end);
        self.put(start, end, Rc::new(Mapping { mapped, at, module: OnceCell::new() }));
    }

    fn put(&mut self, start: u64, end: u64, mapping: Rc<Mapping>) {
        if start < end {
            self.unmap(start, end);
            Rc::make_mut(&mut self.0).insert(start, (end, mapping));
        }
    }

    pub fn unmap(&mut self, start: u64, end: u64) {
        let ranges = Rc::make_mut(&mut self.0);
        while let Some((&from, (to, old))) = ranges.range(..end).next_back()
            && *to > start
            && start < end
        {
            let (to, old) = (*to, Rc::clone(old));
            ranges.remove(&from);
            ranges.extend((from < start).then(|| (from, (start, Rc::clone(&old)))));
            ranges.extend((to > end).then_some((end, (to, old))));
        }
    }

    /// Takes from `other` what lies where this has nothing.
    pub fn fill_from(&mut self, other: Self) {
        for (&start, (end, mapping)) in std::mem::replace(self, other).0.iter() {
            self.put(start, *end, Rc::clone(mapping));
        }
    }

    pub fn at(&self, address: u64) -> Option<&Rc<Mapping>> {
        let (_, (end, mapping)) = self.0.range(..=address).next_back()?;
        (address < *end).then_some(mapping)
    }

    /// The same, for data. A stack grows only after the fault that makes it grow.
    pub fn around(&self, address: u64) -> Option<&Rc<Mapping>> {
        self.at(address).or_else(|| {
            let (start, (_, above)) = self.0.range(address..).next()?;
            (above.mapped.name == b"[stack]" && start - address <= BELOW_THE_STACK).then_some(above)
        })
    }
}

/// A line of `/proc/PID/maps`.
pub fn parse_line(line: &[u8]) -> Option<Mapped> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || str::from_utf8(fields.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = text()?.split_once('-')?;
    let (is_code, offset, _device) = (text()?.contains('x'), hex(text()?)?, text()?);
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
            let (mut spaces, mut expected) = ([Space::default(), Space::default()], [None; 40]);
            for (number, &(start, end)) in ranges.iter().enumerate() {
                let mapped = Mapped { start, end, ..Mapped::default() };
                spaces[usize::from(number >= older)].map(mapped, number as u64);
                (start..end).for_each(|address| expected[address as usize] = Some(number as u64));
            }
            let [below, mut space] = spaces;
            space.fill_from(below);
            for (address, expected) in (0..).zip(expected) {
                prop_assert_eq!(space.at(address).map(|mapping| mapping.at), expected);
            }
        }
    }
}
