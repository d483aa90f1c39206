//! Reads symbols on separate threads while the profile runs, so that stopping is quick.

use std::{
    cell::RefCell,
    ops::ControlFlow,
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread,
    time::{Duration, Instant},
};

use rustc_hash::FxHashMap;

use super::{debuginfod::Debuginfod, elf, kernel, table::Symbols};
use crate::{
    error::{During as _, Failure, Result},
    profile::elf::{Binary, Segments},
};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

pub enum Job {
    Elf(Binary),
    Kernel,
}

/// Downloads have a thread of their own, so that a slow server holds up no other file.
struct Download {
    module: u32,
    build_id: Vec<u8>,
    segments: Segments,
}

/// What is being waited for.
#[derive(Clone, Copy)]
pub struct Progress {
    pub files: usize,
    pub downloads: usize,
}

enum Outcome {
    Read { module: u32, symbols: Option<Symbols>, is_downloading: bool },
    Downloaded { module: u32, symbols: Option<Symbols>, warnings: Vec<Failure> },
}

pub struct SymbolReader {
    jobs: Sender<(u32, Job)>,
    outcomes: Receiver<Outcome>,
    submitted: usize,
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    thread::Builder::new().name(name.into()).spawn(work).map(drop).during("start a thread")
}

fn read_all(
    jobs: Receiver<(u32, Job)>,
    downloads: Option<&Sender<Download>>,
    outcomes: &Sender<Outcome>,
) {
    for (module, job) in jobs {
        let (build_id, symbols) = match job {
            Job::Elf(binary) => (binary.build_id.clone(), elf::read(binary)),
            Job::Kernel => (Vec::new(), kernel::read()),
        };
        let incomplete = symbols.as_ref().filter(|symbols| symbols.debug_files.is_none());
        let segments = incomplete.filter(|_| !build_id.is_empty()).map(|one| one.segments.clone());
        let download = downloads.zip(segments);
        // This comes first, so that the download's outcome cannot overtake it.
        if outcomes
            .send(Outcome::Read { module, symbols, is_downloading: download.is_some() })
            .is_err()
        {
            return;
        }
        if let Some((downloads, segments)) = download {
            let _ = downloads.send(Download { module, build_id, segments });
        }
    }
}

fn download_all(downloads: Receiver<Download>, client: Debuginfod, outcomes: &Sender<Outcome>) {
    let client = RefCell::new(client);
    let fetch = |build_id: &[u8]| client.borrow_mut().debug_file(build_id);
    for Download { module, build_id, segments } in downloads {
        let symbols =
            fetch(&build_id).and_then(|file| elf::read_file(file, &segments, |id, _| fetch(id)));
        let warnings = std::mem::take(&mut client.borrow_mut().warnings);
        if outcomes.send(Outcome::Downloaded { module, symbols, warnings }).is_err() {
            return;
        }
    }
}

impl SymbolReader {
    pub fn start() -> Result<Self> {
        let (jobs, job_receiver) = mpsc::channel();
        let (outcome_sender, outcomes) = mpsc::channel();
        let mut downloads = None;
        if let Some(client) = Debuginfod::from_environment()? {
            let (sender, receiver) = mpsc::channel();
            let outcomes = outcome_sender.clone();
            spawn("debuginfod", move || download_all(receiver, client, &outcomes))?;
            downloads = Some(sender);
        }
        spawn("symbols", move || read_all(job_receiver, downloads.as_ref(), &outcome_sender))?;
        Ok(Self { jobs, outcomes, submitted: 0 })
    }

    pub fn submit(&mut self, module: u32, job: Job) {
        if self.jobs.send((module, job)).is_ok() {
            self.submitted += 1;
        }
    }

    /// Returns the symbols of each module that could be read, and warnings. While it waits, it
    /// calls `progress` every second, and stops waiting if that says so.
    pub fn finish(
        self,
        mut progress: impl FnMut(Progress) -> ControlFlow<()>,
    ) -> (FxHashMap<u32, Symbols>, Vec<Failure>) {
        let Self { jobs, outcomes, submitted } = self;
        // The threads end when their work is done, and that ends the loop.
        drop(jobs);
        let (mut all, mut all_warnings) = (FxHashMap::<u32, Symbols>::default(), Vec::new());
        let mut left = Progress { files: submitted, downloads: 0 };
        let mut next_progress = Instant::now() + PROGRESS_INTERVAL;
        loop {
            let (module, symbols) = match outcomes
                .recv_timeout(next_progress.saturating_duration_since(Instant::now()))
            {
                Ok(Outcome::Read { module, symbols, is_downloading }) => {
                    left.files -= 1;
                    left.downloads += usize::from(is_downloading);
                    (module, symbols)
                }
                Ok(Outcome::Downloaded { module, symbols, warnings }) => {
                    left.downloads -= 1;
                    all_warnings.extend(warnings);
                    (module, symbols)
                }
                Err(RecvTimeoutError::Timeout) if progress(left).is_continue() => {
                    next_progress = Instant::now() + PROGRESS_INTERVAL;
                    continue;
                }
                Err(_) => break,
            };
            let found = all.remove(&module).into_iter().chain(symbols);
            all.extend(found.reduce(Symbols::improved_by).map(|best| (module, best)));
        }
        if left.files + left.downloads > 0 {
            all_warnings.push(Failure::new(format!(
                "the symbols of {} files were not read, so some functions may have no name",
                left.files + left.downloads
            )));
        }
        (all, all_warnings)
    }
}
