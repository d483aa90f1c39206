//! Standard error, on which a line of progress may stand.

use std::{
    collections::BTreeSet,
    io::{self, IsTerminal as _, Write as _},
    time::{Duration, Instant},
};
use tracing::{info, warn};

pub struct Console {
    pub said: BTreeSet<String>,
    is_terminal: bool,
    next_progress: Instant,
    has_line: bool,
}

impl Console {
    pub fn new() -> Self {
        let is_terminal = io::stderr().is_terminal();
        let next_progress = Instant::now() + Self::pause(is_terminal);
        Self { said: BTreeSet::new(), is_terminal, next_progress, has_line: false }
    }

    /// A log wants fewer lines than a person.
    fn pause(is_terminal: bool) -> Duration {
        Duration::from_millis(if is_terminal { 300 } else { 5000 })
    }

    /// Each text once.
    pub fn warn(&mut self, warning: String) {
        if self.said.insert(warning.clone()) {
            self.clear();
            warn!("{warning}");
        }
    }

    pub fn progress(&mut self, done: u64, total: u64) {
        if Instant::now() < self.next_progress {
            return;
        }
        self.next_progress = Instant::now() + Self::pause(self.is_terminal);
        let share = (100 * done).checked_div(total).map(|share| format!(", {}%", share.min(99)));
        let text = format!("reading: {} MB{}", done / 1_000_000, share.unwrap_or_default());
        if self.is_terminal {
            self.has_line = write!(io::stderr(), "\rcollector: {text}\x1b[K").is_ok();
        } else {
            info!("{text}");
        }
    }

    pub fn clear(&mut self) {
        if std::mem::take(&mut self.has_line) {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}
