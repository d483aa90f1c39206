//! `/tmp/perf-PID.map`, in which a runtime lists the code that it has compiled.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufRead, BufReader, Read as _},
    os::unix::fs::MetadataExt as _,
};

use crate::profile::files::{ProcessHandles, RootDirectory};

/// Far above what runtimes write. They limit the time and memory that an untrusted file takes.
const MAX_BYTES: u64 = 1 << 30;
const MAX_LINE_BYTES: u64 = 64 << 10;

/// Sampled addresses, each with the name of its function once that is known.
pub type Names = BTreeMap<u64, Option<Vec<u8>>>;

/// A process's perf map. It is read when profiling stops, because it grows until then.
#[derive(Debug)]
pub struct PerfMap {
    root: Option<RootDirectory>,
    namespace_pid: u32,
    user: Option<u32>,
    /// Opened at the first sample, in case the file is deleted before it is read.
    opened_early: Option<File>,
}

impl PerfMap {
    pub fn of(handles: &ProcessHandles) -> Self {
        let ProcessHandles { namespace_pid, user, .. } = *handles;
        let mut list = Self { root: handles.root.clone(), namespace_pid, user, opened_early: None };
        list.opened_early = list.open();
        if list.opened_early.is_some() {
            list.root = None;
        }
        list
    }

    /// Anyone may write to `/tmp`, so only the process's own user and root are trusted.
    fn open(&self) -> Option<File> {
        let file =
            self.root.as_ref()?.open(format!("/tmp/perf-{}.map", self.namespace_pid).as_ref())?;
        let metadata = file.metadata().ok()?;
        (metadata.uid() == 0 || self.user == Some(metadata.uid())).then_some(file)
    }

    /// Names each address that the map covers.
    pub fn fill_in(mut self, addresses: &mut Names) {
        if let Some(file) = self.opened_early.take().or_else(|| self.open()) {
            name_from(BufReader::new(file.take(MAX_BYTES)), addresses);
        }
    }
}

/// A later line wins, as code is compiled again in the same place.
fn name_from(mut lines: impl BufRead, addresses: &mut Names) {
    let mut line = Vec::new();
    while matches!(lines.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line), Ok(1..)) {
        let mut fields = line.trim_ascii_end().splitn(3, |&byte| byte == b' ');
        let mut hex = || {
            let text = str::from_utf8(fields.next()?).ok()?;
            u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
        };
        if let (Some(start), Some(size), Some(name)) = (hex(), hex(), fields.next()) {
            for (_, known) in addresses.range_mut(start..start.saturating_add(size)) {
                *known = Some(name.to_vec());
            }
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
