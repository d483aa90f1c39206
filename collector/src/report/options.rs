//! What to report on, and how.

use std::path::PathBuf;

use crate::{cgroups::CgroupRequest, labels::Matcher, output::Format, stored::Period};

/// Files or directories, and the time range to read from them.
pub struct Input {
    /// As the user gave it, made safe to print. Only a comparison shows it.
    pub name: String,
    pub paths: Vec<PathBuf>,
    pub period: Period,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputFormat {
    Text(Format),
    /// HTML, with charts.
    Page,
    #[cfg(feature = "parquet")]
    Parquet,
}

/// Which figures rank a comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Basis {
    /// For runs of the same piece of work
    Totals,
    /// For two stretches of a service
    Rates,
}

/// By how much a figure may get worse.
#[derive(Clone, Debug)]
pub struct Limit {
    pub figure: String,
    /// If it is negative, a fall of the figure is what is worse.
    pub percent: f64,
}

#[derive(Clone, Debug)]
pub struct SortKey {
    pub column: String,
    /// `None` sorts numbers from the largest, and names from the first in the alphabet.
    pub is_ascending: Option<bool>,
}

pub struct Options {
    /// One, or the two to compare.
    pub inputs: Vec<Input>,
    /// The fields as the user typed them. Empty for the default.
    pub group_by: Vec<String>,
    pub per_cpu: bool,
    pub cgroups: CgroupRequest,
    pub matchers: Vec<Matcher>,
    /// Whether the rows have each cgroup's labels.
    pub with_names: bool,
    /// With both of these empty, the report has every stored event and metric.
    pub events: Vec<String>,
    pub metrics: Vec<String>,
    pub sort: Option<SortKey>,
    /// `None` chooses by the inputs.
    pub basis: Option<Basis>,
    pub limits: Vec<Limit>,
    pub format: OutputFormat,
    /// `None` is standard output.
    pub output: Option<PathBuf>,
}

impl Options {
    pub fn wants_all_events(&self) -> bool {
        self.events.is_empty() && self.metrics.is_empty()
    }
}
