//! What the formats have in common: rows of cells, in the order of our fields.

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::gaps::CoveredTime;
use crate::{
    error::Failure,
    labels::{MAX_FIELDS, is_label},
    output::{ERROR, FIELDS, FORMULA, Origin, RUN, WAIT_HISTOGRAM, WAITED_BEHIND},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell<'a> {
    Null,
    Integer(i128),
    Float(f64),
    Text(&'a [u8]),
    /// Nanoseconds since 1970.
    Time(i64),
}

/// The times, in nanoseconds since 1970, at which the intervals that are wanted end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    pub after: i64,
    pub until: i64,
}

impl Period {
    pub const ALL: Self = Self { after: i64::MIN, until: i64::MAX };

    pub fn overlaps(self, first: i64, last: i64) -> bool {
        last > self.after && first <= self.until
    }
}

/// Which report a row belongs to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReportKey {
    pub time: i64,
    pub host: Arc<str>,
}

/// What a reader needs. A table may skip the rest, but does not have to.
#[derive(Clone, Copy)]
pub struct ReadOptions {
    pub period: Period,
    /// Only the time, duration, host and CPU of each report's first row are needed.
    pub is_scanning: bool,
}

impl ReadOptions {
    pub const ALL: Self = Self { period: Period::ALL, is_scanning: false };
}

/// Where a row starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// A byte offset in text or in a journal, or the number of a row group in Parquet.
    pub offset: u64,
    /// The line number in text, or the row's number within its row group.
    pub row: u64,
    /// In CSV, the byte offset of the row's header.
    pub header_offset: u64,
}

pub trait Table: Send {
    /// Goes to the next row, if there is one.
    fn advance(&mut self) -> Result<bool>;
    /// By the place of its field in `FIELDS`, and then in [`Self::labels`].
    fn cell(&self, field: usize) -> Cell<'_>;
    fn labels(&self) -> &[String];
    fn position(&self) -> Position;
    /// The next row is then the one that was there.
    fn seek(&mut self, position: Position) -> Result<()>;
    /// The row as a message names it.
    fn place(&self) -> String;
    /// Roughly how many of the file's bytes have been read.
    fn bytes_read(&self) -> u64;

    /// Whether the file has ended within this row.
    fn is_truncated(&self) -> bool {
        false
    }

    fn origin(&self) -> Origin {
        Origin::default()
    }

    /// Adds the intervals of `period` that the file lists as counted but without rows. It is called
    /// after the last row.
    fn add_empty_intervals(&self, _period: Period, _covered: &mut CoveredTime) {}

    /// It is called after the last row.
    fn warning(&self) -> Option<String> {
        None
    }
}

/// Derived metrics are included. It is twice what one run can have, because runs may be joined.
const MAX_EVENTS: usize = 512;

pub fn check_events(count: usize) -> Result<()> {
    ensure!(
        count <= MAX_EVENTS,
        Failure::new(format!("the rows have more than {MAX_EVENTS} different events"))
            .with_hint("report runs with different events separately")
    );
    Ok(())
}

/// Whether a field beyond `FIELDS` is read. [`Table::labels`] has these.
pub fn is_further_field(name: &str) -> bool {
    is_label(name) || [RUN, ERROR, WAITED_BEHIND, WAIT_HISTOGRAM, FORMULA].contains(&name)
}

pub fn check_labels(count: usize) -> Result<()> {
    ensure!(
        count <= MAX_FIELDS,
        Failure::new(format!("the rows have more than {MAX_FIELDS} fields for names and labels"))
            .with_hint("remove some of the label_ fields")
    );
    Ok(())
}

/// Which of a file's columns holds each field.
#[derive(Clone, Debug, Default)]
pub struct Layout {
    pub columns: Vec<Option<usize>>,
    pub labels: Vec<String>,
}

impl Layout {
    /// A program that rewrites a file may drop these, which can be empty throughout.
    const OPTIONAL: [&str; 4] = ["pid", "cpu", "metric", "unit"];

    pub fn of(names: &[impl AsRef<str>]) -> Result<Self> {
        let find = |field: &str| {
            let is_it = |&index: &usize| names[index].as_ref().trim().eq_ignore_ascii_case(field);
            let mut found = (0..names.len()).filter(is_it);
            let first = found.next();
            ensure!(
                found.next().is_none(),
                Failure::new(format!("two columns are called {field}"))
                    .with_hint("remove one of them")
            );
            ensure!(
                first.is_some() || !FIELDS.contains(&field) || Self::OPTIONAL.contains(&field),
                Failure::new(format!("the field {field} is missing"))
                    .with_hint("give a file with all the fields that collector writes")
            );
            Ok(first)
        };
        let trimmed = names.iter().map(|name| name.as_ref().trim());
        let labels: Vec<_> = trimmed
            .filter_map(|name| {
                [name.to_owned(), name.to_lowercase()]
                    .into_iter()
                    .find(|name| is_further_field(name))
            })
            .collect();
        check_labels(labels.len())?;
        let fields = FIELDS.into_iter().chain(labels.iter().map(String::as_str));
        Ok(Self { columns: fields.map(find).collect::<Result<_>>()?, labels })
    }
}
