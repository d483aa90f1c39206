//! Numbers as they appear in messages and tables.

use crate::output::numbers;

/// Such as "1 task" or "2 tasks".
pub fn counted(count: usize, singular: &str, plural: &str) -> String {
    format!("{count} {}", if count == 1 { singular } else { plural })
}

/// Such as "36.0ms".
pub fn time(ns: u64) -> String {
    numbers::shown(numbers::time, ns)
}
