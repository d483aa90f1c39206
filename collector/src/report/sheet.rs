//! Totals as cells, for the table and for the page.

use std::cmp::Reverse;

use anyhow::Result;
use serde::Serialize;

use super::{
    coverage::format_time,
    groups::{CGROUP, CPU, Grouping, HOST},
    options::SortKey,
    totals::{Summary, Total},
};
use crate::{
    error::Failure,
    labels::Labels,
    model::{Blocker, Row, Status},
    output::{
        layout::{ColumnLayout, TableLayout},
        numbers,
        table::{Column, ESTIMATE, INTERVAL},
    },
    text::{escape_os, nearest, suggest},
};

/// The colour of a line of a comparison on the page.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Tone {
    Worse,
    Better,
}

#[derive(Serialize)]
pub struct Line {
    /// The text of each, and the value that the page sorts by.
    pub numbers: Vec<(String, Option<f64>)>,
    pub names: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tone: Option<Tone>,
}

#[derive(Serialize)]
pub struct Sheet {
    pub title: String,
    /// The headings of the columns of numbers, and of names.
    pub numbers: Vec<String>,
    pub names: Vec<String>,
    pub lines: Vec<Line>,
    pub notes: Vec<String>,
}

pub fn title(summary: &Summary) -> String {
    let span = summary.span();
    let hosts = Vec::from_iter(summary.hosts.keys());
    let place =
        if let [host] = hosts[..] { host.to_string() } else { format!("{} hosts", hosts.len()) };
    format!(
        "{:.3} s on {place}, from {} to {}",
        span.duration().as_secs_f64(),
        format_time(span.start),
        format_time(span.end)
    )
}

/// A column's number, in its unit.
pub fn number(column: &Column<'_>, row: Row<'_>) -> Option<f64> {
    match *column {
        Column::Event(index, event) => {
            Some(row.counts()[index].value? as f64 * event.scale.unwrap_or(1.0))
        }
        Column::Metric(metric) => row.figure(row.report().own(metric)),
        Column::Cpu | Column::Name => None,
    }
}

/// The columns that say which group a line is for.
pub struct NameColumns(pub Vec<String>);

const NAME: &str = "name";

fn title_of(total: &Total) -> Option<String> {
    total.row().labels().and_then(Labels::title)
}

impl NameColumns {
    pub fn new(grouping: &Grouping, summaries: &[Summary]) -> Self {
        let has_several_hosts =
            summaries.iter().any(|summary| summary.hosts.len() > 1) || summaries.len() > 1;
        let has_no_other_name = grouping.names.is_empty() && !grouping.has(CGROUP);
        let has_titles = summaries
            .iter()
            .flat_map(|summary| &summary.totals)
            .any(|total| title_of(total).is_some());
        let mut fields = Vec::new();
        if grouping.has(HOST) && (has_several_hosts || has_no_other_name) {
            fields.push(HOST);
        }
        if grouping.has(CPU) {
            fields.push(CPU);
        }
        fields.extend(grouping.names.iter().map(String::as_str));
        if grouping.has(CGROUP) {
            if has_titles {
                fields.push(NAME);
            }
            fields.push(CGROUP);
        }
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
        // Without a cgroup column, `(idle)` is appended to the last name.
        if let Some(last) =
            names.last_mut().filter(|last| !group.cgroup.is_empty() && **last != *group.cgroup)
        {
            *last = format!("{last} {}", group.cgroup).trim_start_matches("- ").into();
        }
        names
    }
}

/// The index of each line, in the order in which they are to be shown.
pub struct Order(Vec<usize>);

impl Order {
    pub fn apply<T>(&self, items: Vec<T>) -> Vec<T> {
        let mut items = Vec::from_iter(items.into_iter().map(Some));
        self.0.iter().filter_map(|&index| items[index].take()).collect()
    }
}

/// Puts the totals in the order of one of the table's columns.
pub fn sort(summary: &mut Summary, key: &SortKey, name_columns: &NameColumns) -> Result<()> {
    summary.is_sorted = true;
    let metrics = summary.events.all_metrics();
    let named =
        Column::of_numbers(summary.events.events(), &metrics).find(|own| own.is_named(&key.column));
    let key = SortKey { column: named.map_or(key.column.clone(), |own| own.heading()), ..*key };
    let order = Sheet::of_totals(summary, name_columns).order_by(&key)?;
    summary.totals = order.apply(std::mem::take(&mut summary.totals));
    Ok(())
}

