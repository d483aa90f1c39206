//! How the other threads talk to the engine thread. No call here blocks.

use std::{
    io,
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender},
    },
    time::{Duration, Instant},
};

use tokio::{sync::oneshot, time::timeout};

use super::{
    disk::Waker,
    lifetimes::LifetimesFile,
    scrapers::Scraper,
    snapshot::{Snapshot, Style},
    totals::Limits,
};
use crate::{
    error::{Failure, Result},
    labels::LabelCache,
};

/// An engine thread that takes longer than this is stuck.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

pub type Reply<T> = oneshot::Sender<T>;

/// The error is why the last drain failed.
pub type SnapshotResult = Result<Arc<Snapshot>, Arc<Failure>>;

/// The engine thread's part of the settings, with every file open. Applying it cannot fail.
pub struct ExportSettings {
    pub interval: Duration,
    pub label_cache: LabelCache,
    pub limits: Limits,
    pub style: Style,
    pub lifetimes: Option<LifetimesFile>,
}

pub enum Request {
    /// A snapshot from a drain that began at or after this moment.
    Snapshot(Instant, Scraper, Reply<SnapshotResult>),
    /// Whether the last drain succeeded.
    Health(Reply<bool>),
    /// The new settings, or `None` if the reload has failed.
    Reload(Option<Box<ExportSettings>>, Reply<()>),
    /// Closes the counters, until each `Pause` has been matched by a `Resume`.
    Pause(Reply<Result<()>>),
    Resume,
    IsPaused(Reply<bool>),
    Stop(Reply<Stopped>),
}

pub struct Stopped {
    pub last_snapshot: Option<Arc<Snapshot>>,
    /// An error if anything was lost.
    pub outcome: Result<()>,
}

#[derive(Clone)]
pub struct EngineHandle {
    requests: Sender<Request>,
    pub waker: Waker,
}

impl EngineHandle {
    pub fn new() -> io::Result<(Self, Receiver<Request>)> {
        let (requests, inbox) = mpsc::channel();
        Ok((Self { requests, waker: Waker::new()? }, inbox))
    }

    pub fn send(&self, request: Request) {
        let _ = self.requests.send(request);
        self.waker.wake();
    }

    pub async fn ask<T>(&self, request: impl FnOnce(Reply<T>) -> Request) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.send(request(reply));
        match timeout(ANSWER_TIMEOUT, answer).await {
            Ok(Ok(answer)) => Ok(answer),
            _ => {
                Err(Failure::new("the counting thread does not answer")
                    .with_hint("restart the daemon"))
            }
        }
    }

    /// The totals as they are now.
    pub async fn snapshot(&self, scraper: Scraper) -> SnapshotResult {
        self.ask(|reply| Request::Snapshot(Instant::now(), scraper, reply)).await?
    }

    pub async fn is_healthy(&self) -> bool {
        self.ask(Request::Health).await.unwrap_or(false)
    }
}

/// Runs something that may block on a thread of its own.
pub async fn on_own_thread<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let (reply, answer) = oneshot::channel();
    let spawned =
        std::thread::Builder::new().name(name.into()).spawn(|| reply.send(work()).is_ok());
    spawned.map_err(|error| Failure::system(format_args!("start the {name} thread"), error))?;
    answer.await.map_err(|_| Failure::new(format_args!("the {name} thread has crashed")))
}
