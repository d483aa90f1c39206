//! Failures that the daemon survives. Each is logged, and counted for `collector_errors_total`.

use std::{
    fmt::Display,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use crate::runtime::logging;

#[derive(Clone, Copy)]
pub enum Part {
    Drain,
    State,
    Lifetimes,
    Names,
    Otlp,
    Store,
}

const NAMES: [&str; 6] = ["drain", "state", "lifetimes", "names", "otlp", "store"];

static COUNTS: [AtomicU64; NAMES.len()] = [const { AtomicU64::new(0) }; NAMES.len()];

impl Part {
    pub fn failed(self, error: impl Display) {
        COUNTS[self as usize].fetch_add(1, Relaxed);
        tracing::error!(part = NAMES[self as usize], error = %format_args!("{error:#}"), "failed");
    }
}

pub fn counts() -> impl Iterator<Item = (&'static str, u64)> {
    let counts = COUNTS.iter().map(|count| count.load(Relaxed));
    NAMES.into_iter().zip(counts).chain([("log", logging::dropped_lines())])
}
