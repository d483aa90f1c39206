//! perf's three formats of output, as perf 6.1 lays them out.

use std::{
    ffi::CStr,
    fmt::{Result, Write as _},
    sync::Arc,
    time::Duration,
};

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::process::Pid;

use super::{
    comments::{Comment, Rule},
    finder::escape_separator,
    lines::Line,
    options::{Options, Scope},
    totals::{Cell, Means},
};
use crate::{
    Cpu, Labels,
    events::{Event, Metric},
    text::escape_prose,
};

#[derive(Clone, Debug)]
enum Format {
    Human {
        /// What goes between groups of three digits.
        thousands: String,
    },
    Csv(String),
    Json,
}

impl Format {
    fn of(options: &Options) -> Self {
        match options.field_separator.as_deref() {
            Some(r"\t") => Self::Csv("\t".into()),
            Some(separator) => Self::Csv(separator.into()),
            None if options.json => Self::Json,
            None if options.group_digits => Self::Human { thousands: thousands_separator() },
            None => Self::Human { thousands: String::new() },
        }
    }
}

/// That of the user's locale; none in the C locale.
fn thousands_separator() -> String {
    // SAFETY: the text belongs to the locale, and is copied before that is freed.
    unsafe {
        let locale = libc::newlocale(libc::LC_NUMERIC_MASK, c"".as_ptr(), std::ptr::null_mut());
        if locale.is_null() {
            return String::new();
        }
        let separator = CStr::from_ptr(libc::nl_langinfo_l(libc::THOUSEP, locale))
            .to_string_lossy()
            .into_owned();
        libc::freelocale(locale);
        // Decimals here always follow a point, so a point cannot group digits too.
        if separator == "." { String::new() } else { separator }
    }
}

/// What was counted, for the heading.
fn title(options: &Options) -> String {
    let list = |pids: &[Pid]| pids.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
    match (&options.scope, &options.cpus) {
        (Scope::Processes(pids), _) => format!("process id '{}'", list(pids)),
        (Scope::Threads(tids), _) => format!("thread id '{}'", list(tids)),
        (Scope::Cpus, Some(cpus)) if !options.all_cpus => format!("'CPU(s) {cpus}'"),
        (Scope::Cpus, _) => "'system wide'".into(),
        (Scope::Workload, _) => {
            let words = options.workload.iter().map(escape_prose);
            format!("'{}'", words.collect::<Vec<_>>().join(" "))
        }
    }
}

#[derive(Clone, Copy)]
pub struct CpuTime {
    pub user: Duration,
    pub system: Duration,
}

impl CpuTime {
    pub fn since(self, earlier: Self) -> Self {
        Self { user: self.user - earlier.user, system: self.system - earlier.system }
    }
}

pub struct Printer {
    format: Format,
    pub lines: Vec<Line>,
    label_names: Arc<[String]>,
    title: String,
    per_cpu: bool,
    is_repeated: bool,
    has_errors: bool,
    /// Each with what is printed after its value.
    metrics: Vec<(Metric, String)>,
}

/// All that one line says.
#[derive(Clone, Copy)]
struct LineValues<'a> {
    time: Option<Duration>,
    cpu: Option<Cpu>,
    cell: &'a Cell,
    event: &'a Event,
    /// Empty for a line without one among lines that have.
    cgroup: Option<&'a str>,
    error_percent: Option<f64>,
    /// Under the overhead cap, every line has a field for its error.
    has_errors: bool,
    comment: Option<Comment<'a>>,
    /// The line is for a metric that cannot be computed, and has this name for its event's.
    missing_metric: Option<&'a str>,
    /// The line only adds a comment to the one above.
    is_continuation: bool,
    labels: Option<&'a Labels>,
    label_names: &'a [String],
}

fn unit(event: &Event) -> &str {
    if event.is_time() { "msec" } else { &event.unit }
}

