//! The file format of a recording: [`MAGIC`], followed by chunks.
//!
//! A chunk starts with its length and its CRC-32, each a little-endian `u32`. [`Event`]s follow, in
//! postcard's encoding, each with its time as the difference from the previous event's. A complete
//! file ends with [`EventKind::End`].

use std::io::{self, Read, Write};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::wording::counted;
use crate::{
    error::{Failure, FailureKind},
    text::{escape_cell, unescape},
};

pub const MAGIC: &[u8] = b"collector sched 1\n";
/// The part of [`MAGIC`] that every version shares.
pub const MAGIC_STEM: &[u8] = b"collector sched ";
const FLUSH_AT_BYTES: usize = 32 << 10;
const MAX_CHUNK_BYTES: usize = 1 << 20;

/// Tasks are numbered in the order in which they appear, because the kernel reuses its own ids.
pub type TaskNumber = u32;

/// The name and the cgroup are escaped, and so safe to print.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub tid: u32,
    pub pid: u32,
    pub ppid: u32,
    pub name: String,
    pub cgroup: String,
}

impl Identity {
    pub fn is_main_thread(&self) -> bool {
        self.tid == self.pid
    }
}

/// What happened to a task. The file stores a variant by its position, so the order is fixed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EventKind {
    /// It is new to the recording, and takes the next number.
    Added(Box<Identity>),
    /// Its name or its cgroup has changed.
    Changed(Box<Identity>),
    /// It was forked by a task that is not recorded.
    Forked,
    /// It forked that task.
    Fork(TaskNumber),
    /// It started to run on this CPU.
    SwitchIn(u32),
    /// It lost its CPU, and is still runnable.
    Preempted,
    /// It went to sleep.
    Blocked,
    /// It was woken by a timer, a device, or a task that is not recorded.
    Woken,
    /// It woke that task, which may turn out not to have been asleep.
    Wake(TaskNumber),
    /// It exited with this code, which for a signal is 128 plus the signal's number.
    Exit(u8),
    /// It was moved out of the selected cgroups.
    MovedOut,
    /// Its events resume after a loss. What it did since its previous event is not known.
    Resync,
    /// This many of the kernel's records were lost here. The event's task is meaningless.
    Lost(u64),
    /// Recording was stopped. The event's task is meaningless.
    End,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// Nanoseconds since the start. It never decreases.
    pub time: u64,
    pub task: TaskNumber,
    /// The task's CPU time since its last event.
    pub burn: u64,
    pub kind: EventKind,
}

pub fn chunk_header(events: &[u8]) -> Vec<u8> {
    [events.len() as u32, crc32fast::hash(events)].map(u32::to_le_bytes).concat()
}

pub struct Writer<W> {
    out: W,
    chunk: Vec<u8>,
    time: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(mut out: W) -> io::Result<Self> {
        out.write_all(MAGIC).map(|()| Self { out, chunk: Vec::new(), time: 0 })
    }

    pub fn write(&mut self, event: &Event) -> io::Result<()> {
        // Two CPUs can read the clock in one order and reach the queue in the other.
        let delta = event.time.saturating_sub(self.time);
        self.time += delta;
        postcard::to_io(&(delta, event.task, event.burn, &event.kind), &mut self.chunk)
            .map_err(io::Error::other)?;
        if self.chunk.len() >= FLUSH_AT_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if !self.chunk.is_empty() {
            self.out.write_all(
                &[chunk_header(&self.chunk), std::mem::take(&mut self.chunk)].concat(),
            )?;
            // So that a later write that fails does not take this chunk back too.
            self.out.flush()?;
        }
        Ok(())
    }
}

pub fn not_a_recording(kind: FailureKind, subject: &str) -> Failure {
    Failure::of_kind(kind, format!("{subject} is not a recording"))
        .with_hint("`collector sched record -o FILE` makes one")
}

/// Why a recording cannot be read to its end.
#[derive(Clone, Copy)]
enum Defect {
    Truncated,
    Damaged,
}

/// It returns only events whose tasks have been added by an earlier event.
pub struct Reader<R> {
    input: R,
    chunk: Vec<u8>,
    position: usize,
    task_count: TaskNumber,
    /// The time of the last event that was read.
    pub time: u64,
    lost_records: u64,
    /// The number of places at which records were lost.
    gaps: u64,
    has_ended: bool,
    defect: Option<Defect>,
}

