//! What the formats have in common: rows of cells, in the order of our fields.

use anyhow::Result;

use crate::{
    labels::{MAX_FIELDS, is_label},
    output::{FIELDS, Origin},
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

    pub fn meets(self, first: i64, last: i64) -> bool {
        last > self.after && first <= self.until
    }
}

/// What a reader is after. A table may pass over the rest, and need not.
#[derive(Clone, Copy)]
pub struct Interest {
    pub period: Period,
    /// Only the time and the host of each report's first row.
    pub is_skimming: bool,
}

/// Where a row starts: a table's own measure, the number of its line, and where its header starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position(pub u64, pub u64, pub u64);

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
    /// How many of the file's bytes lie behind, roughly.
    fn bytes_read(&self) -> u64;

    /// Whether the file has ended within this row.
    fn is_cut(&self) -> bool {
        false
    }

    fn origin(&self) -> Origin {
        Origin::default()
    }

    /// Asked at the end.
    fn warning(&self) -> Option<String> {
        None
    }
}

/// With the derived figures. It is twice what one run can have, as runs may be joined.
const MAX_EVENTS: usize = 512;

pub fn check_events(count: usize) -> Result<()> {
    anyhow::ensure!(
        count <= MAX_EVENTS,
        "the rows have more than {MAX_EVENTS} different events; give runs with other events apart"
    );
    Ok(())
}

pub fn check_labels(count: usize) -> Result<()> {
    anyhow::ensure!(
        count <= MAX_FIELDS,
        "the rows have more than {MAX_FIELDS} fields of names; remove some of the label_ fields"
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
            anyhow::ensure!(found.next().is_none(), "two columns are called {field}; remove one");
            anyhow::ensure!(
                first.is_some() || !FIELDS.contains(&field) || Self::OPTIONAL.contains(&field),
                "the field {field} is missing; give a file with all the fields that collector writes"
            );
            Ok(first)
        };
        let spelt = names.iter().map(|name| name.as_ref().trim());
        let labels: Vec<_> = spelt
            .filter_map(|name| {
                [name.to_owned(), name.to_lowercase()].into_iter().find(|name| is_label(name))
            })
            .collect();
        check_labels(labels.len())?;
        let fields = FIELDS.into_iter().chain(labels.iter().map(String::as_str));
        Ok(Self { columns: fields.map(find).collect::<Result<_>>()?, labels })
    }
}
