//! `--store`: the drains of each interval are merged, and handed to a thread that stores them.
//!
//! While that thread is busy they go on being merged, so a slow disk makes stored intervals longer,
//! and costs neither counts nor waiting.

use std::{
    path::PathBuf,
    sync::mpsc::{self, Receiver, SyncSender, TrySendError},
    thread,
    time::Duration,
};

use anyhow::Result;

use super::log::{self, Part};
use crate::{
    Report,
    commands::values,
    stored::store::{Limits, Store},
};

/// How long a stop waits for the disk.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
#[command(next_help_heading = "History")]
#[group(id = "History")]
pub struct Args {
    /// Keep the exported cgroups' counts of each interval in DIR, for `top` and `report`
    #[arg(long, value_name = "DIR")]
    pub store: Option<PathBuf>,
    /// Remove the oldest files when they take more than this, such as 500MB or 2GiB
    #[arg(long, value_name = "SIZE", value_parser = size, default_value = "1GiB")]
    store_size: u64,
    /// Remove files that are older than this
    #[arg(long, value_name = "TIME", value_parser = values::time, default_value = "7d")]
    store_age: Duration,
}

fn size(text: &str) -> Result<u64, String> {
    values::size(text, 64_000..=u64::MAX, "of 64kB or more")
}

#[derive(Default)]
pub struct History {
    /// Until the thread has it.
    store: Option<Store>,
    /// The way to the thread, and a channel that closes when it ends.
    writer: Option<(SyncSender<Report>, Receiver<()>)>,
    pending: Option<Report>,
}

impl History {
    /// Without `--store`, it does nothing.
    pub fn open(args: &Args) -> Result<Self> {
        let limits = Limits { bytes: args.store_size, age: args.store_age };
        let store = args.store.as_deref().map(|folder| Store::open(folder, limits)).transpose()?;
        Ok(Self { store, ..Self::default() })
    }

    pub fn start(&mut self) -> Result<()> {
        let Some(mut store) = self.store.take() else { return Ok(()) };
        let ((sender, reports), (alive, ended)) =
            (mpsc::sync_channel::<Report>(1), mpsc::channel());
        let tell = |failures: Vec<_>| {
            failures.into_iter().for_each(|error: anyhow::Error| log::failed(Part::Store, error))
        };
        thread::Builder::new().name("store".into()).spawn(move || {
            tell(store.pack());
            reports.iter().for_each(|report| tell(store.add(&report)));
            tell(store.pack());
            drop(alive);
        })?;
        self.writer = Some((sender, ended));
        Ok(())
    }

    pub fn add(&mut self, mut drain: Report) {
        if self.store.is_some() || self.writer.is_some() {
            drain.sift();
            self.pending = Some(match self.pending.take() {
                Some(pending) => pending.followed_by(&drain),
                None => drain,
            });
        }
    }

    /// Ends the interval, unless the disk is still busy with earlier ones.
    pub fn cut(&mut self) {
        let Some(((sender, _), report)) = self.writer.as_ref().zip(self.pending.take()) else {
            return;
        };
        match sender.try_send(report) {
            Ok(()) => {}
            Err(TrySendError::Full(report)) => {
                log::warn(
                    "the disk of --store is not keeping up, so some stored intervals are longer than asked; no count is lost",
                );
                self.pending = Some(report);
            }
            Err(TrySendError::Disconnected(_)) => {
                log::failed(Part::Store, "storing has ended; restart the daemon")
            }
        }
    }

    /// Stores the last, partial interval.
    pub fn finish(&mut self) {
        let (Some((sender, ended)), last) = (self.writer.take(), self.pending.take()) else {
            return;
        };
        // On a thread, as the send can wait for the disk.
        let sending =
            thread::Builder::new().spawn(move || last.map(|report| sender.send(report).is_ok()));
        if sending.is_err() || ended.recv_timeout(PATIENCE) == Err(mpsc::RecvTimeoutError::Timeout)
        {
            log::failed(
                Part::Store,
                "the last intervals were not stored in time; the next start keeps what was",
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{cgroups::Selection, ledger::fixture::Fixture};

    #[test]
    fn a_size_has_a_unit() {
        assert_eq!(
            ["1GiB", "500 MB", "1.5k0", "64k", "1000000", "1kB"].map(|text| size(text).ok()),
            [Some(1 << 30), Some(500_000_000), None, Some(65536), None, None]
        );
    }

    #[test]
    fn a_disk_that_takes_nothing_makes_one_long_interval_and_loses_no_count() {
        let (sender, disk) = mpsc::sync_channel(1);
        let mut history =
            History { writer: Some((sender, mpsc::channel().1)), ..History::default() };
        let mut books = Fixture::new(Selection::default());
        let id = books.make(Fixture::TOP, "a");
        let mut interval = |cycles| {
            books.run(id, cycles);
            history.add(books.report(false));
            history.cut();
        };
        let taken = || {
            let report = disk.try_recv().unwrap();
            (report.duration().as_secs(), report.rows().nth(1).unwrap().counts()[0].value)
        };
        [1, 10, 100].into_iter().for_each(&mut interval);
        assert_eq!(taken(), (2, Some(1)));
        interval(1000);
        assert_eq!(taken(), (6, Some(1110)));
    }
}