impl<R: Read> Reader<R> {
    pub fn new(mut input: R) -> Result<Self> {
        let mut magic = Vec::new();
        input.by_ref().take(MAGIC.len() as u64).read_to_end(&mut magic)?;
        if magic != MAGIC {
            if MAGIC.starts_with(&magic) {
                bail!(
                    Failure::new("it is empty, or ends before its first event")
                        .with_hint("record again")
                );
            }
            if magic.starts_with(MAGIC_STEM) {
                let what =
                    "a later version of collector wrote it, or its line endings were changed";
                bail!(Failure::new(what).with_hint("use that version, or copy the file as binary"));
            }
            bail!(not_a_recording(FailureKind::Other, "it"));
        }
        Ok(Self {
            input,
            chunk: Vec::new(),
            position: 0,
            task_count: 0,
            time: 0,
            lost_records: 0,
            gaps: 0,
            has_ended: false,
            defect: None,
        })
    }

    pub fn next(&mut self) -> Result<Option<Event>> {
        while self.position == self.chunk.len() && !self.has_ended && self.defect.is_none() {
            self.defect = self.next_chunk()?;
        }
        if self.has_ended || self.defect.is_some() {
            return Ok(None);
        }
        let event = self.decode();
        self.defect = event.is_none().then_some(Defect::Damaged);
        Ok(event)
    }

    fn next_chunk(&mut self) -> io::Result<Option<Defect>> {
        let mut take = |length: usize, bytes: &mut Vec<u8>| {
            bytes.clear();
            self.input.by_ref().take(length as u64).read_to_end(bytes).map(|read| read == length)
        };
        let mut header = Vec::new();
        self.position = 0;
        let (true, Some(length)) = (take(8, &mut header)?, header.first_chunk()) else {
            return Ok(Some(Defect::Truncated));
        };
        Ok(match u32::from_le_bytes(*length) as usize {
            MAX_CHUNK_BYTES.. => Some(Defect::Damaged),
            length if !take(length, &mut self.chunk)? => Some(Defect::Truncated),
            _ if chunk_header(&self.chunk) != header => Some(Defect::Damaged),
            _ => None,
        })
    }

    fn decode(&mut self) -> Option<Event> {
        let ((delta, task, burn, mut kind), rest) =
            postcard::take_from_bytes::<(u64, _, _, EventKind)>(&self.chunk[self.position..])
                .ok()?;
        self.time = self.time.checked_add(delta)?;
        self.position = self.chunk.len() - rest.len();
        if let EventKind::Added(identity) | EventKind::Changed(identity) = &mut kind {
            // The file may not be trustworthy, so its texts are escaped again.
            for text in [&mut identity.name, &mut identity.cgroup] {
                *text = escape_cell(&unescape(text.as_bytes()));
            }
        }
        match kind {
            EventKind::Added(_) if task == self.task_count => {
                self.task_count = self.task_count.checked_add(1)?
            }
            EventKind::Lost(count) => {
                self.lost_records = self.lost_records.saturating_add(count);
                self.gaps += 1;
            }
            EventKind::End => self.has_ended = true,
            EventKind::Added(_) => return None,
            EventKind::Fork(other) | EventKind::Wake(other)
                if other >= self.task_count || other == task =>
            {
                return None;
            }
            _ if task >= self.task_count => return None,
            _ => {}
        }
        Some(Event { time: self.time, task, burn, kind })
    }

    /// Call this after the last event has been read.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Some(defect) = self.defect {
            let state = match defect {
                Defect::Truncated => "cut short",
                Defect::Damaged => "damaged",
            };
            let seconds = self.time as f64 / 1e9;
            warnings.push(format!(
                "the recording is {state} after {seconds:.3} s, and is read only up to there"
            ));
        }
        if self.lost_records > 0 {
            warnings.push(format!(
                "{} events were lost, in {}, because recording was disabled or the kernel's queue overflowed; what the tasks did there is left out", self.lost_records, counted(self.gaps as usize, "place", "places")
            ));
        }
        warnings
    }
}
