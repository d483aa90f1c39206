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

use super::{
    Labels, Sources,
    kubelet::Kubelet,
    source::{Listing, Source},
};
use crate::{
    error::{During as _, Failure, Result},
    text::escape_os,
    warning::Warning,
};

const KUBELET_LOGS: &str = "/var/log";
/// A name is known some time after its cgroup is made. So a source is asked this soon after that,
/// and then at twice the last pause, up to the longest.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(64);
/// The longest while a source is down, and after a cgroup has been made.
const LONGEST_EAGER_PAUSE: Duration = Duration::from_secs(4);
/// What a source no longer lists is kept for this many reports, which may still have its row.
const REPORTS_KEPT: u8 = 2;

#[derive(Default)]
struct Cache {
    listed: Listing,
    gone: HashMap<String, (Labels, u8)>,
    has_changed: bool,
    /// How the last query went.
    outcome: Option<Result<(), String>>,
    was_reported: bool,
}

struct CachedSource {
    source: Mutex<Box<dyn Source>>,
    cache: Mutex<Cache>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl CachedSource {
    fn refresh(&self) {
        let mut source = lock(&self.source);
        let answer = source.list().map_err(|failure| failure.to_string());
        let cache = &mut *lock(&self.cache);
        cache.was_reported = false;
        cache.outcome = Some(answer.map(|listing| {
            let Some(listing) = listing.filter(|listing| *listing != cache.listed) else { return };
            let before = std::mem::replace(&mut cache.listed, listing);
            let gone = before.into_iter().filter(|(id, _)| !cache.listed.contains_key(id));
            cache.gone.extend(gone.map(|(id, labels)| (id, (labels, REPORTS_KEPT))));
            cache.has_changed = true;
        }));
    }

    fn keep_fresh(&self, triggered: &Receiver<()>) {
        let mut pause = LONGEST_EAGER_PAUSE;
        loop {
            let began = Instant::now();
            self.refresh();
            let cost = began.elapsed();
            if lock(&self.cache).outcome != Some(Ok(())) {
                pause = pause.min(LONGEST_EAGER_PAUSE);
            }
            pause = match triggered.recv_timeout(pause) {
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => (2 * pause).min(LONGEST_PAUSE),
                Ok(()) => {
                    // However fast containers come, a source rests for ten times as long as it
                    // worked.
                    thread::sleep((10 * cost).clamp(SHORTEST_PAUSE, LONGEST_EAGER_PAUSE));
                    SHORTEST_PAUSE
                }
            };
        }
    }
}

/// Makes the sources refresh soon, because a container or a pod has been created. The threads end
/// when the last one is dropped.
#[derive(Clone, Debug, Default)]
pub struct RefreshTrigger(Vec<SyncSender<()>>);

impl RefreshTrigger {
    pub fn fire(&self) {
        for thread in &self.0 {
            let _ = thread.try_send(());
        }
    }
}

pub struct Lookup {
    /// The kubelet's directories come last, since they know the least.
    sources: Vec<Arc<CachedSource>>,
    pub trigger: RefreshTrigger,
}

impl Lookup {
    /// No source is queried before [`Self::start`].
    pub fn new(sources: &Sources) -> Result<Self> {
        if let Some(logs) = sources.kubelet_logs.as_ref().filter(|logs| !logs.is_dir()) {
            return Err(Failure::usage(format!("{} is not a directory", escape_os(logs)))
                .with_hint("give --kubelet-logs the one that holds pods and containers"));
        }
        let logs = sources.kubelet_logs.as_deref().unwrap_or(Path::new(KUBELET_LOGS));
        let mut all = runtimes(sources)?;
        all.push(Box::new(Kubelet::new(logs)));
        let source =
            |source| Arc::new(CachedSource { source: Mutex::new(source), cache: Mutex::default() });
        Ok(Self {
            sources: all.into_iter().map(source).collect(),
            trigger: RefreshTrigger::default(),
        })
    }

    pub fn start(&mut self) -> Result<()> {
        for source in &self.sources {
            let (source, (sender, triggered)) = (source.clone(), sync_channel(1));
            let thread = thread::Builder::new().name("names".into());
            thread.spawn(move || source.keep_fresh(&triggered)).during("start looking names up")?;
            self.trigger.0.push(sender);
        }
        Ok(())
    }

    /// Waits for every source's first answer. Returns whether each gave a listing.
    pub fn wait_for_sources(&self, timeout: Duration) -> bool {
        let began = Instant::now();
        let outcomes = || self.sources.iter().map(|source| lock(&source.cache).outcome.clone());
        while outcomes().any(|outcome| outcome.is_none()) && began.elapsed() < timeout {
            thread::sleep(Duration::from_millis(1));
        }
        outcomes().all(|outcome| outcome == Some(Ok(())))
    }

    /// Called once for each report. Returns whether a name may have changed since the last.
    pub fn advance(&self) -> bool {
        // A look at two directories' times is cheap enough to make every report up to date.
        self.sources.last().into_iter().for_each(|kubelet| kubelet.refresh());
        self.sources.iter().fold(false, |has_changed, source| {
            let mut cache = lock(&source.cache);
            cache.gone.retain(|_, (_, left)| *left > 0);
            cache.gone.values_mut().for_each(|(_, left)| *left -= 1);
            std::mem::take(&mut cache.has_changed) | has_changed
        })
    }

    /// Adds what is known of the container and the pod that `labels` names. Returns whether that is
    /// all there is to know: every source is up, and each id is in one.
    pub fn complete(&self, labels: &mut Labels) -> bool {
        let mut is_complete = true;
        for key in ["container_id", "pod_uid"] {
            let Some(id) = labels.get(key).map(str::to_owned) else { continue };
            let mut is_found = false;
            for source in &self.sources {
                let cache = lock(&source.cache);
                let known = cache.listed.get(&id).or(cache.gone.get(&id).map(|(known, _)| known));
                known.into_iter().for_each(|known| labels.fill_from(known));
                is_found |= known.is_some();
                is_complete &= cache.outcome == Some(Ok(()));
            }
            is_complete &= is_found;
        }
        is_complete
    }

    pub fn take_warnings(&self) -> impl Iterator<Item = Warning> {
        self.sources.iter().filter_map(|source| {
            let mut cache = lock(&source.cache);
            let reason = cache.outcome.clone()?.err()?;
            (!std::mem::replace(&mut cache.was_reported, true))
                .then_some(Warning::NoNames { reason })
        })
    }
}

#[cfg(feature = "runtimes")]
use super::runtimes::all as runtimes;

#[cfg(not(feature = "runtimes"))]
fn runtimes(sources: &Sources) -> Result<Vec<Box<dyn Source>>> {
    if sources.cri.is_some() || sources.docker.is_some() {
        return Err(Failure::usage("this build lacks the Cargo feature `runtimes`"));
    }
    Ok(Vec::new())
}
