//! The table for people. The cgroup comes last, because a container's path is wider than a screen.

use std::{
    cmp::Reverse,
    fmt::Write as _,
    io::{self, Write as _},
};

use unicode_width::UnicodeWidthStr as _;

use super::{
    Lines,
    numbers::{MIN_WIDTH, figure, magnitude, time},
    timestamp,
};
use crate::{
    events::{Event, Metric},
    labels::Labels,
    model::{Count, Report, Row, Status},
};

pub enum Column<'a> {
    Cpu,
    Event(usize, &'a Event),
    Figure(&'a Metric),
    Name,
}

pub const ESTIMATE: &str = "~ marks an estimate: the counter took turns with others";

/// The spaces that fill a cell up to its column's width. One very wide cell does not widen all.
pub fn room(cell: &str, width: usize) -> usize {
    const WIDEST: usize = 256;
    width.min(WIDEST).saturating_sub(cell.width())
}

impl<'a> Column<'a> {
    pub fn of_numbers(events: &'a [Event], figures: &'a [Metric]) -> impl Iterator<Item = Self> {
        let counted = events.iter().enumerate().map(|(index, event)| Self::Event(index, event));
        counted.chain(figures.iter().map(Self::Figure))
    }

    pub fn heading(&self) -> String {
        match self {
            Self::Cpu => "cpu".into(),
            Self::Name => "name".into(),
            Self::Event(_, event) if matches!(event.unit.as_str(), "" | "ns") => event.name.clone(),
            Self::Event(_, event) => format!("{} ({})", event.name, event.unit),
            Self::Figure(metric) => metric.heading.clone(),
        }
    }

    fn pad(&self, out: &mut Vec<u8>, cell: &str, width: usize) -> io::Result<()> {
        let room = room(cell, width);
        match self {
            Self::Name => write!(out, "{cell}{:room$}  ", ""),
            _ => write!(out, "{:room$}{cell}  ", ""),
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
            Self::Event(index, event) => {
                let count = &row.counts()[index];
                text.push_str(mark(count));
                match (count.value, event.scale) {
                    (None, _) => text.write_str(count.status.as_str()),
                    (Some(value), Some(scale)) => figure(text, value as f64 * scale),
                    (Some(value), None) if event.unit == "ns" => time(text, value),
                    (Some(value), None) => magnitude(text, value),
                }
            }
            Self::Figure(metric) => match row.figure(metric) {
                None => text.write_str("-"),
                Some(value) => {
                    text.extend(
                        metric.expression.events().map(|event| mark(&row.counts()[event])).max(),
                    );
                    figure(text, value)
                }
            },
        };
    }
}

pub(super) fn write(lines: &mut Lines<'_>, report: &Report, is_first: bool) -> io::Result<()> {
    let (events, figures) = (report.events().events(), report.events().figures());
    let mut rows: Vec<_> = report.rows().collect();
    let first_counted =
        report.counts_at_rest().iter().position(|count| count.value.is_some()).unwrap_or(0);
    rows.sort_by_key(|row| {
        (!row.cgroup().starts_with('/'), Reverse(row.counts()[first_counted].value))
    });

    let cpu = rows.iter().any(|row| row.cpu().is_some()).then_some(Column::Cpu);
    let name = (!report.label_names().is_empty()).then_some(Column::Name);
    let columns: Vec<_> = Column::of_numbers(events, &figures).chain(cpu).chain(name).collect();
    let mut cell = String::new();
    let width = |column: &Column<'_>| {
        let least =
            column.heading().width().max(if matches!(column, Column::Cpu) { 0 } else { MIN_WIDTH });
        rows.iter().fold(least, |widest, &row| {
            column.cell(row, &mut cell);
            widest.max(cell.width())
        })
    };
    let widths: Vec<_> = columns.iter().map(width).collect();

    let gap = if is_first { "" } else { "\n" };
    writeln!(
        lines.buffer,
        "{gap}{:.3} s up to {}",
        report.duration().as_secs_f64(),
        timestamp(report, 3)
    )?;
    for (column, width) in columns.iter().zip(&widths) {
        column.pad(lines.buffer, &column.heading(), *width)?;
    }
    writeln!(
        lines.buffer,
        "{}",
        if rows.iter().any(|row| row.pid().is_some()) { "pid" } else { "cgroup" }
    )?;
    for &row in &rows {
        for (column, width) in columns.iter().zip(&widths) {
            column.cell(row, &mut cell);
            column.pad(lines.buffer, &cell, *width)?;
        }
        match row.pid() {
            Some(pid) => writeln!(lines.buffer, "{pid}")?,
            None => writeln!(lines.buffer, "{}", row.cgroup())?,
        }
        lines.pass_on_if_full()?;
    }
    if rows.is_empty() {
        writeln!(lines.buffer, "(no cgroup is chosen that exists and is not excluded)")?;
    }
    if rows.iter().flat_map(|row| row.counts()).any(|count| count.status == Status::Scaled) {
        writeln!(lines.buffer, "{ESTIMATE}")?;
    }
    Ok(())
}
