//! The file: [`MAGIC`], then chunks. A chunk is its length and its CRC-32, each four bytes with the
//! lowest first, and then [`Event`]s in postcard's encoding, each with its time as the difference
//! from the one before. A whole file ends with [`What::Ends`].

use std::io::{self, Read, Write};

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::text::{escape_cell, unescape};

pub const MAGIC: &[u8] = b"collector sched 1\n";
pub const MAGIC_STEM: &[u8] = b"collector sched ";
const FULL_CHUNK: usize = 32 << 10;
const MAX_CHUNK: usize = 1 << 20;

/// Tasks are numbered in the order of their appearance, since the kernel uses its own ids again.
pub type TaskNumber = u32;

/// The texts are safe to print.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub tid: u32,
    pub pid: u32,
    pub ppid: u32,
    pub name: String,
    pub cgroup: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum What {
    /// It is new to the recording, and takes the next number.
    Appears(Box<Identity>),
    /// Its name or its cgroup has changed.
    Becomes(Box<Identity>),
    /// It has been forked by a task that is not recorded.
    IsBorn,
    Forks(TaskNumber),
    /// On this CPU.
    Arrives(u32),
    /// It has lost its CPU, and is still runnable.
    Leaves,
    Blocks,
    /// By a timer, a device, or a task that is not recorded.
    IsWoken,
    /// The other may turn out not to have been asleep.
    Wakes(TaskNumber),
    /// With its exit code, or 128 and its signal.
    Exits(u8),
    /// It has been moved out of the chosen cgroups.
    Vanishes,
    /// What it has done since its last event is not known.
    Reappears,
    /// This many of the kernel's records were lost here. It concerns no task.
    Lost(u64),
    /// The recording has been stopped. It concerns no task.
    Ends,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// Nanoseconds since the start. It never falls.
    pub time: u64,
    pub task: TaskNumber,
    /// The task's CPU time since its last event.
    pub burn: u64,
    pub what: What,
}

pub fn chunk_head(events: &[u8]) -> Vec<u8> {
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
        let step = event.time.saturating_sub(self.time);
        self.time += step;
        postcard::to_io(&(step, event.task, event.burn, &event.what), &mut self.chunk)
            .map_err(io::Error::other)?;
        if self.chunk.len() >= FULL_CHUNK { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if !self.chunk.is_empty() {
            self.out
                .write_all(&[chunk_head(&self.chunk), std::mem::take(&mut self.chunk)].concat())?;
        }
        Ok(())
    }
}

/// Every task that an event names has appeared.
pub struct Reader<R> {
    input: R,
    chunk: Vec<u8>,
    at: usize,
    tasks: TaskNumber,
    /// The last event's.
    pub time: u64,
    /// The records that were lost, and in how many places.
    lost: (u64, u64),
    has_ended: bool,
    /// Why it stops before its end.
    flaw: Option<&'static str>,
}

impl<R: Read> Reader<R> {
    pub fn new(mut input: R) -> Result<Self> {
        let mut magic = Vec::new();
        input.by_ref().take(MAGIC.len() as u64).read_to_end(&mut magic)?;
        if magic != MAGIC {
            ensure!(
                !MAGIC.starts_with(&magic),
                "it is empty, or cut before its first event; record again"
            );
            ensure!(
                !magic.starts_with(MAGIC_STEM),
                "a later version has written it, or its line ends have been changed; use that version, or copy it as binary"
            );
            bail!("it is no recording; `collector sched record -o FILE` makes one");
        }
        Ok(Self {
            input,
            chunk: Vec::new(),
            at: 0,
            tasks: 0,
            time: 0,
            lost: (0, 0),
            has_ended: false,
            flaw: None,
        })
    }

    pub fn next(&mut self) -> Result<Option<Event>> {
        while self.at == self.chunk.len() && !self.has_ended && self.flaw.is_none() {
            self.flaw = self.next_chunk()?.err();
        }
        if self.has_ended || self.flaw.is_some() {
            return Ok(None);
        }
        let event = self.decode();
        self.flaw = event.is_none().then_some("damaged");
        Ok(event)
    }

    fn next_chunk(&mut self) -> io::Result<Result<(), &'static str>> {
        let mut take = |length: usize, bytes: &mut Vec<u8>| {
            bytes.clear();
            self.input.by_ref().take(length as u64).read_to_end(bytes).map(|read| read == length)
        };
        let mut head = Vec::new();
        self.at = 0;
        let (true, Some(length)) = (take(8, &mut head)?, head.first_chunk()) else {
            return Ok(Err("cut short"));
        };
        Ok(match u32::from_le_bytes(*length) as usize {
            MAX_CHUNK.. => Err("damaged"),
            length if !take(length, &mut self.chunk)? => Err("cut short"),
            _ if chunk_head(&self.chunk) != head => Err("damaged"),
            _ => Ok(()),
        })
    }

    fn decode(&mut self) -> Option<Event> {
        let ((step, task, burn, mut what), rest) =
            postcard::take_from_bytes::<(u64, _, _, What)>(&self.chunk[self.at..]).ok()?;
        (self.at, self.time) = (self.chunk.len() - rest.len(), self.time.checked_add(step)?);
        if let What::Appears(identity) | What::Becomes(identity) = &mut what {
            // A file may come from anyone.
            for text in [&mut identity.name, &mut identity.cgroup] {
                *text = escape_cell(&unescape(text.as_bytes()));
            }
        }
        match what {
            What::Appears(_) if task == self.tasks => self.tasks = self.tasks.checked_add(1)?,
            What::Lost(count) => self.lost = (self.lost.0.saturating_add(count), self.lost.1 + 1),
            What::Ends => self.has_ended = true,
            What::Appears(_) => return None,
            What::Forks(other) | What::Wakes(other) if other >= self.tasks || other == task => {
                return None;
            }
            _ if task >= self.tasks => return None,
            _ => {}
        }
        Some(Event { time: self.time, task, burn, what })
    }

    /// Once it has been read.
    pub fn warnings(&self) -> Vec<String> {
        let seconds = self.time as f64 / 1e9;
        let flaw = self.flaw.map(|flaw| {
            format!("the recording is {flaw} after {seconds:.3} s, and is read up to there")
        });
        let (count, places) = self.lost;
        let lost = (count > 0).then(|| {
            format!(
                "{count} events were lost, in {places} places; what the tasks did there is left out"
            )
        });
        flaw.into_iter().chain(lost).collect()
    }
}
