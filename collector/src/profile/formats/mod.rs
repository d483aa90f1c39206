//! A profile for people, and for other programs.

mod folded;
mod pprof;
mod svg;
mod table;
#[cfg(test)]
mod tests;

use std::io::{self, Write};

use super::model::{Event, Profile};
use crate::output::numbers;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Folded,
    Pprof,
    Svg,
}

impl Format {
    /// A table has the first `top` functions of each cgroup.
    pub fn write(self, profile: &Profile, top: usize, mut out: impl Write) -> io::Result<()> {
        match self {
            Self::Table => table::write(profile, top, &mut out),
            Self::Folded => folded::write(profile, &mut out),
            Self::Pprof => pprof::write(profile, &mut out),
            Self::Svg => svg::write(profile, &mut out),
        }
    }
}

/// A weight, for people.
fn amount(event: &Event, weight: u64) -> String {
    numbers::shown(if event.is_time { numbers::time } else { numbers::magnitude }, weight)
}

fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}