impl LineValues<'_> {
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
        if let Some(time) = self.time {
            write!(out, "{} ", timestamp(time))?;
        }
        if let Some(cpu) = self.cpu {
            write!(out, "CPU{:<7} ", cpu.0)?;
        }
        let name_width = if self.cell.value.is_some() { 32 } else { 25 };
        write!(
            out,
            "{:>18} {:unit_width$} {:name_width$}",
            self.own(grouped(&self.value(2, ""), thousands)),
            self.own(self.unit()),
            self.own(self.name())
        )?;
        if let Some(cgroup) = self.cgroup {
            write!(out, " {cgroup}")?;
        }
        if let Some(title) = self.labels.and_then(Labels::title) {
            write!(out, " ({title})")?;
        }
        let comment = self.comment.map(|Comment { value, decimals, suffix, unit }| {
            format!(" # {value:0$.decimals$}{suffix} {unit}", 5 + decimals)
        });
        write!(out, "{:35}", comment.unwrap_or_default())?;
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
        let mut fields = Vec::new();
        if let Some(time) = self.time {
            fields.push(timestamp(time));
        }
        if let Some(cpu) = self.cpu {
            fields.push(format!("CPU{cpu}"));
        }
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
            Some(Comment { value, decimals, unit, .. }) => {
                [format!("{value:.decimals$}"), unit.into()]
            }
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
        const IN_A_CONTINUATION: [&str; 5] =
            ["interval", "cpu", "cgroup", "metric-value", "metric-unit"];
        let text = |text: &str| serde_json::Value::from(text).to_string();
        let fields = [
            ("interval", self.time.map(|time| timestamp(time).trim_start().into())),
            ("cpu", self.cpu.map(|cpu| text(&cpu.to_string()))),
            ("counter-value", Some(text(&self.value(6, ".000000")))),
            ("unit", Some(text(self.unit()))),
            ("event", Some(text(self.name()))),
            ("cgroup", self.cgroup.map(text)),
            ("variance", self.error_percent.map(|error_percent| format!("{error_percent:.2}"))),
            ("event-runtime", Some(self.cell.running.rounded().to_string())),
            ("pcnt-running", Some(format!("{:.2}", self.percent()))),
            (
                "metric-value",
                Some(format!("{:.6}", self.comment.map_or(0.0, |comment| comment.value))),
            ),
            ("metric-unit", Some(text(self.comment.map_or("", |comment| comment.unit)))),
            ("error", self.sampling_error()),
        ];
        let fields: Vec<_> = fields
            .into_iter()
            .filter(|(key, _)| !self.is_continuation || IN_A_CONTINUATION.contains(key))
            .chain(self.names().map(|(name, value)| (name, value.map(text))))
            .filter_map(|(key, value)| Some(format!("\"{key}\" : {}", value?)))
            .collect();
        write!(out, "{{{}}}", fields.join(", "))
    }
}

fn timestamp(time: Duration) -> String {
    format!("{:6}.{:09}", time.as_secs(), time.subsec_nanos())
}

fn grouped(number: &str, thousands: &str) -> String {
    let whole = number.find(|c: char| !c.is_ascii_digit()).unwrap_or(number.len());
    let mut text = number.to_owned();
    for at in (1..whole).rev() {
        if (whole - at).is_multiple_of(3) {
            text.insert_str(at, thousands);
        }
    }
    text
}

