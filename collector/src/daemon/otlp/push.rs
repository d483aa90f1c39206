//! The thread that sends the snapshots, and its retries.

use std::{
    collections::VecDeque,
    io::Write as _,
    sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc},
    thread,
    time::{Duration, SystemTime},
};

use flate2::{Compression, write::GzEncoder};
use prost::Message as _;
use tokio::time::MissedTickBehavior;
use tracing::warn;

use super::{Settings, encode::Encoder, wire};
use crate::{
    daemon::{failures::Part, handle::EngineHandle, scrapers::Scraper, snapshot::Snapshot},
    text::escape_os,
};

/// Snapshots that wait for a receiver, beside the one that is being sent.
const MAX_QUEUE: usize = 10;
const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// However long a receiver asks us to wait.
const LONGEST_WAIT: Duration = Duration::from_secs(600);
const MAX_ANSWER: u64 = 4 << 20;
/// How long a stop waits for a receiver that has no time limit.
const LAST_PUSH: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Arc<Snapshot>>,
    /// The daemon is stopping, and nothing is tried twice.
    is_closed: bool,
}

#[derive(Default)]
struct Outbox {
    queue: Mutex<Queue>,
    changed: Condvar,
}

impl Outbox {
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn put(&self, snapshot: Arc<Snapshot>, is_last: bool) {
        let mut queue = self.lock();
        if queue.waiting.len() == MAX_QUEUE {
            queue.waiting.pop_front();
            Part::Otlp.failed(
                "the queue is full, so its oldest push is dropped; later pushes include its counts",
            );
        }
        queue.waiting.push_back(snapshot);
        queue.is_closed = is_last;
        self.changed.notify_all();
    }

    fn next(&self) -> Option<Arc<Snapshot>> {
        let is_idle = |queue: &mut Queue| queue.waiting.is_empty() && !queue.is_closed;
        let mut queue = self.changed.wait_while(self.lock(), is_idle).ok()?;
        // At the stop there is time for the last one only.
        if queue.is_closed {
            std::mem::take(&mut queue.waiting).pop_back()
        } else {
            queue.waiting.pop_front()
        }
    }

    fn has_last_snapshot(&self) -> bool {
        let queue = self.lock();
        queue.is_closed && !queue.waiting.is_empty()
    }

    /// Returns false, at once, when the daemon stops.
    fn wait(&self, time: Duration) -> bool {
        let waited = self.changed.wait_timeout_while(self.lock(), time, |queue| !queue.is_closed);
        waited.is_ok_and(|(queue, _)| !queue.is_closed)
    }
}

pub struct Pusher {
    outbox: Arc<Outbox>,
    interval: Duration,
    timeout: Duration,
    /// Disconnected when the thread has ended.
    ended: mpsc::Receiver<()>,
}

impl Pusher {
    pub fn start(settings: Settings) -> std::io::Result<Self> {
        let outbox = Arc::<Outbox>::default();
        let (alive, ended) = mpsc::channel();
        let pusher = Self {
            outbox: outbox.clone(),
            interval: settings.interval,
            timeout: settings.timeout.unwrap_or(LAST_PUSH),
            ended,
        };

        thread::Builder::new().name("otlp".into()).spawn(move || {
            while let Some(snapshot) = outbox.next() {
                let encoder = Encoder {
                    snapshot: &snapshot,
                    shared: &settings.resource,
                    started: snapshot.started,
                };
                for request in encoder.requests() {
                    // The time that a stop allows is for the final totals, not for the rest of
                    // older ones.
                    if outbox.has_last_snapshot() || !deliver(&settings, &outbox, &request) {
                        break;
                    }
                }
            }
            drop(alive);
        })?;
        Ok(pusher)
    }

