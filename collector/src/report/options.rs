//! What to report on, and how.

use std::path::PathBuf;

use crate::{cgroups::CgroupRequest, labels::Matcher, output::Format, stored::Period};

/// Files or directories, and the time range to read from them.
pub struct Input {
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
    pub format: OutputFormat,
    /// `None` is standard output.
    pub output: Option<PathBuf>,
}

impl Options {
    pub fn wants_all_events(&self) -> bool {
        self.events.is_empty() && self.metrics.is_empty()
    }
}
