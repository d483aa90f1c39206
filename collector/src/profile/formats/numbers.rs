//! Numbers as the table and the flame graph show them.

use crate::{output::numbers, profile::model::Event};

/// A weight, as a time or as a count, according to its event.
pub fn amount(event: &Event, weight: u64) -> String {
    numbers::shown(if event.is_time { numbers::time } else { numbers::magnitude }, weight)
}

pub fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}