    /// Queues a snapshot now, and then at every interval.
    pub fn feed(&self, engine: EngineHandle) -> impl Future<Output = ()> + use<> {
        let outbox = self.outbox.clone();
        let mut timer = tokio::time::interval(self.interval);
        timer.set_missed_tick_behavior(MissedTickBehavior::Skip);
        async move {
            loop {
                timer.tick().await;
                // A drain that fails has been logged, and the next push has its counts.
                if let Ok(snapshot) = engine.snapshot(Scraper::Otlp).await {
                    outbox.put(snapshot, false);
                }
            }
        }
    }

    pub fn finish(self, last: Arc<Snapshot>) {
        self.outbox.put(last, true);
        if self.ended.recv_timeout(self.timeout) == Err(mpsc::RecvTimeoutError::Timeout) {
            Part::Otlp.failed("the receiver has not accepted the last push in time");
        }
    }
}

enum PushError {
    /// It may be sent again, after the time that the receiver has asked for.
    Transient(String, Option<Duration>),
    Permanent(String),
}

/// Returns whether the rest of the snapshot is worth sending.
fn deliver(settings: &Settings, outbox: &Outbox, request: &[u8]) -> bool {
    let mut backoff = FIRST_BACKOFF;
    loop {
        let (reason, asked) = match send(settings, request) {
            Ok(()) => return true,
            Err(PushError::Permanent(reason)) => {
                Part::Otlp.failed(format_args!("{reason}; this push is not sent again"));
                return true;
            }
            Err(PushError::Transient(reason, asked)) => (reason, asked),
        };
        Part::Otlp.failed(format_args!("{reason}; trying again"));
        let jittered = backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
        if !outbox.wait(asked.unwrap_or_default().min(LONGEST_WAIT).max(jittered)) {
            return false;
        }
        backoff = (2 * backoff).min(LONGEST_BACKOFF);
    }
}

fn send(settings: &Settings, message: &[u8]) -> Result<(), PushError> {
    let mut request = settings.agent.post(&settings.url).content_type("application/x-protobuf");
    request =
        settings.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
    let sent = if settings.gzip {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        let packed = encoder.write_all(message).and_then(|()| encoder.finish());
        request.header("content-encoding", "gzip").send(packed.unwrap_or_default())
    } else {
        request.send(message)
    };
    let host = settings.url.host().unwrap_or_default();
    let mut response = sent
        .map_err(|error| PushError::Transient(format!("cannot push to {host}: {error}"), None))?;

    let (status, asked) = (response.status(), response.headers().get("retry-after").cloned());
    let body = response.body_mut().with_config().limit(MAX_ANSWER).read_to_vec();
    let said = body.as_ref().ok().and_then(|body| wire::Status::decode(&body[..]).ok());
    let said = said.map(|status| escape_os(status.message)).filter(|said| !said.is_empty());
    let reason = format!(
        "{host} answers {status}{}",
        said.map(|said| format!(": {said}")).unwrap_or_default()
    );
    match status.as_u16() {
        200..300 => {
            let body = body.map_err(|error| {
                PushError::Permanent(format!("cannot read {host}'s answer: {error}"))
            })?;
            let part =
                wire::Response::decode(&body[..]).ok().and_then(|answer| answer.partial_success);
            let wire::PartialSuccess { rejected_data_points, error_message } =
                part.unwrap_or_default();
            let said = escape_os(error_message);
            if rejected_data_points > 0 {
                return Err(PushError::Permanent(format!(
                    "{host} has rejected {rejected_data_points} points: {said}"
                )));
            }
            if !said.is_empty() {
                warn!("{host} accepts the pushes, but says: {said}");
            }
            Ok(())
        }
        300..400 => Err(PushError::Permanent(format!(
            "{reason}, and redirects are not followed, so give the URL that it leads to"
        ))),
        429 | 502 | 503 | 504 => Err(PushError::Transient(
            reason,
            asked.and_then(|asked| retry_after(asked.to_str().ok()?)),
        )),
        _ => Err(PushError::Permanent(reason)),
    }
}

/// Seconds, or a date.
fn retry_after(text: &str) -> Option<Duration> {
    let date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.trim().parse().ok().map(Duration::from_secs).or_else(date)
}
