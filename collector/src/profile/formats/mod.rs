//! The output formats of a profile.

mod folded;
mod names;
mod numbers;
mod pprof;
mod svg;
mod table;
#[cfg(test)]
mod tests;

use std::io::{self, Write};

use names::{Names, Style};

use super::model::Profile;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Folded,
    Pprof,
    Svg,
}

/// How a profile is written.
#[derive(Clone, Copy)]
pub struct View {
    pub format: Format,
    /// How many functions the table shows for each cgroup.
    pub top: usize,
    /// Functions are split by source line.
    pub with_lines: bool,
}

impl View {
    /// Whether it needs source lines or inlined functions, which take time to read.
    pub fn shows_sources(self) -> bool {
        self.with_lines || self.format != Format::Table
    }

    pub fn write(self, profile: &Profile, mut out: impl Write) -> io::Result<()> {
        let style = Style {
            with_inlined: self.shows_sources(),
            with_lines: self.with_lines,
            with_build_ids: self.format == Format::Folded,
        };
        let names = || Names::new(profile, style);
        match self.format {
            Format::Table => table::write(profile, &names(), self.top, &mut out),
            Format::Folded => folded::write(profile, &names(), &mut out),
            Format::Pprof => pprof::write(profile, &mut out),
            Format::Svg => svg::write(profile, &names(), &mut out),
        }
    }
}