impl Printer {
    pub fn new(
        options: &Options,
        lines: Vec<Line>,
        label_names: Arc<[String]>,
        metrics: &[Metric],
    ) -> Self {
        let captioned = |metric: &Metric| {
            let caption = format!("{}  {}", metric.unit, metric.name).trim_start().to_owned();
            (metric.clone(), escape_separator(options.field_separator.as_deref(), caption))
        };
        Self {
            metrics: metrics.iter().map(captioned).collect(),
            format: Format::of(options),
            lines,
            label_names,
            title: title(options),
            per_cpu: options.per_cpu,
            has_errors: options.max_overhead.is_some(),
            is_repeated: options.runs.is_some_and(|runs| runs > 1),
        }
    }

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
        let subject = |&(line, cpu): &(usize, _)| {
            (
                self.lines[line].event,
                self.lines[line].cgroup.as_ref().map(|cgroup| &cgroup.path),
                cpu,
            )
        };
        let values: FxHashMap<_, _> = means
            .cells
            .iter()
            .filter_map(|(key, cell)| Some((subject(key), cell.value?.get())))
            .collect();
        let unsupported = means.cells.iter().filter(|(_, cell)| cell.is_unsupported);
        let unsupported: FxHashSet<_> = unsupported.map(|(key, _)| subject(key).0).collect();
        let has_cgroups = self.has_cgroups();
        let unit_width = self.unit_width(events);
        for (key, cell) in &means.cells {
            let (event, cgroup, cpu) = subject(key);
            let comment = rules[event].zip(cell.value).and_then(|(rule, value)| {
                let divisor = rule.divisor.map_or(Some(means.elapsed_ns.get()), |divisor| {
                    values.get(&(divisor, cgroup, cpu)).copied()
                });
                rule.apply(value.get(), divisor?)
            });
            let shown = has_cgroups
                .then(|| self.lines[key.0].cgroup.as_ref().map_or("", |cgroup| &cgroup.shown));
            let error_percent =
                self.is_repeated.then(|| cell.value.unwrap_or_default().error_percent());
            let line = LineValues {
                time,
                cpu,
                cell,
                event: &events[event],
                cgroup: shown,
                error_percent,
                has_errors: self.has_errors,
                comment,
                missing_metric: None,
                is_continuation: false,
                labels: self.lines[key.0].labels.as_deref(),
                label_names: &self.label_names,
            };
            let value = |event: usize| {
                Some(values.get(&(event, cgroup, cpu))? * events[event].scale.unwrap_or(1.0))
            };
            let mut comments = Vec::new();
            let mut missing = Vec::new();
            for (metric, caption) in self.lines[key.0].metrics.iter().map(|&own| &self.metrics[own])
            {
                match metric.expression.evaluate(means.elapsed_ns.get() as u64, value) {
                    Some(value) => {
                        comments.push(Comment { value, decimals: 2, suffix: "", unit: caption })
                    }
                    // As in perf, nothing is printed for a share of no slots at all.
                    None if metric.unsupported.is_none()
                        && metric.expression.events().all(|event| value(event).is_some()) => {}
                    None => missing.push(metric),
                }
            }
            if comments.is_empty() {
                self.write_line(out, line, unit_width)?;
            }
            for (index, comment) in comments.into_iter().enumerate() {
                let line =
                    LineValues { comment: Some(comment), is_continuation: index > 0, ..line };
                self.write_line(out, line, unit_width)?;
            }
            for metric in missing {
                let is_unsupported = metric.unsupported.is_some()
                    || metric.expression.events().any(|event| unsupported.contains(&event));
                let cell = &Cell { is_unsupported, ..Cell::default() };
                let missing_metric = Some(metric.name.as_str());
                self.write_line(
                    out,
                    LineValues { cell, comment: None, missing_metric, ..line },
                    unit_width,
                )?;
            }
        }
        Ok(())
    }

    fn write_line(&self, out: &mut String, line: LineValues<'_>, unit_width: usize) -> Result {
        match &self.format {
            Format::Human { thousands } => line.human(out, thousands, unit_width)?,
            Format::Csv(separator) => line.csv(out, separator)?,
            Format::Json => line.json(out)?,
        }
        writeln!(out)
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
        if matches!(self.format, Format::Human { .. }) && number.is_multiple_of(25) {
            let cpu = if self.per_cpu { "CPU        " } else { "" };
            let width = self.unit_width(events);
            writeln!(out, "#           time {cpu}{:>18} {:>width$} events", "counts", "unit")?;
        }
        self.body(out, means, events, Some(time))
    }

    /// Whole runs. `cpu_time` is the workload's.
    pub fn summary(
        &self,
        out: &mut String,
        means: &Means,
        events: &[Event],
        cpu_time: Option<CpuTime>,
    ) -> Result {
        if !matches!(self.format, Format::Human { .. }) {
            return self.body(out, means, events, None);
        }
        let runs = if self.is_repeated { format!(" ({} runs)", means.runs) } else { String::new() };
        writeln!(out, "\n Performance counter stats for {}{runs}:\n", self.title)?;
        self.body(out, means, events, None)?;
        let seconds = means.elapsed_ns.get() / 1e9;
        let error = means.elapsed_ns.error() / 1e9;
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
        if let Some(cpu_time) = cpu_time
            && !self.is_repeated
        {
            let user = cpu_time.user.as_secs_f64();
            let system = cpu_time.system.as_secs_f64();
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
