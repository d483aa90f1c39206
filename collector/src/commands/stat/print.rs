//! perf's three forms of output, as perf 6.1 lays them out.

use std::{
    fmt::{Result, Write as _},
    time::Duration,
};

use rustc_hash::FxHashMap;

use super::{
    comments::{Comment, Rule},
    finder::without,
    lines::Line,
    totals::{Cell, Means},
};
use crate::{Cpu, Labels, events::Event};

#[derive(Clone, Debug)]
pub enum Form {
    Human {
        /// What goes between groups of three digits.
        thousands: String,
    },
    Csv(String),
    Json,
}

pub struct Printer {
    pub form: Form,
    pub lines: Vec<Line>,
    pub label_names: std::sync::Arc<[String]>,
    /// What was counted, for the heading.
    pub title: String,
    pub by_cpu: bool,
    pub is_repeated: bool,
}

/// All that one line says.
struct Facts<'a> {
    time: Option<Duration>,
    cpu: Option<Cpu>,
    cell: &'a Cell,
    event: &'a Event,
    /// Empty for a line without one among lines that have.
    cgroup: Option<&'a str>,
    noise: Option<f64>,
    comment: Option<Comment>,
    labels: Option<&'a Labels>,
    label_names: &'a [String],
}

fn unit(event: &Event) -> &str {
    if event.is_time() { "msec" } else { &event.unit }
}

