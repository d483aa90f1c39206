//! Reads symbols on a separate thread while the profile runs, so that stopping is quick.

use std::{
    fs::File,
    path::PathBuf,
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread,
    time::{Duration, Instant},
};

use rustc_hash::FxHashMap;

use super::{elf, kernel, table::Symbols};
use crate::{
    error::{During as _, Result},
    profile::files::RootDirectory,
};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

pub enum Job {
    /// `path` and `root` are for finding its separate debug file.
    Elf {
        file: File,
        path: PathBuf,
        root: Option<RootDirectory>,
    },
    Kernel,
}

pub struct SymbolReader {
    jobs: Sender<(u32, Job)>,
    results: Receiver<(u32, Option<Symbols>)>,
    submitted: usize,
}

impl SymbolReader {
    pub fn start() -> Result<Self> {
        let (jobs, job_receiver) = mpsc::channel();
        let (result_sender, results) = mpsc::channel();
        let work = move || {
            for (module, job) in job_receiver {
                let symbols = match job {
                    Job::Elf { file, path, root } => elf::read(file, &path, root),
                    Job::Kernel => kernel::read(),
                };
                if result_sender.send((module, symbols)).is_err() {
                    break;
                }
            }
        };
        thread::Builder::new().name("symbols".into()).spawn(work).during("start a thread")?;
        Ok(Self { jobs, results, submitted: 0 })
    }

    pub fn submit(&mut self, module: u32, job: Job) {
        if self.jobs.send((module, job)).is_ok() {
            self.submitted += 1;
        }
    }

    /// Returns the symbols of each module that could be read. While it waits, it calls `progress`
    /// with the number of finished jobs and the number of all jobs.
    pub fn finish(self, mut progress: impl FnMut(usize, usize)) -> FxHashMap<u32, Symbols> {
        let mut all = FxHashMap::default();
        let mut done = 0;
        let mut next_progress = Instant::now() + PROGRESS_INTERVAL;
        while done < self.submitted {
            match self.results.recv_timeout(next_progress.saturating_duration_since(Instant::now()))
            {
                Ok((module, symbols)) => {
                    done += 1;
                    if let Some(symbols) = symbols {
                        all.insert(module, symbols);
                    }
                }
                Err(RecvTimeoutError::Timeout) => {
                    progress(done, self.submitted);
                    next_progress = Instant::now() + PROGRESS_INTERVAL;
                }
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        all
    }
}
