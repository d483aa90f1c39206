//! One line of counts, in each of the three formats.

use std::fmt::{Result, Write as _};

use super::{
    format::{Format, grouped, json_object, json_text},
    prefix::Prefix,
};
use crate::{
    Labels,
    events::Event,
    perf_stat::{comments::Comment, finder::escape_separator, totals::Cell},
    runtime::perf_version::PerfVersion,
};

/// All that one line says.
#[derive(Clone, Copy)]
pub struct LineValues<'a> {
    pub version: PerfVersion,
    pub prefix: &'a Prefix,
    pub cell: &'a Cell,
    pub event: &'a Event,
    /// Empty for a line without one among lines that have.
    pub cgroup: Option<&'a str>,
    pub error_percent: Option<f64>,
    /// Under the overhead cap, every line has a field for its error.
    pub has_errors: bool,
    pub comment: Option<Comment<'a>>,
    /// The line is for a metric that cannot be computed, and has this name for its event's.
    pub missing_metric: Option<&'a str>,
    /// The line only adds a comment to the one above.
    pub is_continuation: bool,
    pub labels: Option<&'a Labels>,
    pub label_names: &'a [String],
}

pub fn unit(event: &Event) -> &str {
    if event.is_time() && event.tool_time.is_none() { "msec" } else { &event.unit }
}

impl LineValues<'_> {
    pub fn write(&self, out: &mut String, format: &Format, unit_width: usize) -> Result {
        match format {
            Format::Human { thousands } => self.human(out, thousands, unit_width)?,
            Format::Csv(separator) => self.csv(out, separator)?,
            Format::Json => self.json(out)?,
        }
        writeln!(out)
    }

    fn name(&self) -> &str {
        self.missing_metric.unwrap_or(&self.event.name)
    }

    fn unit(&self) -> &str {
        if self.missing_metric.is_some() { "" } else { unit(self.event) }
    }

    /// A continuation leaves the fields about the event empty.
    fn own(&self, field: impl Into<String>) -> String {
        if self.is_continuation { String::new() } else { field.into() }
    }

    fn scale(&self) -> Option<f64> {
        if unit(self.event) == "msec" { Some(1e-6) } else { self.event.scale }
    }

    /// In the unit of the value.
    fn sampling_error(&self) -> Option<String> {
        let error = self.cell.sampling_error().filter(|_| self.has_errors)?;
        Some(match self.scale() {
            Some(scale) => format!("{:.6}", error * scale),
            None => error.ceil().to_string(),
        })
    }

    /// With `decimals` if the unit is not that of the count, else with `zeros` after the integer.
    fn value(&self, decimals: usize, zeros: &str) -> String {
        match (self.cell.value, self.scale()) {
            (None, _) => {
                if self.cell.is_unsupported { "<not supported>" } else { "<not counted>" }.into()
            }
            (Some(mean), Some(scale)) => format!("{:.decimals$}", mean.get() * scale),
            (Some(mean), None) if self.error_percent.is_some() && !zeros.is_empty() => {
                format!("{:.decimals$}", mean.get())
            }
            (Some(mean), None) => format!("{}{zeros}", mean.rounded()),
        }
    }

    fn names(&self) -> impl Iterator<Item = (&str, Option<&str>)> {
        self.label_names
            .iter()
            .map(|name| (&**name, self.labels.and_then(|labels| labels.get(name))))
    }

    fn percent(&self) -> f64 {
        let running = self.cell.running.get();
        let enabled = self.cell.enabled.get();
        if running == enabled { 100.0 } else { 100.0 * running / enabled }
    }

    fn human(&self, out: &mut String, thousands: &str, unit_width: usize) -> Result {
        out.write_str(&self.prefix.human)?;
        let (name_width, cgroup_width, comment_width) = match self.version {
            PerfVersion::V6_1 if self.cell.value.is_none() => (25, 0, 35),
            PerfVersion::V6_1 => (32, 0, 35),
            PerfVersion::V6_12 => (32, 16, 38),
        };
        write!(
            out,
            "{:>18} {:unit_width$} {:name_width$}",
            self.own(grouped(&self.value(2, ""), thousands)),
            self.own(self.unit()),
            self.own(self.name())
        )?;
        if let Some(cgroup) = self.cgroup {
            write!(out, " {cgroup:cgroup_width$}")?;
        }
        if let Some(title) = self.labels.and_then(Labels::title) {
            write!(out, " ({title})")?;
        }
        let comment = self.comment.map(|own| format!(" # {} {}", own.padded_value(), own.unit));
        write!(out, "{:comment_width$}", comment.unwrap_or_default())?;
        if self.is_continuation {
            return Ok(());
        }
        if let Some(error) = self.error_percent
            && error > 0.0
        {
            write!(out, "  ( +-{error:6.2}% )")?;
        }
        if let (Some(error), Some(value)) = (self.cell.sampling_error(), self.cell.value)
            && error > 0.0
        {
            write!(out, "  (estimate, +-{:.2}%)", 100.0 * error / value.get().max(1.0))?;
        }
        if self.percent() < 100.0 { write!(out, "  ({:.2}%)", self.percent()) } else { Ok(()) }
    }

    fn csv(&self, out: &mut String, separator: &str) -> Result {
        let mut fields = self.prefix.csv.clone();
        fields.extend([self.own(self.value(2, "")), self.own(self.unit()), self.own(self.name())]);
        if let Some(cgroup) = self.cgroup {
            fields.push(cgroup.into());
        }
        if let Some(error) = self.error_percent {
            fields.push(self.own(format!("{error:.2}%")));
        }
        fields.push(self.own(self.cell.running.rounded().to_string()));
        fields.push(self.own(format!("{:.2}", self.percent())));
        fields.extend(match self.comment {
            Some(comment) => [comment.bare_value(), comment.unit.into()],
            None => [String::new(), String::new()],
        });
        for (_, value) in self.names() {
            fields.push(escape_separator(Some(separator), value.unwrap_or_default().into()));
        }
        if self.has_errors {
            fields.push(self.own(self.sampling_error().unwrap_or_default()));
        }
        out.write_str(&fields.join(separator))
    }

    fn json(&self, out: &mut String) -> Result {
        const IN_A_CONTINUATION: [&str; 3] = ["cgroup", "metric-value", "metric-unit"];
        let text = json_text;
        let metric_value = format!("{:.6}", self.comment.map_or(0.0, |comment| comment.value));
        let metric_value = match self.version {
            PerfVersion::V6_1 => metric_value,
            PerfVersion::V6_12 => text(&metric_value),
        };
        let own = [
            ("counter-value", Some(text(&self.value(6, ".000000")))),
            ("unit", Some(text(self.unit()))),
            ("event", Some(text(self.name()))),
            ("cgroup", self.cgroup.map(text)),
            ("variance", self.error_percent.map(|error_percent| format!("{error_percent:.2}"))),
            ("event-runtime", Some(self.cell.running.rounded().to_string())),
            ("pcnt-running", Some(format!("{:.2}", self.percent()))),
            ("metric-value", Some(metric_value)),
            ("metric-unit", Some(text(self.comment.map_or("", |comment| comment.unit)))),
            ("error", self.sampling_error()),
        ];
        let mut fields: Vec<(&str, String)> = self.prefix.json.clone();
        fields.extend(
            own.into_iter()
                .filter(|(key, _)| !self.is_continuation || IN_A_CONTINUATION.contains(key))
                .chain(self.names().map(|(name, value)| (name, value.map(text))))
                .filter_map(|(key, value)| Some((key, value?))),
        );
        out.write_str(&json_object(&fields))
    }
}
