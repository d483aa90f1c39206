//! The table for people. The cgroup comes last, because a container's path is wider than a screen.

use std::{
    cmp::Reverse,
    fmt::{self, Write as _},
    io::{self, Write as _},
};

use super::{
    fields::timestamp,
    layout::{ColumnLayout, TableLayout},
    line_buffer::LineBuffer,
    numbers::{MIN_WIDTH, decimal, magnitude, time},
};
use crate::{
    events::{Event, Metric},
    labels::Labels,
    model::{Count, Report, Row, RunNumber, Status},
};

pub enum Column<'a> {
    Cpu,
    Event(usize, &'a Event),
    Metric(&'a Metric),
    Name,
}

pub const ESTIMATE: &str =
    "~ marks an estimate: a hardware counter was shared, or time slices were sampled";

pub const INTERVAL: &str = "± gives its 95% confidence interval";

impl<'a> Column<'a> {
    pub fn of_numbers(events: &'a [Event], metrics: &'a [Metric]) -> impl Iterator<Item = Self> {
        // The events that only a metric needs would make the table wider than any screen.
        let named = events.iter().enumerate().filter(|(_, event)| !event.is_operand);
        let counted = named.map(|(index, event)| Self::Event(index, event));
        counted.chain(metrics.iter().map(Self::Metric))
    }

    pub fn heading(&self) -> String {
        match self {
            Self::Cpu => "cpu".into(),
            Self::Name => "name".into(),
            Self::Event(_, event) if matches!(event.unit.as_str(), "" | "ns") => event.name.clone(),
            Self::Event(_, event) => format!("{} ({})", event.name, event.unit),
            Self::Metric(metric) => metric.heading.clone(),
        }
    }

    /// Whether a user who writes `name` means this column.
    pub fn is_named(&self, name: &str) -> bool {
        self.heading().eq_ignore_ascii_case(name)
            || match self {
                Self::Event(_, event) => event.name == name || event.is_also_called(name),
                Self::Metric(metric) => metric.name.eq_ignore_ascii_case(name),
                Self::Cpu | Self::Name => false,
            }
    }

    fn layout(&self) -> ColumnLayout {
        match self {
            Self::Cpu => ColumnLayout::RIGHT,
            Self::Name => ColumnLayout::LEFT.min_width(MIN_WIDTH),
            Self::Event(..) | Self::Metric(_) => ColumnLayout::RIGHT.min_width(MIN_WIDTH),
        }
    }

    /// Replaces `text` with this column's cell.
    pub fn cell(&self, row: Row<'_>, text: &mut String) {
        text.clear();
        let mark = |count: &Count| if count.status == Status::Scaled { "~" } else { "" };
        // Writing to a `String` cannot fail.
        let _ = match *self {
            Self::Cpu => row.cpu().map_or(Ok(()), |cpu| write!(text, "{cpu}")),
            Self::Name => text.write_str(&row.labels().and_then(Labels::title).unwrap_or_default()),
            Self::Event(_, event) if !row.has(event) => text.write_str("-"),
            Self::Event(index, event) => {
                let count = &row.counts()[index];
                text.push_str(mark(count));
                push_count(text, event, count)
            }
            Self::Metric(metric) => {
                let metric = row.report().own(metric);
                match row.figure(metric) {
                    None if row.has_metric(metric) && row.lacks(metric) => {
                        text.write_str(Status::NotSupported.as_str())
                    }
                    None => text.write_str("-"),
                    Some(value) => {
                        let events = metric.expression.events();
                        text.extend(events.map(|event| mark(&row.counts()[event])).max());
                        decimal(text, value)
                    }
                }
            }
        };
    }
}

/// Appends the value, and an estimate's error: as a percentage, unless it is larger than the value.
fn push_count(text: &mut String, event: &Event, count: &Count) -> fmt::Result {
    let push = |text: &mut String, value: u64| match event.scale {
        Some(scale) => decimal(text, value as f64 * scale),
        None if event.unit == "ns" => time(text, value),
        None => magnitude(text, value),
    };
    let Some(value) = count.value else { return text.write_str(count.status.as_str()) };
    push(text, value)?;
    if count.error > value {
        text.push('±');
        push(text, count.error)?;
    } else if count.error > 0 {
        write!(text, "±{}%", (100 * u128::from(count.error)).div_ceil(value.into()))?;
    }
    Ok(())
}

/// Sets a cell for each column, and a last one for the cgroup or the process.
fn fill_cells(cells: &mut [String], columns: &[Column<'_>], row: Row<'_>) {
    for (column, cell) in columns.iter().zip(&mut *cells) {
        column.cell(row, cell);
    }
    let last = &mut cells[columns.len()];
    match row.pid() {
        Some(pid) => *last = pid.to_string(),
        None => row.cgroup().clone_into(last),
    }
}

pub(super) fn write(lines: &mut LineBuffer<'_>, report: &Report, is_first: bool) -> io::Result<()> {
    let events = report.events().events();
    let metrics = report.events().all_metrics();
    let mut rows: Vec<_> =
        report.rows().filter(|row| events.iter().any(|own| row.has(own))).collect();
    let first_counted =
        report.counts_at_rest().iter().position(|count| count.value.is_some()).unwrap_or(0);
    rows.sort_by_key(|row| {
        (!row.cgroup().starts_with('/'), Reverse(row.counts()[first_counted].value))
    });

    let cpu = rows.iter().any(|row| row.cpu().is_some()).then_some(Column::Cpu);
    let name = (!report.label_names().is_empty()).then_some(Column::Name);
    let columns: Vec<_> = Column::of_numbers(events, &metrics).chain(cpu).chain(name).collect();
    let has_processes = rows.iter().any(|row| row.pid().is_some());
    let mut headings: Vec<_> = columns.iter().map(Column::heading).collect();
    headings.push(if has_processes { "pid" } else { "cgroup" }.into());

    // A report can have very many rows, so their cells are made twice instead of being kept.
    let mut layout =
        TableLayout::new(columns.iter().map(Column::layout).chain([ColumnLayout::LEFT]));
    let mut cells = vec![String::new(); headings.len()];
    layout.fit(&headings);
    for &row in &rows {
        fill_cells(&mut cells, &columns, row);
        layout.fit(&cells[..columns.len()]);
    }

    let gap = if is_first { "" } else { "\n" };
    let run = match report.run {
        Some(RunNumber::Known(number)) => format!("run {number}: "),
        Some(RunNumber::Unfinished) => "unfinished run: ".into(),
        None => String::new(),
    };
    writeln!(
        lines.buffer,
        "{gap}{run}{:.3} s up to {}",
        report.duration().as_secs_f64(),
        timestamp(report, 3)
    )?;
    let mut line = String::new();
    layout.push_line(&mut line, &headings);
    lines.buffer.extend_from_slice(line.as_bytes());
    for &row in &rows {
        fill_cells(&mut cells, &columns, row);
        line.clear();
        layout.push_line(&mut line, &cells);
        lines.buffer.extend_from_slice(line.as_bytes());
        lines.flush_if_full()?;
    }
    if rows.is_empty() {
        writeln!(lines.buffer, "(no rows: no selected cgroup exists, or all are excluded)")?;
    }
    if rows.iter().flat_map(|row| row.counts()).any(|count| count.status == Status::Scaled) {
        writeln!(lines.buffer, "{ESTIMATE}")?;
        if report.events().has_errors() {
            writeln!(lines.buffer, "{INTERVAL}")?;
        }
    }
    Ok(())
}
