//! Reading symbols on a thread of its own while the profile runs, so that little is left for the
//! stop.

use std::{
    fs::File,
    path::PathBuf,
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread,
    time::{Duration, Instant},
};

use rustc_hash::FxHashMap;

use super::{Symbols, elf, kernel};
use crate::{
    error::{During as _, Result},
    profile::files::Root,
};

const BETWEEN_PROGRESS: Duration = Duration::from_secs(1);

pub enum Job {
    /// `path` and `root` are for finding its separate debug file.
    Elf {
        file: File,
        path: PathBuf,
        root: Option<Root>,
    },
    Kernel,
}

pub struct Reader {
    jobs: Sender<(u32, Job)>,
    answers: Receiver<(u32, Option<Symbols>)>,
    asked: usize,
}

impl Reader {
    pub fn start() -> Result<Self> {
        let ((jobs, to_do), (done, answers)) = (mpsc::channel(), mpsc::channel());
        let work = move || {
            to_do.into_iter().try_for_each(|(module, job)| {
                let symbols = match job {
                    Job::Elf { file, path, root } => elf::read(file, &path, root),
                    Job::Kernel => kernel::read(),
                };
                done.send((module, symbols)).ok()
            })
        };
        thread::Builder::new().name("symbols".into()).spawn(work).during("start a thread")?;
        Ok(Self { jobs, answers, asked: 0 })
    }

    pub fn ask(&mut self, module: u32, job: Job) {
        self.asked += usize::from(self.jobs.send((module, job)).is_ok());
    }

    /// By module, those that could be read. `progress` hears how many of how many are done.
    pub fn finish(self, mut progress: impl FnMut(usize, usize)) -> FxHashMap<u32, Symbols> {
        let (mut all, mut done) = (FxHashMap::default(), 0);
        let mut next_word = Instant::now() + BETWEEN_PROGRESS;
        while done < self.asked {
            match self.answers.recv_timeout(next_word.saturating_duration_since(Instant::now())) {
                Ok((module, symbols)) => {
                    done += 1;
                    all.extend(symbols.map(|symbols| (module, symbols)));
                }
                Err(RecvTimeoutError::Timeout) => {
                    progress(done, self.asked);
                    next_word = Instant::now() + BETWEEN_PROGRESS;
                }
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        all
    }
}
