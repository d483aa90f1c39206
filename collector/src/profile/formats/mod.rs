//! A profile for people, and for other programs.

mod folded;
mod pprof;
mod svg;
mod table;
#[cfg(test)]
mod tests;

use std::io::{self, Write};

use super::model::{Event, Profile};
use crate::{kernel::sampler::Rate, output::numbers};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Folded,
    Pprof,
    Svg,
}

impl Format {
    /// What a reader of this form would otherwise get wrong.
    pub fn caveats(self, profile: &Profile) -> impl Iterator<Item = String> {
        profile.events.iter().enumerate().filter_map(move |(index, event)| {
            let (name, has_samples) = (&event.name, profile.stacks.iter().any(|one| one.event == index));
            let weights_differ = !event.is_time && matches!(event.rate, Rate::Frequency(_));
            match self {
                Self::Table => None,
                _ if !has_samples => Some(format!("there are no samples of {name}")),
                Self::Folded if weights_differ => Some(format!(
                    "folded lines count samples, and at a frequency a sample of {name} stands for few events or many; for true shares give -c, or choose another format"
                )),
                _ => None,
            }
        })
    }

    /// A table has the first `top` functions of each cgroup.
    pub fn write(self, profile: &Profile, top: usize, out: impl Write) -> io::Result<()> {
        let mut out = io::BufWriter::new(out);
        match self {
            Self::Table => table::write(profile, top, &mut out),
            Self::Folded => folded::write(profile, &mut out),
            Self::Pprof => pprof::write(profile, &mut out),
            Self::Svg => svg::write(profile, &mut out),
        }?;
        out.into_inner().map(drop).map_err(io::IntoInnerError::into_error)
    }
}

/// A weight, for people.
fn amount(event: &Event, weight: u64) -> String {
    let mut text = String::new();
    // Writing to a `String` cannot fail.
    let _ = if event.is_time {
        numbers::time(&mut text, weight)
    } else {
        numbers::magnitude(&mut text, weight)
    };
    text
}

fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole.max(1) as f64
}