impl Facts<'_> {
    /// With `decimals` if the unit is not that of the count, else with `zeros` after the integer.
    fn value(&self, decimals: usize, zeros: &str) -> String {
        let scale = if unit(self.event) == "msec" { Some(1e-6) } else { self.event.scale };
        match (self.cell.value, scale) {
            (None, _) => {
                if self.cell.is_unsupported { "<not supported>" } else { "<not counted>" }.into()
            }
            (Some(mean), Some(scale)) => format!("{:.decimals$}", mean.get() * scale),
            (Some(mean), None) if self.noise.is_some() && !zeros.is_empty() => {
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
        let (running, enabled) = (self.cell.running.get(), self.cell.enabled.get());
        if running == enabled { 100.0 } else { 100.0 * running / enabled }
    }

    fn human(&self, out: &mut String, thousands: &str, unit_width: usize) -> Result {
        self.time.iter().try_for_each(|&time| write!(out, "{} ", stamp(time)))?;
        self.cpu.iter().try_for_each(|cpu| write!(out, "CPU{:<7} ", cpu.0))?;
        let name_width = if self.cell.value.is_some() { 32 } else { 25 };
        write!(
            out,
            "{:>18} {:unit_width$} {:name_width$}",
            grouped(&self.value(2, ""), thousands),
            unit(self.event),
            self.event.name
        )?;
        self.cgroup.iter().try_for_each(|cgroup| write!(out, " {cgroup}"))?;
        self.labels
            .and_then(Labels::title)
            .iter()
            .try_for_each(|title| write!(out, " ({title})"))?;
        let comment = self.comment.map(|Comment { value, decimals, suffix, unit }| {
            format!(" # {value:0$.decimals$}{suffix} {unit}", 5 + decimals)
        });
        write!(out, "{:35}", comment.unwrap_or_default())?;
        self.noise
            .iter()
            .filter(|&&noise| noise > 0.0)
            .try_for_each(|noise| write!(out, "  ( +-{noise:6.2}% )"))?;
        if self.percent() < 100.0 { write!(out, "  ({:.2}%)", self.percent()) } else { Ok(()) }
    }

    fn csv(&self, out: &mut String, separator: &str) -> Result {
        let mut fields: Vec<_> = self
            .time
            .map(stamp)
            .into_iter()
            .chain(self.cpu.map(|cpu| format!("CPU{cpu}")))
            .collect();
        fields.extend([self.value(2, ""), unit(self.event).into(), self.event.name.clone()]);
        fields.extend(
            self.cgroup
                .map(str::to_owned)
                .into_iter()
                .chain(self.noise.map(|noise| format!("{noise:.2}%"))),
        );
        fields.extend([self.cell.running.rounded().to_string(), format!("{:.2}", self.percent())]);
        fields.extend(
            self.comment
                .map(|comment| {
                    [format!("{:.1$}", comment.value, comment.decimals), comment.unit.into()]
                })
                .unwrap_or_default(),
        );
        fields.extend(
            self.names()
                .map(|(_, value)| without(Some(separator), value.unwrap_or_default().into())),
        );
        out.write_str(&fields.join(separator))
    }

    fn json(&self, out: &mut String) -> Result {
        let text = |text: &str| serde_json::Value::from(text).to_string();
        let fields = [
            ("interval", self.time.map(|time| stamp(time).trim_start().into())),
            ("cpu", self.cpu.map(|cpu| text(&cpu.to_string()))),
            ("counter-value", Some(text(&self.value(6, ".000000")))),
            ("unit", Some(text(unit(self.event)))),
            ("event", Some(text(&self.event.name))),
            ("cgroup", self.cgroup.map(text)),
            ("variance", self.noise.map(|noise| format!("{noise:.2}"))),
            ("event-runtime", Some(self.cell.running.rounded().to_string())),
            ("pcnt-running", Some(format!("{:.2}", self.percent()))),
            (
                "metric-value",
                Some(format!("{:.6}", self.comment.map_or(0.0, |comment| comment.value))),
            ),
            ("metric-unit", Some(text(self.comment.map_or("", |comment| comment.unit)))),
        ];
        let fields: Vec<_> = fields
            .into_iter()
            .chain(self.names().map(|(name, value)| (name, value.map(text))))
            .filter_map(|(key, value)| Some(format!("\"{key}\" : {}", value?)))
            .collect();
        write!(out, "{{{}}}", fields.join(", "))
    }
}

fn stamp(time: Duration) -> String {
    format!("{:6}.{:09}", time.as_secs(), time.subsec_nanos())
}

fn grouped(number: &str, thousands: &str) -> String {
    let whole = number.find(|c: char| !c.is_ascii_digit()).unwrap_or(number.len());
    let mut text = number.to_owned();
    (1..whole)
        .rev()
        .filter(|at| (whole - at).is_multiple_of(3))
        .for_each(|at| text.insert_str(at, thousands));
    text
}

impl Printer {
    fn has_cgroups(&self) -> bool {
        self.lines.iter().any(|line| line.cgroup.is_some())
    }

    fn unit_width(&self, events: &[Event]) -> usize {
        self.lines.iter().map(|line| unit(&events[line.event]).len()).fold("unit".len(), usize::max)
    }

    fn body(
        &self,
        out: &mut String,
        means: &Means,
        events: &[Event],
        time: Option<Duration>,
    ) -> Result {
        let rules: Vec<_> = events.iter().map(|event| Rule::of(event, events)).collect();
        let place = |&(line, cpu): &(usize, _)| {
            (
                self.lines[line].event,
                self.lines[line].cgroup.as_ref().map(|cgroup| &cgroup.path),
                cpu,
            )
        };
        let values: FxHashMap<_, _> = means
            .cells
            .iter()
            .filter_map(|(key, cell)| Some((place(key), cell.value?.get())))
            .collect();
        let (has_cgroups, unit_width) = (self.has_cgroups(), self.unit_width(events));
        for (key, cell) in &means.cells {
            let (event, cgroup, cpu) = place(key);
            let comment = rules[event].zip(cell.value).and_then(|(rule, value)| {
                let divisor = rule.divisor.map_or(Some(means.elapsed_ns.get()), |divisor| {
                    values.get(&(divisor, cgroup, cpu)).copied()
                });
                rule.apply(value.get(), divisor?)
            });
            let cgroup = has_cgroups
                .then(|| self.lines[key.0].cgroup.as_ref().map_or("", |cgroup| &cgroup.shown));
            let noise = self.is_repeated.then(|| cell.value.unwrap_or_default().error_percent());
            let facts = Facts {
                time,
                cpu,
                cell,
                event: &events[event],
                cgroup,
                noise,
                comment,
                labels: self.lines[key.0].labels.as_deref(),
                label_names: &self.label_names,
            };
            match &self.form {
                Form::Human { thousands } => facts.human(out, thousands, unit_width)?,
                Form::Csv(separator) => facts.csv(out, separator)?,
                Form::Json => facts.json(out)?,
            }
            writeln!(out)?;
        }
        Ok(())
    }

    /// The interval with this number, which ended at `time`.
    pub fn interval(
        &self,
        out: &mut String,
        means: &Means,
        events: &[Event],
        number: u64,
        time: Duration,
    ) -> Result {
        if matches!(self.form, Form::Human { .. }) && number.is_multiple_of(25) {
            let cpu = if self.by_cpu { "CPU        " } else { "" };
            let width = self.unit_width(events);
            writeln!(out, "#           time {cpu}{:>18} {:>width$} events", "counts", "unit")?;
        }
        self.body(out, means, events, Some(time))
    }

    /// Whole runs. `usage` is the workload's time in user mode and in the kernel.
    pub fn summary(
        &self,
        out: &mut String,
        means: &Means,
        events: &[Event],
        usage: Option<[Duration; 2]>,
    ) -> Result {
        if !matches!(self.form, Form::Human { .. }) {
            return self.body(out, means, events, None);
        }
        let runs = if self.is_repeated { format!(" ({} runs)", means.runs) } else { String::new() };
        writeln!(out, "\n Performance counter stats for {}{runs}:\n", self.title)?;
        self.body(out, means, events, None)?;
        let (seconds, error) = (means.elapsed_ns.get() / 1e9, means.elapsed_ns.error() / 1e9);
        if self.is_repeated {
            // Two digits more than the error makes uncertain.
            let decimals = (-error.log10()).ceil().clamp(0.0, 7.0) as usize + 2;
            write!(
                out,
                "\n {seconds:17.decimals$} +- {error:.decimals$} seconds time elapsed  ( +-{:6.2}% )",
                means.elapsed_ns.error_percent()
            )?;
        } else {
            write!(out, "\n {seconds:17.9} seconds time elapsed")?;
        }
        if let Some([user, system]) =
            usage.filter(|_| !self.is_repeated).map(|usage| usage.map(|time| time.as_secs_f64()))
        {
            writeln!(out, "\n\n {user:17.9} seconds user\n {system:17.9} seconds sys")?;
        }
        writeln!(out, "\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_digits_are_grouped() {
        let numbers = ["999", "1000", "1234567.8912", "<not counted>"];
        assert_eq!(
            numbers.map(|number| grouped(number, ",")),
            ["999", "1,000", "1,234,567.8912", "<not counted>"]
        );
    }
}
