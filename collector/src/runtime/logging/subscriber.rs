//! Receives `tracing`'s events, drops the repeats, and hands the rest to the writer.

use std::{
    collections::HashMap,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use tracing::{Event, Level, Metadata, Subscriber, span};

use super::{
    format::{Entry, Format},
    writer,
};

const REPEAT_AFTER: Duration = Duration::from_secs(60);

static FORMAT: Mutex<Format> = Mutex::new(Format::Plain);
static SHOWS_DEBUG: AtomicBool = AtomicBool::new(false);
static IS_QUIET: AtomicBool = AtomicBool::new(false);

/// Sends this process's events to standard error, in the plain format.
pub fn init() {
    // It fails only if it has been called already.
    let _ = tracing::subscriber::set_global_default(Logger::default());
}

pub fn set_format(format: Format) {
    *FORMAT.lock().unwrap_or_else(PoisonError::into_inner) = format;
}

/// Shows the BPF programs' debug output. Without this, that code is not even loaded.
pub fn enable_debug() {
    SHOWS_DEBUG.store(true, Relaxed);
    let _ = tracing_log::LogTracer::init_with_filter(log::LevelFilter::Debug);
}

/// From now on, only errors are written.
pub fn set_quiet() {
    IS_QUIET.store(true, Relaxed);
}

#[derive(Default)]
struct Logger {
    /// When each warning was last written.
    recent: Mutex<HashMap<String, Instant>>,
}

impl Logger {
    fn is_repeat(&self, entry: &Entry, now: Instant) -> bool {
        let has_part = entry.fields.iter().any(|(name, _)| *name == "part");
        if entry.level != Level::WARN && !has_part {
            return false;
        }
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        let is_fresh = |written: &Instant| now.duration_since(*written) < REPEAT_AFTER;
        let text = format!("{entry:?}");
        if recent.get(&text).is_some_and(is_fresh) {
            return true;
        }
        if recent.len() == recent.capacity() {
            recent.retain(|_, written| is_fresh(written));
        }
        recent.insert(text, now);
        false
    }
}

impl Subscriber for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        let target = metadata.target();
        // `counter` is the crate of the BPF programs, and `log` is how their lines arrive.
        let is_ours = ["collector", "counter", "log"].iter().any(|name| target.starts_with(name));
        metadata.is_event()
            && is_ours
            && (*metadata.level() <= Level::INFO || SHOWS_DEBUG.load(Relaxed))
    }

    fn event(&self, event: &Event<'_>) {
        let entry = Entry::of(event);
        let is_wanted = entry.level == Level::ERROR || !IS_QUIET.load(Relaxed);
        if is_wanted && !self.is_repeat(&entry, Instant::now()) {
            let format = *FORMAT.lock().unwrap_or_else(PoisonError::into_inner);
            writer::write(&entry.to_line(format, jiff::Timestamp::now()));
        }
    }

    // No span is ever enabled.
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_is_written_once_a_minute_and_a_notice_every_time() {
        let logger = Logger::default();
        let start = Instant::now();
        let is_repeat = |level, message: &str, seconds| {
            let entry = Entry { level, message: message.into(), fields: Vec::new() };
            logger.is_repeat(&entry, start + Duration::from_secs(seconds))
        };
        assert!(!is_repeat(Level::WARN, "a", 0));
        assert!(!is_repeat(Level::WARN, "b", 1));
        assert!(is_repeat(Level::WARN, "a", 59));
        assert!(!is_repeat(Level::WARN, "a", 60));
        assert!(!is_repeat(Level::INFO, "c", 60));
        assert!(!is_repeat(Level::INFO, "c", 60));
    }
}
