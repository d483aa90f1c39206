//! The table for people. The cgroup comes last, because a container's path is wider than a screen.

use std::{
    cmp::Reverse,
    fmt::Write as _,
    io::{self, Write as _},
};

use unicode_width::UnicodeWidthStr as _;

use super::{Lines, timestamp};
use crate::{
    events::{Event, Metric},
    labels::Labels,
    ledger::{Count, Report, Row, Status},
};

/// Room for any count, so that the columns of one report lie under those of the last.
const MIN_WIDTH: usize = 7;

enum Column<'a> {
    Cpu,
    Event(usize, &'a Event),
    Figure(&'a Metric),
    Name,
}

impl Column<'_> {
    fn heading(&self) -> String {
        match self {
            Self::Cpu => "cpu".into(),
            Self::Name => "name".into(),
            Self::Event(_, event) if matches!(event.unit.as_str(), "" | "ns") => event.name.clone(),
            Self::Event(_, event) => format!("{} ({})", event.name, event.unit),
            Self::Figure(metric) => metric.heading.clone(),
        }
    }

    fn pad(&self, out: &mut Vec<u8>, cell: &str, width: usize) -> io::Result<()> {
        let room = width - cell.width();
        match self {
            Self::Name => write!(out, "{cell}{:room$}  ", ""),
            _ => write!(out, "{:room$}{cell}  ", ""),
        }
    }

    /// Replaces `text` with this column's cell.
    fn cell(&self, row: Row<'_>, text: &mut String) {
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

pub fn write(lines: &mut Lines<'_>, report: &Report, is_first: bool) -> io::Result<()> {
    let (events, figures) = (report.events().events(), report.events().figures());
    let mut rows: Vec<_> = report.rows().collect();
    let first_counted =
        report.counts_at_rest().iter().position(|count| count.value.is_some()).unwrap_or(0);
    rows.sort_by_key(|row| {
        (!row.cgroup().starts_with('/'), Reverse(row.counts()[first_counted].value))
    });

    let cpu = rows.iter().any(|row| row.cpu().is_some()).then_some(Column::Cpu);
    let name = (!report.label_names().is_empty()).then_some(Column::Name);
    let counted = events.iter().enumerate().map(|(index, event)| Column::Event(index, event));
    let columns: Vec<_> =
        counted.chain(figures.iter().map(Column::Figure)).chain(cpu).chain(name).collect();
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
        writeln!(lines.buffer, "~ marks an estimate: the counter took turns with others")?;
    }
    Ok(())
}

/// Three significant digits, in the first of `units`, each a thousand times the last, that has room.
fn in_units(text: &mut String, mut value: f64, units: &[&str]) -> std::fmt::Result {
    let mut unit = 0;
    while value.abs() >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / 1000.0, unit + 1);
    }
    let decimals = usize::from(value.abs() < 99.95) + usize::from(value.abs() < 9.995);
    write!(text, "{value:.decimals$}{}", units[unit])
}

const PREFIXES: [&str; 7] = ["", "k", "M", "G", "T", "P", "E"];

fn magnitude(text: &mut String, count: u64) -> std::fmt::Result {
    if count < 100_000 { write!(text, "{count}") } else { in_units(text, count as f64, &PREFIXES) }
}

fn time(text: &mut String, ns: u64) -> std::fmt::Result {
    match ns {
        0 => text.write_str("0"),
        1..1000 => write!(text, "{ns}ns"),
        _ => in_units(text, ns as f64, &["ns", "us", "ms", "s"]),
    }
}

fn figure(text: &mut String, value: f64) -> std::fmt::Result {
    match value.abs() {
        0.0 => text.write_str("0"),
        ..0.0005 if value > 0.0 => text.write_str("<0.001"),
        ..0.9995 => write!(text, "{value:.3}"),
        ..1e21 => in_units(text, value, &PREFIXES),
        _ => write!(text, "{value:.2e}"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn shown<T>(write: fn(&mut String, T) -> std::fmt::Result, value: T) -> String {
        let mut text = String::new();
        write(&mut text, value).unwrap();
        text
    }

    #[test]
    fn rounding_carries_into_the_next_unit() {
        assert_eq!(
            [99_999, 999_499, 999_500, u64::MAX].map(|count| shown(magnitude, count)),
            ["99999", "999k", "1.00M", "18.4E"]
        );
        assert_eq!(
            [999, 9_996_000, 999_600_000, 7_200_000_000_000].map(|ns| shown(time, ns)),
            ["999ns", "10.0ms", "1.00s", "7200s"]
        );
        assert_eq!(
            [0.0, 0.0001, 0.25, 0.9999, -1234.0].map(|value| shown(figure, value)),
            ["0", "<0.001", "0.250", "1.00", "-1.23k"]
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_magnitude_is_short_and_within_half_a_percent(count: u64, shift in 0..64u32) {
            let (count, text) = (count >> shift, shown(magnitude, count >> shift));
            let digits = text.trim_end_matches(char::is_alphabetic);
            let power = PREFIXES.iter().position(|&prefix| prefix == &text[digits.len()..]).unwrap();
            let read = digits.parse::<f64>().unwrap() * 1000f64.powi(power as i32);
            prop_assert!(text.len() < MIN_WIDTH && (read - count as f64).abs() <= 0.005 * count as f64);
        }
    }
}
