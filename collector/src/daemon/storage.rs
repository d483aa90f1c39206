//! The daemon's three kinds of file, and the order in which they are written.
//!
//! A drain is saved to `--state` before its lifetimes and its stored interval are written. A daemon
//! that is killed before the save reads that drain from the kernel again, so neither may be on disk
//! yet. One that is killed after the save finds out from those files what is still to be written.

use std::{
    os::fd::AsFd as _,
    time::{Duration, Instant},
};

use rustix::event::{PollFd, PollFlags, poll};

use super::{
    disk::Waker,
    history::History,
    lifetimes::{Lifetimes, LifetimesFile},
    state::{Record, Saver},
    totals::Totals,
};
use crate::{
    counter::{AfterDrain, Engine},
    error::Result,
    model::Report,
};

/// How long a scrape gives each write. On a healthy disk, the files are then as recent as the
/// answer.
const WRITE_GRACE: Duration = Duration::from_millis(20);
/// How long a stop waits for the disks, in all.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Storage {
    pub saver: Option<Saver>,
    pub lifetimes: Lifetimes,
    pub history: Option<History>,
}

impl Storage {
    pub fn add_lifetimes(&mut self, reports: &[Report]) {
        self.lifetimes.add(reports);
    }

    /// The old file first gets the rows that were formatted for it, if its disk takes them.
    pub fn set_lifetimes_file(&mut self, engine: &Engine, file: Option<LifetimesFile>) {
        self.wait_for_save(engine);
        self.lifetimes.set_file(file);
    }

    pub fn lost_lifetime_rows(&self) -> u64 {
        self.lifetimes.lost_rows()
    }

    pub fn add_to_history(&mut self, report: Report, ends_interval: bool, after: AfterDrain) {
        if let Some(history) = &mut self.history {
            history.add(report, ends_interval, after != AfterDrain::Continue);
        }
    }

    /// Returns when the last drain has been saved, or has been given up on.
    pub fn wait_for_save(&mut self, engine: &Engine) {
        if let Some(saver) = &mut self.saver {
            saver.collect(engine, Saver::TIMEOUT);
        }
        self.write_what_is_saved(Duration::ZERO);
    }

    /// When [`Self::advance`] must be called even if nothing wakes the thread.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.saver.as_ref()?.deadline()
    }

    pub fn save_drain(&mut self, engine: &mut Engine, totals: &mut Totals) {
        if let Some(saver) = &mut self.saver {
            saver.mark_exported(engine);
            if !saver.is_busy() {
                let everything = saver.needs_everything();
                let record = Record {
                    counts: Some((engine.checkpoint(everything), totals.take_changes(everything))),
                    lifetimes: self.lifetimes.take_changes(everything),
                    history: self
                        .history
                        .as_mut()
                        .map(|history| history.take_changes(everything))
                        .unwrap_or_default(),
                };
                saver.save(engine, &record, everything);
            } else {
                saver.skip_drain();
                // The next save is of everything, so these must not pile up.
                engine.checkpoint(false);
                totals.take_changes(false);
                self.history.iter_mut().for_each(History::forget_changes);
            }
        }
        self.advance(engine, WRITE_GRACE);
    }

    /// Collects the writes that have finished, or do so within `grace`, and starts the next ones.
    pub fn advance(&mut self, engine: &Engine, grace: Duration) {
        if let Some(saver) = &mut self.saver {
            saver.collect(engine, grace);
        }
        self.write_what_is_saved(grace);
        // At once, because after a rotation the file would no longer show what has been written.
        if self.lifetimes.has_unsaved_changes() {
            self.save_what_is_written(engine);
        }
    }

    fn save_what_is_written(&mut self, engine: &Engine) {
        if let Some(saver) = self.saver.as_mut().filter(|saver| saver.can_append()) {
            let lifetimes = self.lifetimes.take_changes(false);
            let history = self.history.as_mut().map(|history| history.take_changes(false));
            saver.save(
                engine,
                &Record { counts: None, lifetimes, history: history.unwrap_or_default() },
                false,
            );
        }
    }

    fn write_what_is_saved(&mut self, grace: Duration) {
        let may_write = !self.saver.as_ref().is_some_and(Saver::is_saving);
        self.lifetimes.advance(may_write, grace);
        if let Some(history) = &mut self.history {
            history.advance(may_write);
        }
    }

    fn is_busy(&self) -> bool {
        self.saver.as_ref().is_some_and(Saver::is_busy)
            || self.lifetimes.is_busy()
            || self.history.as_ref().is_some_and(History::is_busy)
    }

    /// After the last drain: waits for the writes. It fails if lifetimes have been lost.
    pub fn finish(mut self, engine: &mut Engine, totals: &mut Totals, waker: &Waker) -> Result<()> {
        let deadline = Instant::now() + STOP_TIMEOUT;
        if let Some(history) = &mut self.history {
            history.close();
        }
        self.wait_until_idle(engine, waker, deadline);
        if self.saver.as_ref().is_some_and(Saver::is_abandoned) {
            // The disk may have recovered.
            self.save_drain(engine, totals);
        } else if self.history.is_some() {
            // So that the next daemon stores nothing twice, even if the store has been moved away.
            self.save_what_is_written(engine);
        }
        self.wait_until_idle(engine, waker, deadline);
        let is_saved = self.saver.as_ref().is_some_and(|saver| !saver.is_abandoned());
        if let Some(history) = self.history {
            history.finish(is_saved);
        }
        self.lifetimes.finish(is_saved)
    }

    fn wait_until_idle(&mut self, engine: &Engine, waker: &Waker, deadline: Instant) {
        loop {
            waker.reset();
            self.advance(engine, Duration::ZERO);
            if !self.is_busy() || Instant::now() >= deadline {
                return;
            }
            let until = self.next_deadline().map_or(deadline, |own| own.min(deadline));
            let timeout = until.saturating_duration_since(Instant::now()).try_into().ok();
            let _ = poll(
                &mut [PollFd::from_borrowed_fd(waker.as_fd(), PollFlags::IN)],
                timeout.as_ref(),
            );
        }
    }
}
