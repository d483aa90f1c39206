//! The rows that wait for the disk. Each is either written or counted as lost.

use std::{sync::Arc, time::Duration};

use tracing::warn;

use super::{
    file::{Appended, LifetimesFile},
    pending::{PendingChanges, PendingRows, count_rows},
};
use crate::{
    daemon::{
        disk::{DiskThread, Waker},
        failures::Part,
    },
    error::{Failure, Result},
    model::Report,
    output::Writer,
};

const MAX_PENDING_MIB: usize = 16;
/// A write that takes longer than this is reported.
const SLOW_WRITE: Duration = Duration::from_secs(5);
/// How old a write may get while a reload waits for it.
const RELOAD_TIMEOUT: Duration = Duration::from_secs(1);

type Job = (Arc<LifetimesFile>, Vec<u8>);

fn spawn_writer(waker: &Waker) -> Result<DiskThread<Job, Appended>> {
    DiskThread::spawn("lifetimes", waker.clone(), |(file, rows): Job| file.append(&rows))
}

pub struct Lifetimes {
    file: Option<Arc<LifetimesFile>>,
    waker: Waker,
    /// The current write is to a file that is no longer in use, so its outcome does not count.
    ignores_outcome: bool,
    thread: DiskThread<Job, Appended>,
    pending: PendingRows,
    /// How many bytes have been added since the last save.
    unsaved_bytes: usize,
    has_unsaved_changes: bool,
    /// The last write failed, and is tried again after the next drain.
    has_failed: bool,
    lost_rows: u64,
}

impl Lifetimes {
    /// `pending` is what an earlier daemon has left.
    pub fn start(
        mut file: Option<LifetimesFile>,
        mut pending: PendingRows,
        waker: Waker,
    ) -> Result<Self> {
        if let Some(file) = &mut file {
            file.skip_written(&mut pending)?;
        }
        let mut lifetimes = Self {
            file: None,
            thread: spawn_writer(&waker)?,
            waker,
            ignores_outcome: false,
            pending,
            unsaved_bytes: 0,
            has_unsaved_changes: false,
            has_failed: false,
            lost_rows: 0,
        };
        lifetimes.switch_to(file);
        Ok(lifetimes)
    }

    pub fn lost_rows(&self) -> u64 {
        self.lost_rows
    }

    pub fn is_busy(&self) -> bool {
        self.thread.is_busy()
    }

    fn lose(&mut self, rows: u64, why: Failure) {
        if rows > 0 {
            self.lost_rows += rows;
            Part::Lifetimes.failed(why.within(format_args!("{rows} rows of --lifetimes are lost")));
        }
    }

    /// Pending rows move to the new file, if it has the same format.
    pub fn set_file(&mut self, file: Option<LifetimesFile>) {
        self.collect(RELOAD_TIMEOUT);
        let identity =
            |file: &LifetimesFile| (file.device, file.opened_at.inode, file.header.clone());
        if file.as_ref().map(identity) == self.file.as_deref().map(identity) {
            return;
        }
        if let Some(old) = self.file.as_ref().filter(|_| self.thread.is_busy()) {
            warn!(
                "a write to {} has stalled; if it ever finishes, the old file also gets some rows that went to the new one or were counted as lost",
                old.name
            );
            match spawn_writer(&self.waker) {
                Ok(thread) => {
                    self.thread = thread;
                    self.ignores_outcome = false;
                }
                Err(failure) => {
                    self.ignores_outcome = true;
                    Part::Lifetimes.failed(failure.within("the new file waits for that write"));
                }
            }
        }
        self.switch_to(file);
    }

    fn switch_to(&mut self, file: Option<LifetimesFile>) {
        let header = file.as_ref().map(|file| file.header.clone());
        if header.is_none() || header != self.pending.header {
            let rows = count_rows(&std::mem::take(&mut self.pending.bytes));
            self.lose(rows, Failure::new("they had not been written when the file's format was changed, or --lifetimes was removed"));
        }
        self.pending.header = header;
        self.pending.position = file.as_ref().map(|file| file.opened_at).unwrap_or_default();
        self.file = file.map(Arc::new);
        self.has_failed = false;
        self.has_unsaved_changes = true;
    }

    /// Called at every drain.
    pub fn add(&mut self, reports: &[Report]) {
        self.has_failed = false;
        let Some(file) = self.file.clone() else { return };
        if self.thread.busy_since().is_some_and(|since| since.elapsed() > SLOW_WRITE) {
            let failure = Failure::new(format!(
                "a write to {} has not finished in {SLOW_WRITE:?}",
                file.name
            ));
            Part::Lifetimes
                .failed(failure.with_hint("check its disk; rows wait in memory meanwhile"));
        }
        let mut rows = Vec::new();
        let mut writer = Writer::continuing(&mut rows, file.format);
        for report in reports {
            // Writing to a `Vec` cannot fail.
            let _ = writer.write(report);
        }
        drop(writer);
        if self.pending.bytes.len() > MAX_PENDING_MIB << 20 {
            let why = Failure::new(format!(
                "{MAX_PENDING_MIB} MiB are already waiting for {}",
                file.name
            ));
            return self
                .lose(count_rows(&rows), why.with_hint("free some disk space, or check the disk"));
        }
        self.unsaved_bytes += rows.len();
        self.pending.bytes.extend(rows);
    }

    /// Collects a write that has finished, and if `may_write` starts the next and gives it `grace`.
    pub fn advance(&mut self, may_write: bool, grace: Duration) {
        self.collect(Duration::ZERO);
        let has_work = !self.pending.bytes.is_empty() && !self.has_failed && !self.thread.is_busy();
        if let Some(file) = self.file.clone().filter(|_| may_write && has_work) {
            self.thread.submit((file, self.pending.bytes.clone()));
            self.collect(grace);
        }
    }

    fn collect(&mut self, grace: Duration) {
        let Some(Appended { written, end, outcome }) = self.thread.collect(grace) else { return };
        if std::mem::take(&mut self.ignores_outcome) {
            return;
        }
        self.pending.bytes.drain(..written);
        self.pending.bytes.shrink_to_fit();
        self.pending.position = end.unwrap_or(self.pending.position);
        self.has_unsaved_changes |= written > 0;
        if let (Err(error), Some(file)) = (outcome, &self.file) {
            self.has_failed = true;
            let failure = Failure::system(format_args!("write to {}", file.name), error);
            Part::Lifetimes
                .failed(failure.within("the rows are kept, and tried again at each drain"));
        }
    }

    pub fn has_unsaved_changes(&self) -> bool {
        self.has_unsaved_changes
    }

    pub fn take_changes(&mut self, everything: bool) -> PendingChanges {
        self.has_unsaved_changes = false;
        let unsaved_bytes = std::mem::take(&mut self.unsaved_bytes);
        self.pending.changes(if everything { usize::MAX } else { unsaved_bytes })
    }

    /// Fails if any row has been lost. With `is_saved`, the next daemon writes the pending ones.
    pub fn finish(mut self, is_saved: bool) -> Result<()> {
        let rows = count_rows(&self.pending.bytes);
        if !is_saved {
            let why = Failure::new("the daemon has stopped before they could be written");
            self.lose(
                rows,
                why.with_hint("with --state on another disk, the next daemon would write them"),
            );
        } else if rows > 0 {
            warn!(
                "{rows} rows of --lifetimes are not written yet; the next daemon with this --state writes them"
            );
        }
        match self.lost_rows {
            0 => Ok(()),
            rows => Err(Failure::new(format!("{rows} rows of --lifetimes were lost"))
                .with_hint("the log says why")),
        }
    }
}
