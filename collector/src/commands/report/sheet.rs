//! Totals as cells, for the table and for the page.

use std::{cmp::Reverse, fmt::Write as _};

use serde::Serialize;
use unicode_width::UnicodeWidthStr as _;

use super::{
    coverage::moment,
    groups::{CGROUP, CPU, Grouping, HOST},
    totals::{Summary, Total},
};
use crate::{
    Labels,
    model::{Row, Status},
    output::table::{Column, ESTIMATE, room},
};

#[derive(Serialize)]
pub struct Line {
    /// Each as it is shown, and as it is sorted.
    pub figures: Vec<(String, Option<f64>)>,
    pub names: Vec<String>,
}

#[derive(Serialize)]
pub struct Sheet {
    pub title: String,
    pub figures: Vec<String>,
    pub names: Vec<String>,
    pub lines: Vec<Line>,
    pub notes: Vec<String>,
}

pub fn title(summary: &Summary) -> String {
    let (stretch, hosts) = (summary.stretch(), Vec::from_iter(summary.hosts.keys()));
    let place =
        if let [host] = hosts[..] { host.to_string() } else { format!("{} hosts", hosts.len()) };
    format!(
        "{:.3} s on {place}, from {} to {}",
        stretch.duration().as_secs_f64(),
        moment(stretch.start),
        moment(stretch.end)
    )
}

/// A column's number, in its unit.
pub fn number(column: &Column<'_>, row: Row<'_>) -> Option<f64> {
    match *column {
        Column::Event(index, event) => {
            Some(row.counts()[index].value? as f64 * event.scale.unwrap_or(1.0))
        }
        Column::Figure(metric) => row.figure(metric),
        Column::Cpu | Column::Name => None,
    }
}

/// The columns that say which group a line is for.
pub struct Naming(pub Vec<String>);

const NAME: &str = "name";

fn title_of(total: &Total) -> Option<String> {
    total.row().labels().and_then(Labels::title)
}

impl Naming {
    pub fn new(grouping: &Grouping, summaries: &[Summary]) -> Self {
        let has_hosts =
            summaries.iter().any(|summary| summary.hosts.len() > 1) || summaries.len() > 1;
        let is_alone = grouping.names.is_empty() && !grouping.has(CGROUP);
        let has_titles = summaries
            .iter()
            .flat_map(|summary| &summary.totals)
            .any(|total| title_of(total).is_some());
        let mut fields =
            Vec::from_iter((grouping.has(HOST) && (has_hosts || is_alone)).then_some(HOST));
        fields.extend(grouping.has(CPU).then_some(CPU));
        fields.extend(grouping.names.iter().map(String::as_str));
        fields.extend(
            [NAME]
                .into_iter()
                .filter(|_| has_titles)
                .chain([CGROUP])
                .filter(|_| grouping.has(CGROUP)),
        );
        Self(fields.into_iter().map(Into::into).collect())
    }

    pub fn of(&self, total: &Total) -> Vec<String> {
        let Total { group, .. } = total;
        let name = |field: &String| match field.as_str() {
            HOST => group.host.to_string(),
            CPU => group.cpu.map_or("-".into(), |cpu| cpu.to_string()),
            NAME => title_of(total).unwrap_or_default(),
            CGROUP => group.pid.map_or(group.cgroup.to_string(), |pid| format!("pid {pid}")),
            _ => total.row().labels().and_then(|labels| labels.get(field)).unwrap_or("-").into(),
        };
        let mut names: Vec<_> = self.0.iter().map(name).collect();
        // `(idle)`, which has no column to be named in.
        if let Some(last) =
            names.last_mut().filter(|last| !group.cgroup.is_empty() && **last != *group.cgroup)
        {
            *last = format!("{last} {}", group.cgroup).trim_start_matches("- ").into();
        }
        names
    }
}

/// The largest first, by the first event that has values.
pub fn ranked(summary: &Summary) -> (Vec<&Total>, usize) {
    let has_values = |&event: &usize| {
        summary.totals.iter().any(|total| total.row().counts()[event].value > Some(0))
    };
    let first = (0..summary.events.events().len()).find(has_values).unwrap_or(0);
    let mut totals = Vec::from_iter(&summary.totals);
    totals.sort_by_key(|total| {
        (total.group.cgroup.starts_with('('), Reverse(total.row().counts()[first].value))
    });
    (totals, first)
}

impl Sheet {
    pub fn of_totals(summary: &Summary, naming: &Naming) -> Self {
        let figures = summary.events.figures();
        let columns = Vec::from_iter(Column::of_numbers(summary.events.events(), &figures));
        let line = |total: &Total| {
            let cell = |column: &Column<'_>| {
                let mut text = String::new();
                column.cell(total.row(), &mut text);
                (text, number(column, total.row()))
            };
            Line { figures: columns.iter().map(cell).collect(), names: naming.of(total) }
        };
        let is_scaled = summary
            .totals
            .iter()
            .flat_map(|total| total.row().counts())
            .any(|count| count.status == Status::Scaled);
        Self {
            title: title(summary),
            figures: columns.iter().map(Column::heading).collect(),
            names: naming.0.clone(),
            lines: ranked(summary).0.into_iter().map(line).collect(),
            notes: Vec::from_iter(is_scaled.then(|| ESTIMATE.into())),
        }
    }

    /// The names come last, as in the main command's table.
    pub fn to_text(&self) -> String {
        let figures = |line: &Line| line.figures.iter().map(|(text, _)| text.clone()).collect();
        let lines = self.lines.iter().map(|line| [figures(line), line.names.clone()].concat());
        let rows: Vec<_> =
            [[&self.figures[..], &self.names].concat()].into_iter().chain(lines).collect();
        let width = |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or(0);
        let widths: Vec<_> = (0..rows[0].len()).map(width).collect();
        let mut text = format!("{}\n", self.title);
        for row in &rows {
            for (column, cell) in row.iter().enumerate() {
                let room = room(cell, widths[column]);
                // Writing to a `String` cannot fail.
                let _ = match column {
                    _ if column < self.figures.len() => write!(text, "{:room$}{cell}  ", ""),
                    _ if column + 1 < row.len() => write!(text, "{cell}{:room$}  ", ""),
                    _ => text.write_str(cell),
                };
            }
            text.push('\n');
        }
        self.notes.iter().fold(text, |text, note| text + note + "\n")
    }
}
