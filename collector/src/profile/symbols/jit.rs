//! `/tmp/perf-PID.map`, in which a runtime lists the code that it has compiled.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufRead, BufReader, Read as _},
    os::unix::fs::MetadataExt as _,
};

use crate::profile::files::{Hold, Root};

/// Far above what runtimes write. They bound the time and the memory that a stranger's file takes.
const MOST_BYTES: u64 = 1 << 30;
const LONGEST_LINE: u64 = 64 << 10;

/// It is read at the stop, because it grows until then.
#[derive(Debug)]
pub struct List {
    root: Option<Root>,
    own_number: u32,
    user: Option<u32>,
    /// In case it is deleted meanwhile.
    early: Option<File>,
}

impl List {
    pub fn of(hold: &Hold) -> Self {
        let Hold { own_number, user, .. } = *hold;
        let mut list = Self { root: hold.root.clone(), own_number, user, early: None };
        list.early = list.open();
        list.root.take_if(|_| list.early.is_some());
        list
    }

    /// Anyone may write to `/tmp`, so only the process's own user and root are believed.
    fn open(&self) -> Option<File> {
        let file =
            self.root.as_ref()?.open(format!("/tmp/perf-{}.map", self.own_number).as_ref())?;
        let facts = file.metadata().ok()?;
        (facts.uid() == 0 || self.user == Some(facts.uid())).then_some(file)
    }

    /// Gives names to the addresses that have one.
    pub fn name(mut self, addresses: &mut BTreeMap<u64, Option<Vec<u8>>>) {
        if let Some(file) = self.early.take().or_else(|| self.open()) {
            name_from(BufReader::new(file.take(MOST_BYTES)), addresses);
        }
    }
}

/// A later line wins, as code is compiled again in the same place.
fn name_from(mut lines: impl BufRead, addresses: &mut BTreeMap<u64, Option<Vec<u8>>>) {
    let mut line = Vec::new();
    while matches!(lines.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line), Ok(1..)) {
        let mut fields = line.trim_ascii_end().splitn(3, |&byte| byte == b' ');
        let mut hex = || {
            let text = str::from_utf8(fields.next()?).ok()?;
            u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
        };
        if let (Some(start), Some(size), Some(name)) = (hex(), hex(), fields.next()) {
            let within = addresses.range_mut(start..start.saturating_add(size));
            within.for_each(|(_, known)| *known = Some(name.to_vec()));
        }
        line.clear();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_last_line_over_an_address_names_it_whatever_came_before(noise: Vec<u8>) {
            let list = [&noise[..], b"\n1000 20 old\n0x1010 0x10 Lcom/Shop;::total (int)\n"].concat();
            let mut addresses = BTreeMap::from([(0x100f, None), (0x1010, None)]);
            name_from(&list[..], &mut addresses);
            let names: Vec<_> = addresses.into_values().flatten().collect();
            prop_assert_eq!(names, [&b"old"[..], b"Lcom/Shop;::total (int)"]);
        }
    }
}
