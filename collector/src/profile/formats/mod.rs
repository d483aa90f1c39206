//! The output formats of a profile.

mod folded;
mod numbers;
mod pprof;
mod svg;
mod table;
#[cfg(test)]
mod tests;

use std::io::{self, Write};

use super::model::Profile;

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
