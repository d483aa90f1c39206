//! Warnings and a progress line on standard error.

use std::{
    collections::BTreeSet,
    io::{self, IsTerminal as _, Write as _},
    time::{Duration, Instant},
};
use tracing::{info, warn};

pub struct Console {
    /// Those that have been written, for the page.
    pub warnings: BTreeSet<String>,
    is_terminal: bool,
    next_progress: Instant,
    shows_progress: bool,
}

impl Console {
    pub fn new() -> Self {
        let is_terminal = io::stderr().is_terminal();
        let next_progress = Instant::now() + Self::progress_interval(is_terminal);
        Self { warnings: BTreeSet::new(), is_terminal, next_progress, shows_progress: false }
    }

    /// A log keeps every line of progress, so it gets fewer.
    fn progress_interval(is_terminal: bool) -> Duration {
        Duration::from_millis(if is_terminal { 300 } else { 5000 })
    }

    /// A warning that has been written before is dropped.
    pub fn warn(&mut self, warning: String) {
        if self.warnings.insert(warning.clone()) {
            self.clear();
            warn!("{warning}");
        }
    }

    pub fn warn_all(&mut self, warnings: Vec<String>) {
        for warning in warnings {
            self.warn(warning);
        }
    }

    pub fn progress(&mut self, done: u64, total: u64) {
        if Instant::now() < self.next_progress {
            return;
        }
        self.next_progress = Instant::now() + Self::progress_interval(self.is_terminal);
        let share = (100 * done).checked_div(total).map(|share| format!(", {}%", share.min(99)));
        let text = format!("reading: {} MB{}", done / 1_000_000, share.unwrap_or_default());
        if self.is_terminal {
            self.shows_progress = write!(io::stderr(), "\rcollector: {text}\x1b[K").is_ok();
        } else {
            info!("{text}");
        }
    }

    pub fn clear(&mut self) {
        if std::mem::take(&mut self.shows_progress) {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}
