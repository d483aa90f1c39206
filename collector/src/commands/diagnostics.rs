//! What goes to standard error.

use std::{
    fmt::Display,
    io::{self, Write as _},
    time::{Duration, Instant},
};

use crate::text::abridge;

/// Unlike `eprintln!`, this survives a closed standard error, and writes the line in one piece.
pub fn say(message: impl Display) {
    let _ = io::stderr().write_all(abridge(&format!("collector: {message}\n")).as_bytes());
}

/// An error and its causes, with the system's usual mend if it has none of its own.
pub fn explained(error: &anyhow::Error) -> String {
    let message = format!("{error:#}");
    let usual = error.root_cause().downcast_ref().filter(|_| !message.contains("; "));
    message + usual.map(crate::error::any_mend).unwrap_or_default()
}

/// Gives a warning that keeps arising once a minute, not at every report.
#[derive(Default)]
pub struct Warner(Vec<(String, Instant)>);

impl Warner {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    pub fn is_news(&mut self, warning: &str) -> bool {
        self.0.retain(|(_, said)| said.elapsed() < Duration::from_secs(60));
        let is_news = self.0.iter().all(|(said, _)| said != warning);
        self.0.extend(is_news.then(|| (warning.into(), Instant::now())));
        is_news
    }

    pub fn warn(&mut self, warnings: impl IntoIterator<Item = impl Display>) {
        for warning in warnings.into_iter().map(|warning| warning.to_string()) {
            if self.is_news(&warning) {
                say(format_args!("warning: {warning}"));
            }
        }
    }
}

/// Shows the kernel side's debug output, which is otherwise not even loaded.
pub fn show_debug_output() {
    struct Logger;

    impl log::Log for Logger {
        fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
            !metadata.target().starts_with("aya")
        }

        fn log(&self, record: &log::Record<'_>) {
            if self.enabled(record.metadata()) {
                say(format_args!("debug: {}: {}", record.target(), record.args()));
            }
        }

        fn flush(&self) {}
    }

    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(log::LevelFilter::Debug);
    }
}
