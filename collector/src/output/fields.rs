//! The fields of a row, which are the same in CSV, JSON Lines and Parquet.

use super::wait_fields::{WAIT_HISTOGRAM, WAITED_BEHIND};
use crate::{
    events::{Event, Metric},
    model::{Count, Report, Row, RunNumber, Status},
};

pub const FIELDS: [&str; 15] = [
    "time",
    "duration_ns",
    "host",
    "cgroup",
    "pid",
    "cpu",
    "event",
    "value",
    "self_value",
    "metric",
    "unit",
    "count",
    "enabled_ns",
    "running_ns",
    "status",
];

/// The `status` of a derived metric's row.
pub const DERIVED: &str = "derived";

/// The `metric` of an event's row.
pub fn scaled(event: &Event, count: &Count) -> Option<f64> {
    count.value.zip(event.scale).map(|(value, scale)| value as f64 * scale)
}

/// Nanoseconds since 1970.
pub fn nanoseconds(time: std::time::SystemTime) -> i64 {
    let since = time.duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
    since.as_nanos().try_into().unwrap_or(i64::MAX)
}

/// RFC 3339, in UTC, with this many decimals.
pub fn timestamp(report: &Report, decimals: usize) -> String {
    format!("{:.decimals$}", jiff::Timestamp::try_from(report.time()).unwrap_or_default())
}

/// The field, after the labels, that holds the half-width of a value's 95% interval. Only a run
/// under the overhead cap has it.
pub const ERROR: &str = "error";

/// The `error` of an event's row. A row that lacks its value because of sampling still has one,
/// which sums need. An estimate that nobody has worked an error out for has none.
pub fn error(count: &Count) -> Option<u64> {
    (count.error > 0 || count.status == Status::Counted).then_some(count.error)
}

/// The field, after all others, that holds a metric's formula. Only a run that has a metric other
/// than the built-in ones has it.
pub const FORMULA: &str = "formula";

/// The field that holds the number of the run. Only the rows of `--repeat` have it.
pub const RUN: &str = "run";

/// It is null in the last report of a run that did not finish.
pub fn run_number(report: &Report) -> Option<u64> {
    match report.run? {
        RunNumber::Known(number) => Some(number.into()),
        RunNumber::Unfinished => None,
    }
}

/// The `status` of a metric's row.
pub fn metric_status(row: Row<'_>, metric: &Metric) -> &'static str {
    if row.lacks(metric) { Status::NotSupported.as_str() } else { DERIVED }
}

/// For each metric, its formula. A report writes each once, in the first row of that metric.
pub fn formulas(report: &Report) -> Vec<Option<String>> {
    let events = report.events();
    events.metrics().iter().map(|metric| events.stored_formula(metric)).collect()
}

/// The fields after the labels, which only some runs have.
#[derive(Clone, Copy, Debug)]
pub struct OptionalFields {
    pub run: bool,
    pub error: bool,
    pub waits: bool,
    pub formula: bool,
}

impl OptionalFields {
    pub fn of(report: &Report) -> Self {
        Self {
            run: report.run.is_some(),
            error: report.events().has_errors(),
            waits: report.has_waits(),
            formula: report.events().has_stored_formulas(),
        }
    }

    pub fn names(self) -> impl Iterator<Item = String> {
        let all = [
            (self.run, RUN),
            (self.error, ERROR),
            (self.waits, WAITED_BEHIND),
            (self.waits, WAIT_HISTOGRAM),
            (self.formula, FORMULA),
        ];
        all.into_iter().filter(|&(is_there, _)| is_there).map(|(_, name)| name.into())
    }
}
