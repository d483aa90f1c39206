//! What the kubelet and the runtimes know, by container id and pod uid.
//!
//! Each source is asked by a thread of its own, so one that is slow or down holds nothing up.

use std::{
    collections::HashMap,
    path::Path,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel},
    },
    thread,
    time::{Duration, Instant},
};

use super::{KUBELET_LOGS, Labels, Sources, kubelet::Kubelet};
use crate::{
    error::{During as _, Error, Result},
    text::escape_os,
    warning::Warning,
};

/// A name is known some time after its cgroup is made. So a source is asked this soon after that,
/// and then at twice the last pause, up to the longest.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(64);
/// The longest while a source is down, and after a cgroup has been made.
const LONGEST_EAGER_PAUSE: Duration = Duration::from_secs(4);
/// What a source no longer lists is kept for this many reports, which may still have its row.
const REPORTS_KEPT: u8 = 2;

pub type Listing = HashMap<String, Labels>;

pub trait Source: Send + 'static {
    /// `None` if nothing has changed. An error says what failed and what to do.
    fn list(&mut self) -> Result<Option<Listing>, String>;
}

#[derive(Default)]
struct Book {
    listed: Listing,
    gone: HashMap<String, (Labels, u8)>,
    has_news: bool,
    /// How the last question went.
    outcome: Option<Result<(), String>>,
    is_told: bool,
}

struct Shelf {
    source: Mutex<Box<dyn Source>>,
    book: Mutex<Book>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shelf {
    fn refresh(&self) {
        let mut source = lock(&self.source);
        let answer = source.list();
        let book = &mut *lock(&self.book);
        book.is_told = false;
        book.outcome = Some(answer.map(|listing| {
            let Some(listing) = listing.filter(|listing| *listing != book.listed) else { return };
            let before = std::mem::replace(&mut book.listed, listing);
            let gone = before.into_iter().filter(|(id, _)| !book.listed.contains_key(id));
            book.gone.extend(gone.map(|(id, labels)| (id, (labels, REPORTS_KEPT))));
            book.has_news = true;
        }));
    }

    fn keep_fresh(&self, rung: &Receiver<()>) {
        let mut pause = LONGEST_EAGER_PAUSE;
        loop {
            let began = Instant::now();
            self.refresh();
            let cost = began.elapsed();
            if lock(&self.book).outcome != Some(Ok(())) {
                pause = pause.min(LONGEST_EAGER_PAUSE);
            }
            pause = match rung.recv_timeout(pause) {
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => (2 * pause).min(LONGEST_PAUSE),
                Ok(()) => {
                    // However fast containers come, a source gets ten times its effort as a rest.
                    thread::sleep((10 * cost).clamp(SHORTEST_PAUSE, LONGEST_EAGER_PAUSE));
                    SHORTEST_PAUSE
                }
            };
        }
    }
}

/// Says that a container or a pod has been made. The threads end when the last one is dropped.
#[derive(Clone, Debug, Default)]
pub struct Doorbell(Vec<SyncSender<()>>);

impl Doorbell {
    pub fn ring(&self) {
        self.0.iter().for_each(|thread| _ = thread.try_send(()));
    }
}

pub struct Directory {
    /// The kubelet's folders come last, as the least informed.
    shelves: Vec<Arc<Shelf>>,
    pub doorbell: Doorbell,
}

impl Directory {
    /// Asks nobody before [`Self::start`].
    pub fn new(sources: &Sources) -> Result<Self> {
        if let Some(logs) = sources.kubelet_logs.as_ref().filter(|logs| !logs.is_dir()) {
            return Err(Error::Setting(format!(
                "{} is no folder; give --kubelet-logs the one that holds pods and containers",
                escape_os(logs)
            )));
        }
        let logs = sources.kubelet_logs.as_deref().unwrap_or(Path::new(KUBELET_LOGS));
        let mut all = runtimes(sources)?;
        all.push(Box::new(Kubelet::new(logs)));
        let shelf = |source| Arc::new(Shelf { source: Mutex::new(source), book: Mutex::default() });
        Ok(Self { shelves: all.into_iter().map(shelf).collect(), doorbell: Doorbell::default() })
    }

    pub fn start(&mut self) -> Result<()> {
        for shelf in &self.shelves {
            let (shelf, (bell, rung)) = (shelf.clone(), sync_channel(1));
            let thread = thread::Builder::new().name("names".into());
            thread.spawn(move || shelf.keep_fresh(&rung)).during("start looking names up")?;
            self.doorbell.0.push(bell);
        }
        Ok(())
    }

    /// Waits for every source's first answer. Returns whether each gave a listing.
    pub fn await_answers(&self, patience: Duration) -> bool {
        let began = Instant::now();
        let outcomes = || self.shelves.iter().map(|shelf| lock(&shelf.book).outcome.clone());
        while outcomes().any(|outcome| outcome.is_none()) && began.elapsed() < patience {
            thread::sleep(Duration::from_millis(1));
        }
        outcomes().all(|outcome| outcome == Some(Ok(())))
    }

    /// Called once for each report. Returns whether a name may have changed since the last.
    pub fn turn_page(&self) -> bool {
        // A look at two folders' times is cheap enough to make every report up to date.
        self.shelves.last().into_iter().for_each(|kubelet| kubelet.refresh());
        self.shelves.iter().fold(false, |has_news, shelf| {
            let mut book = lock(&shelf.book);
            book.gone.retain(|_, (_, left)| *left > 0);
            book.gone.values_mut().for_each(|(_, left)| *left -= 1);
            std::mem::take(&mut book.has_news) | has_news
        })
    }

    /// Adds what is known of the container and the pod that `labels` names. Returns whether that is
    /// all there is to know: every source is up, and each id is in one.
    pub fn complete(&self, labels: &mut Labels) -> bool {
        let mut is_whole = true;
        for key in ["container_id", "pod_uid"] {
            let Some(id) = labels.get(key).map(str::to_owned) else { continue };
            let mut is_found = false;
            for shelf in &self.shelves {
                let book = lock(&shelf.book);
                let known = book.listed.get(&id).or(book.gone.get(&id).map(|(known, _)| known));
                known.into_iter().for_each(|known| labels.fill_from(known));
                is_found |= known.is_some();
                is_whole &= book.outcome == Some(Ok(()));
            }
            is_whole &= is_found;
        }
        is_whole
    }

    pub fn take_warnings(&self) -> impl Iterator<Item = Warning> {
        self.shelves.iter().filter_map(|shelf| {
            let mut book = lock(&shelf.book);
            let reason = book.outcome.clone()?.err()?;
            (!std::mem::replace(&mut book.is_told, true)).then_some(Warning::NoNames { reason })
        })
    }
}

#[cfg(feature = "runtimes")]
use super::runtimes::all as runtimes;

#[cfg(not(feature = "runtimes"))]
fn runtimes(sources: &Sources) -> Result<Vec<Box<dyn Source>>> {
    if sources.cri.is_some() || sources.docker.is_some() {
        return Err(Error::Setting("this build lacks the Cargo feature `runtimes`".into()));
    }
    Ok(Vec::new())
}
