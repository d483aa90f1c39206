//! `--metric-only`: a column for each ratio or metric, and a line for each cgroup and aggregate.

use std::fmt::{Result, Write as _};

use super::{
    derived::{Derived, MetricValue, Subject},
    format::{Format, json_object, json_text},
    prefix::Prefix,
};
use crate::{
    events::{Event, Metric},
    perf_stat::{comments::Comment, finder::escape_separator, lines::Line, options::Options},
};

const MIN_WIDTH: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    /// The comment of the event with this index.
    Comment(usize),
    Metric(usize),
}

pub struct MetricTable<'a> {
    options: &'a Options,
    format: &'a Format,
    derived: &'a Derived<'a>,
    /// Each with its caption.
    metrics: &'a [(Metric, String)],
    columns: Vec<(Source, String)>,
    /// Of the longest name, if the lines are for cgroups.
    cgroup_width: Option<usize>,
}

impl<'a> MetricTable<'a> {
    pub fn new(
        options: &'a Options,
        format: &'a Format,
        derived: &'a Derived<'a>,
        metrics: &'a [(Metric, String)],
        lines: &[Line],
        events: &[Event],
    ) -> Self {
        let mut columns = Vec::new();
        let mut add = |source, heading: String| {
            if columns.iter().all(|&(other, _)| other != source) {
                columns
                    .push((source, escape_separator(options.field_separator.as_deref(), heading)));
            }
        };
        for line in lines {
            // As in the other layouts, a metric takes the place of its line's comment.
            let heading = derived.rules[line.event].heading(&events[line.event]);
            if let Some(heading) = heading.filter(|_| line.metrics.is_empty()) {
                add(Source::Comment(line.event), heading);
            }
            for &metric in &line.metrics {
                add(Source::Metric(metric), metrics[metric].1.clone());
            }
        }
        let cgroups = lines.iter().filter_map(|line| line.cgroup.as_ref());
        let cgroup_width = cgroups.map(|cgroup| cgroup.shown.chars().count().max(16)).max();
        Self { options, format, derived, metrics, columns, cgroup_width }
    }

    /// `before` is what the output for people has above the time and the aggregate.
    pub fn header(&self, out: &mut String, before: &str, has_time: bool) -> Result {
        let headings = self.columns.iter().map(|(_, heading)| heading.as_str());
        match self.format {
            Format::Human { .. } => {
                write!(out, "{before}")?;
                if let Some(width) = self.cgroup_width {
                    write!(out, "{:width$} ", "")?;
                }
                for heading in headings {
                    write!(out, "{heading:>MIN_WIDTH$} ")?;
                }
            }
            Format::Csv(separator) => {
                let aggregation = self.options.aggregation;
                let leading = [
                    (has_time, "time"),
                    (aggregation.needs_rows_by_cpu(), aggregation.heading()),
                    (aggregation.is_by_topology(), "cpus"),
                    (self.cgroup_width.is_some(), "cgroup"),
                ];
                let leading = leading.into_iter().filter(|&(is_there, _)| is_there);
                for heading in leading.map(|(_, heading)| heading).chain(headings) {
                    write!(out, "{heading}{separator}")?;
                }
            }
            Format::Json => return Ok(()),
        }
        writeln!(out)
    }

    fn value(&self, source: Source, subject: Subject<'a>) -> Option<Comment<'a>> {
        match source {
            Source::Comment(event) => self.derived.comment(event, subject),
            Source::Metric(index) => {
                let (metric, caption) = &self.metrics[index];
                match self.derived.metric(metric, caption, subject) {
                    MetricValue::Known(comment) => Some(comment),
                    _ => None,
                }
            }
        }
    }

    /// `cgroup` is empty for a line without one.
    pub fn line(
        &self,
        out: &mut String,
        prefix: &Prefix,
        cgroup: &str,
        subject: Subject<'a>,
    ) -> Result {
        let cells =
            self.columns.iter().map(|(source, heading)| (heading, self.value(*source, subject)));
        match self.format {
            Format::Human { .. } => {
                write!(out, "{}", prefix.human)?;
                if let Some(width) = self.cgroup_width {
                    write!(out, "{cgroup:width$} ")?;
                }
                for (heading, value) in cells {
                    let width = MIN_WIDTH.max(heading.chars().count());
                    write!(
                        out,
                        "{:>width$} ",
                        value.map(Comment::padded_value).unwrap_or_default()
                    )?;
                }
            }
            Format::Csv(separator) => {
                let cgroup = self.cgroup_width.map(|_| cgroup.to_owned());
                let values =
                    cells.map(|(_, value)| value.map(Comment::bare_value).unwrap_or_default());
                for field in prefix.csv.iter().cloned().chain(cgroup).chain(values) {
                    write!(out, "{field}{separator}")?;
                }
            }
            Format::Json => {
                let mut fields: Vec<(&str, String)> = prefix.json.clone();
                fields.extend(self.cgroup_width.map(|_| ("cgroup", json_text(cgroup))));
                let leading = fields.len();
                for (heading, value) in cells {
                    fields.extend(
                        value.map(|value| (heading.as_str(), json_text(&value.bare_value()))),
                    );
                }
                if fields.len() == leading {
                    fields.push(("metric-value", json_text("none")));
                }
                out.write_str(&json_object(&fields))?;
            }
        }
        writeln!(out)
    }
}
