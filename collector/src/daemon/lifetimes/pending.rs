//! The rows that are not known to be in the file yet, as the daemon's state stores them.

use serde::{Deserialize, Serialize};

/// The end of a file at some moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FilePosition {
    pub inode: u64,
    pub length: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PendingRows {
    /// Whole rows, formatted for the file.
    pub bytes: Vec<u8>,
    /// The file's header, which is empty for JSON Lines. Version 1 of the state does not have it.
    /// Its bytes are as they were to be written: with the header, or from the middle of a row.
    pub header: Option<Vec<u8>>,
    /// Where the first of the rows goes.
    pub position: FilePosition,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PendingChanges {
    appended: Vec<u8>,
    /// How many bytes are pending now. The older ones have been written.
    length: usize,
    header: Option<Vec<u8>>,
    position: FilePosition,
}

impl PendingRows {
    /// The last `new_bytes` bytes have not been saved before.
    pub fn changes(&self, new_bytes: usize) -> PendingChanges {
        PendingChanges {
            appended: self.bytes[self.bytes.len().saturating_sub(new_bytes)..].to_vec(),
            length: self.bytes.len(),
            header: self.header.clone().filter(|_| !self.bytes.is_empty()),
            position: self.position,
        }
    }

    pub fn apply(&mut self, changes: PendingChanges) {
        self.bytes.extend(changes.appended);
        self.bytes.drain(..self.bytes.len().saturating_sub(changes.length));
        self.header = changes.header;
        self.position = changes.position;
    }
}

pub fn count_rows(bytes: &[u8]) -> u64 {
    bytes.iter().filter(|&&byte| byte == b'\n').count() as u64
}

/// The length of the whole rows at the start of `bytes`.
pub fn whole_rows(bytes: &[u8]) -> usize {
    bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1)
}
