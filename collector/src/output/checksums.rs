//! Checksums in a Parquet file, so that damage gives an error and never a wrong number.
//!
//! The Parquet library writes none. Ours are a value in the metadata, which other readers ignore:
//! `crc32 SUM END:SUM END:SUM ...`. Each pair covers one row group: the bytes from the previous END
//! up to its own. The first SUM covers the rest of the file, with zeros in its own place.

use std::{
    io::{self, Write},
    ops::Range,
};

use crc32fast::Hasher;
use memchr::memmem::rfind;

pub const KEY: &str = "collector.checksums";
const START: &str = "crc32 ";
const BLANK: &str = "00000000";

/// Computes the checksums of what is written through it.
pub struct ChecksumWriter<W> {
    pub out: W,
    hasher: Hasher,
    length: u64,
    value: String,
    /// It is held back until its sum can be put in it.
    footer: Option<Vec<u8>>,
}

impl<W: Write> ChecksumWriter<W> {
    pub fn new(out: W) -> Self {
        let value = [START, BLANK].concat();
        Self { out, hasher: Hasher::new(), length: 0, value, footer: None }
    }

    pub fn end_group(&mut self) {
        self.value +=
            &format!(" {}:{:08x}", self.length, std::mem::take(&mut self.hasher).finalize());
    }

    /// Returns the value that the footer must hold.
    pub fn begin_footer(&mut self) -> String {
        self.footer = Some(Vec::new());
        self.value.clone()
    }

    pub fn finish(mut self) -> io::Result<()> {
        let mut footer = self.footer.unwrap_or_default();
        self.hasher.update(&footer);
        let own = footer_sum_range(&footer, &self.value).ok_or(io::ErrorKind::InvalidData)?;
        footer[own].copy_from_slice(format!("{:08x}", self.hasher.finalize()).as_bytes());
        self.out.write_all(&footer).and_then(|()| self.out.flush())
    }
}

fn footer_sum_range(footer: &[u8], value: &str) -> Option<Range<usize>> {
    let at = rfind(footer, value.as_bytes())? + START.len();
    Some(at..at + BLANK.len())
}

impl<W: Write> Write for ChecksumWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(footer) = &mut self.footer {
            return footer.write(bytes);
        }
        let written = self.out.write(bytes)?;
        self.hasher.update(&bytes[..written]);
        self.length += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The byte range and the checksum of each row group.
pub struct Checksums(Vec<(Range<u64>, u32)>);

impl Checksums {
    /// `None` unless the footer is intact. `read` gives bytes of the file, which has this `length`.
    pub fn open(
        value: &str,
        length: u64,
        read: impl FnOnce(Range<u64>) -> Option<Vec<u8>>,
    ) -> Option<Self> {
        let sum =
            |text: &str| u32::from_str_radix(text, 16).ok().filter(|_| text.len() == BLANK.len());
        let mut words = value.strip_prefix(START)?.split(' ');
        let own = sum(words.next()?)?;
        let mut start = 0;
        let group = |pair: &str| {
            let (end, text) = pair.split_once(':')?;
            let end = end.parse().ok().filter(|end| (start..length).contains(end))?;
            Some((std::mem::replace(&mut start, end)..end, sum(text)?))
        };
        let groups = words.map(group).collect::<Option<_>>()?;
        let mut footer = read(start..length)?;
        let place = footer_sum_range(&footer, value)?;
        footer[place].copy_from_slice(BLANK.as_bytes());
        (crc32fast::hash(&footer) == own).then_some(Self(groups))
    }

    pub fn is_intact(
        &self,
        group: usize,
        read: impl FnOnce(Range<u64>) -> Option<Vec<u8>>,
    ) -> bool {
        let is_intact = |(range, sum): &(Range<u64>, u32)| {
            read(range.clone()).is_some_and(|bytes| crc32fast::hash(&bytes) == *sum)
        };
        self.0.get(group).is_some_and(is_intact)
    }
}
