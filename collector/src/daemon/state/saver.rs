//! Saving each drain, on a thread of its own.
//!
//! The kernel's tables keep a drain until the next one, so the file may be one drain behind. If a
//! save fails or stalls, the daemon goes on counting and abandons the file: it records in the pins
//! that the file is out of date, until it is up to date again.

use std::{
    io,
    time::{Duration, Instant},
};

use tracing::info;

use super::{
    directory::StateDirectory,
    format::{Header, Record, encode_change, encode_file},
    identity::Identity,
};
use crate::{
    counter::Engine,
    daemon::{
        disk::{DiskThread, Waker},
        failures::Part,
    },
    error::{Failure, Result},
};

/// The file is rewritten when the appended changes are this many times the size of its first frame,
/// and at least `MIN_APPENDED` bytes. So rewriting adds at most a quarter to what is written.
const GROWTH: usize = 4;
const MIN_APPENDED: usize = 1 << 20;

enum Job {
    Replace(Vec<u8>),
    Append(Vec<u8>),
}

pub struct Saver {
    thread: DiskThread<Job, io::Result<()>>,
    identity: Identity,
    file_name: String,
    /// How many more bytes may be appended. `None` if the next save must be of everything.
    appendable_bytes: Option<usize>,
    is_abandoned: bool,
    /// The current job has taken too long, and is no longer waited for.
    is_stalled: bool,
}

impl Saver {
    /// A save that takes longer has stalled.
    pub const TIMEOUT: Duration = Duration::from_secs(1);

    pub fn start(mut directory: StateDirectory, identity: Identity, waker: Waker) -> Result<Self> {
        let file_name = directory.file_name();
        let work = move |job| match job {
            Job::Replace(bytes) => directory.replace(&bytes),
            Job::Append(bytes) => directory.append(&bytes),
        };
        let thread = DiskThread::spawn("state", waker, work)?;
        Ok(Self {
            thread,
            identity,
            file_name,
            appendable_bytes: None,
            is_abandoned: false,
            is_stalled: false,
        })
    }

    pub fn is_busy(&self) -> bool {
        self.thread.is_busy()
    }

    /// Whether a restart could still read the last drain from the kernel a second time.
    pub fn is_saving(&self) -> bool {
        self.is_busy() && !self.is_stalled
    }

    pub fn is_abandoned(&self) -> bool {
        self.is_abandoned
    }

    pub fn needs_everything(&self) -> bool {
        self.appendable_bytes.is_none_or(|appendable_bytes| appendable_bytes == 0)
    }

    pub fn can_append(&self) -> bool {
        !self.is_busy() && self.appendable_bytes.is_some()
    }

    pub fn deadline(&self) -> Option<Instant> {
        Some(self.thread.busy_since().filter(|_| !self.is_stalled)? + Self::TIMEOUT)
    }

    /// Called after each drain, before its totals can be exported.
    pub fn mark_exported(&self, engine: &Engine) {
        engine.set_save_marks(self.is_abandoned);
    }

    /// A drain has happened while the thread is stalled, so the next save must be of everything.
    pub fn skip_drain(&mut self) {
        self.appendable_bytes = None;
    }

    /// It must not be busy.
    pub fn save(&mut self, engine: &Engine, record: &Record, is_everything: bool) {
        let encoded = if is_everything {
            self.header(engine).and_then(|header| encode_file(&header, record))
        } else {
            encode_change(record)
        };
        match encoded {
            Err(error) => {
                self.appendable_bytes = None;
                self.abandon(engine, Failure::new(error));
            }
            Ok(bytes) if is_everything => {
                self.appendable_bytes = Some((GROWTH * bytes.len()).max(MIN_APPENDED));
                self.thread.submit(Job::Replace(bytes));
            }
            Ok(bytes) => {
                self.appendable_bytes = self
                    .appendable_bytes
                    .map(|appendable_bytes| appendable_bytes.saturating_sub(bytes.len()));
                self.thread.submit(Job::Append(bytes));
            }
        }
    }

    fn header(&self, engine: &Engine) -> postcard::Result<Header> {
        Ok(Header {
            identity: self.identity.clone(),
            event_names: engine.events().events().iter().map(|event| event.name.clone()).collect(),
            columns: engine.plan().columns.clone(),
            plan: postcard::to_stdvec(engine.plan())?,
        })
    }

    /// Takes the outcome of the current save, if that comes before the save is `max_age` old.
    pub fn collect(&mut self, engine: &Engine, max_age: Duration) {
        let outcome = self.thread.collect(max_age);
        self.is_stalled &= outcome.is_none();
        match outcome {
            // However late it is, the file is up to date unless a drain has been skipped meanwhile.
            Some(Ok(())) if self.is_abandoned && self.appendable_bytes.is_some() => {
                self.is_abandoned = false;
                engine.set_save_marks(false);
                info!(state = self.file_name, "the state is being saved again");
            }
            Some(Ok(())) => {}
            Some(Err(error)) => {
                self.appendable_bytes = None;
                self.abandon(engine, Failure::new("the write failed").with_cause(error))
            }
            None if self.deadline().is_some_and(|deadline| Instant::now() >= deadline) => {
                self.is_stalled = true;
                let why = Failure::new(format!("its disk has not answered in {:?}", Self::TIMEOUT));
                self.abandon(engine, why.with_hint("check that disk"));
            }
            None => {}
        }
    }

    fn abandon(&mut self, engine: &Engine, why: Failure) {
        self.is_abandoned = true;
        engine.set_save_marks(true);
        let name = &self.file_name;
        Part::State.failed(
            why.within(format_args!("cannot save {name}, so a restart would begin from zero")),
        );
    }
}