/// The totals, and the first event with values. Unless they are sorted, its largest come first.
pub fn ranked(summary: &Summary) -> (Vec<&Total>, usize) {
    let has_values = |&event: &usize| {
        summary.totals.iter().any(|total| total.row().counts()[event].value > Some(0))
    };
    let first = (0..summary.events.events().len()).find(has_values).unwrap_or(0);
    let mut totals = Vec::from_iter(&summary.totals);
    if !summary.is_sorted {
        totals.sort_by_key(|total| {
            (total.group.cgroup.starts_with('('), Reverse(total.row().counts()[first].value))
        });
    }
    (totals, first)
}

/// The cgroup that a row has waited longest behind, and for how long.
fn largest_blocker(row: Row<'_>) -> (String, Option<f64>) {
    match row.waits().and_then(|waits| waits.ranked().into_iter().next()) {
        Some((path, Blocker { waited_ns, labels, .. })) => {
            let time = numbers::shown(numbers::time, *waited_ns);
            (format!("{} {time}", labels.name_or_path(path)), Some(*waited_ns as f64))
        }
        None => ("-".into(), None),
    }
}

impl Sheet {
    pub fn of_totals(summary: &Summary, name_columns: &NameColumns) -> Self {
        let metrics = summary.events.all_metrics();
        let columns = Vec::from_iter(Column::of_numbers(summary.events.events(), &metrics));
        let has_waits = summary.totals.iter().any(|total| total.report.has_waits());
        let line = |total: &Total| {
            let cell = |column: &Column<'_>| {
                let mut text = String::new();
                column.cell(total.row(), &mut text);
                (text, number(column, total.row()))
            };
            let mut numbers = Vec::from_iter(columns.iter().map(cell));
            if has_waits {
                numbers.push(largest_blocker(total.row()));
            }
            Line { numbers, names: name_columns.of(total), tone: None }
        };
        let mut headings = Vec::from_iter(columns.iter().map(Column::heading));
        if has_waits {
            headings.push("most behind".into());
        }
        let is_scaled = summary
            .totals
            .iter()
            .flat_map(|total| total.row().counts())
            .any(|count| count.status == Status::Scaled);
        let mut notes = Vec::from_iter(is_scaled.then(|| ESTIMATE.into()));
        if is_scaled && summary.events.has_errors() {
            notes.push(INTERVAL.into());
        }
        Self {
            title: title(summary),
            numbers: headings,
            names: name_columns.0.clone(),
            lines: ranked(summary).0.into_iter().map(line).collect(),
            notes,
        }
    }

    /// Lines without a value come last.
    pub fn order_by(&self, key: &SortKey) -> Result<Order, Failure> {
        let find =
            |all: &[String]| all.iter().position(|own| own.eq_ignore_ascii_case(&key.column));
        let mut order = Vec::from_iter(0..self.lines.len());
        if let Some(column) = find(&self.numbers) {
            let sign = if key.is_ascending == Some(true) { 1.0 } else { -1.0 };
            let value = |line: usize| {
                self.lines[line].numbers[column].1.map_or(f64::INFINITY, |own| sign * own)
            };
            order.sort_by(|&a, &b| value(a).total_cmp(&value(b)));
        } else if let Some(column) = find(&self.names) {
            // A CPU's number is a name too.
            let name = |line: usize| &self.lines[line].names[column];
            order.sort_by_key(|&line| (name(line).parse::<u64>().ok(), name(line)));
            if key.is_ascending == Some(false) {
                order.reverse();
            }
        } else {
            let all = [&self.numbers[..], &self.names].concat();
            let hint =
                suggest(nearest(&key.column, &all), &format!("use one of {}", all.join(", ")));
            let what = format!("the table has no column {} to sort by", escape_os(&key.column));
            return Err(Failure::usage(what).with_hint(hint));
        }
        Ok(Order(order))
    }

    /// The names come last, as in the main command's table.
    pub fn to_text(&self) -> String {
        let mut rows = vec![Vec::from_iter(self.numbers.iter().chain(&self.names))];
        for line in &self.lines {
            rows.push(line.numbers.iter().map(|(text, _)| text).chain(&line.names).collect());
        }
        let numbers = self.numbers.iter().map(|_| ColumnLayout::RIGHT);
        let names = self.names.iter().map(|_| ColumnLayout::LEFT);
        let table = TableLayout::new(numbers.chain(names)).render(&rows);
        let mut text = format!("{}\n{table}", self.title);
        for note in &self.notes {
            text.push_str(note);
            text.push('\n');
        }
        text
    }
}
