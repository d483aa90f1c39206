//! Version 2 of the state file.
//!
//! It is `MAGIC`, then frames. A frame is a length of 8 bytes, a CRC-32 of the length, a CRC-32 of
//! the body, all little-endian, and then the body in postcard's encoding. The first body is a
//! [`Header`] and a [`Record`] of everything. Each later one is a [`Record`] of what has changed.
//!
//! The file is not synced: whatever loses the page cache loses the pins too.

use serde::{Deserialize, Serialize};

use super::identity::Identity;
use crate::{
    counter::{Boundary, Checkpoint},
    daemon::{
        history::{HistoryChanges, Unstored},
        lifetimes::{PendingChanges, PendingRows},
        totals::{SavedTotals, TotalsChanges},
    },
    kernel::counting::{Column, Position},
    ledger::SavedLedger,
};

pub const MAGIC: &[u8] = b"collector state 2\n";
pub const DAMAGED: &str = "its file is damaged";
const FRAME_HEAD: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    pub identity: Identity,
    pub event_names: Vec<String>,
    /// Where each event is in a lifetime's raw words.
    pub columns: Vec<Column>,
    /// Encoded by itself, since only a daemon with the same BPF programs needs to understand it.
    pub plan: Vec<u8>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    /// `None` between drains.
    pub counts: Option<(Checkpoint, TotalsChanges)>,
    pub lifetimes: PendingChanges,
    pub history: HistoryChanges,
}

/// The result of applying all records in order.
#[derive(Debug)]
pub struct Saved {
    pub header: Header,
    /// `None` for version 1, whose pins cannot be taken over.
    pub position: Option<Position>,
    pub boundary: Option<Boundary>,
    pub ledger: SavedLedger,
    pub totals: SavedTotals,
    pub lifetimes: PendingRows,
    pub unstored: Vec<Unstored>,
}

impl Saved {
    pub fn empty(header: Header) -> Self {
        Self {
            header,
            position: None,
            boundary: None,
            ledger: SavedLedger::default(),
            totals: SavedTotals::default(),
            lifetimes: PendingRows::default(),
            unstored: Vec::new(),
        }
    }

    fn apply(&mut self, record: Record) {
        if let Some((checkpoint, totals)) = record.counts {
            self.position = Some(checkpoint.position);
            self.boundary = checkpoint.boundary;
            self.ledger.apply(checkpoint.ledger);
            self.totals.apply(totals);
        }
        self.lifetimes.apply(record.lifetimes);
        record.history.apply_to(&mut self.unstored);
    }
}

/// A whole file.
pub fn encode_file(header: &Header, record: &Record) -> postcard::Result<Vec<u8>> {
    encode_frame(MAGIC.to_vec(), &(header, record))
}

/// What is appended to a file.
pub fn encode_change(record: &Record) -> postcard::Result<Vec<u8>> {
    encode_frame(Vec::new(), record)
}

fn encode_frame(mut bytes: Vec<u8>, body: &impl Serialize) -> postcard::Result<Vec<u8>> {
    let start = bytes.len();
    bytes.resize(start + FRAME_HEAD, 0);
    let mut bytes = postcard::to_extend(body, bytes)?;
    let (head, body) = bytes[start..].split_at_mut(FRAME_HEAD);
    let length = (body.len() as u64).to_le_bytes();
    head[..8].copy_from_slice(&length);
    head[8..12].copy_from_slice(&crc32fast::hash(&length).to_le_bytes());
    head[12..].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
    Ok(bytes)
}

/// The next body. `None` at the end of the file, or at a frame that a kill has cut short.
fn next_body<'a>(rest: &mut &'a [u8]) -> Result<Option<&'a [u8]>, &'static str> {
    let Some((head, after)) = rest.split_first_chunk::<FRAME_HEAD>() else { return Ok(None) };
    let length: [u8; 8] = std::array::from_fn(|index| head[index]);
    if crc32fast::hash(&length).to_le_bytes() != head[8..12] {
        return Err(DAMAGED);
    }
    let Some((body, after)) = after.split_at_checked(u64::from_le_bytes(length) as usize) else {
        return Ok(None);
    };
    *rest = after;
    if crc32fast::hash(body).to_le_bytes() == head[12..] { Ok(Some(body)) } else { Err(DAMAGED) }
}

/// `frames` follow the magic.
pub fn decode(mut frames: &[u8]) -> Result<Saved, &'static str> {
    let first = next_body(&mut frames)?.ok_or(DAMAGED)?;
    let (header, record) = postcard::from_bytes(first).map_err(|_| DAMAGED)?;
    let mut saved = Saved::empty(header);
    saved.apply(record);
    while let Some(body) = next_body(&mut frames)? {
        saved.apply(postcard::from_bytes(body).map_err(|_| DAMAGED)?);
    }
    Ok(saved)
}
