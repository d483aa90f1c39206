//! Buffered output that is written in whole lines, so that a reader never waits in mid-row.

use std::io::{self, Write};

pub struct LineBuffer<'a> {
    pub out: &'a mut dyn Write,
    pub buffer: &'a mut Vec<u8>,
}

impl LineBuffer<'_> {
    /// Large enough that system calls do not matter, and small enough to stay in the cache.
    const CHUNK: usize = 256 << 10;

    /// Call this only at the end of a line.
    pub fn flush_if_full(&mut self) -> io::Result<()> {
        if self.buffer.len() >= Self::CHUNK {
            self.out.write_all(self.buffer)?;
            self.buffer.clear();
        }
        Ok(())
    }
}
