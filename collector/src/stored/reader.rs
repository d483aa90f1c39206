//! A file as reports, one in memory at a time.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
    sync::Arc,
};

use anyhow::{Context as _, Result, ensure};

use super::{
    assembly::Assembly,
    files,
    record::{Field, Record},
    table::{Cell, Interest, Period, Position, Table},
};
use crate::{
    model::Report,
    output::Origin,
    text::{escape_os, respell_cell},
};

/// Which report a row belongs to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mark {
    pub time: i64,
    pub host: Arc<str>,
}

pub struct Reader {
    /// The file's, safe to print.
    pub name: String,
    /// Of the reports so far.
    pub origin: Origin,
    table: Option<Box<dyn Table>>,
    period: Period,
    /// Of the row at which the table stands, and the cells that it was read from.
    mark: Mark,
    mark_cells: (Vec<u8>, String),
    /// Whether that row has yet to be taken.
    is_waiting: bool,
    has_ended: bool,
    is_cut: bool,
    /// By host: the last time, and all of them.
    seen: HashMap<Arc<str>, (i64, HashSet<i64>)>,
    assembly: Assembly,
    warnings: Vec<String>,
}

impl Reader {
    pub fn open(path: &Path, period: Period) -> Result<Self> {
        Self::with(path, Interest { period, is_skimming: false })
    }

    pub(super) fn with(path: &Path, interest: Interest) -> Result<Self> {
        let name = escape_os(path);
        let table = files::open(path, interest).with_context(|| format!("cannot read {name}"))?;
        let is_news = table.is_none() && !files::is_journal(path);
        Ok(Self {
            warnings: Vec::from_iter(is_news.then(|| format!("{name} is empty"))),
            name,
            origin: Origin::default(),
            table,
            period: interest.period,
            mark: Mark::default(),
            mark_cells: Default::default(),
            is_waiting: false,
            has_ended: false,
            is_cut: false,
            seen: HashMap::new(),
            assembly: Assembly::default(),
        })
    }

    /// The next report of the period, and its host.
    pub fn next(&mut self) -> Result<Option<(Report, Arc<str>)>> {
        let Some(mark) = self.begin()? else { return Ok(None) };
        let taken = (|| {
            while self.peek()?
                && self.mark == mark
                && let Some(table) = self.table.as_deref()
                && self.assembly.fits(Record(table))?
            {
                self.assembly.add(Record(table), &mark)?;
                self.is_waiting = false;
            }
            Ok(())
        })();
        self.forgive_a_cut(taken)?;
        if self.has_ended && self.assembly.drop_unfinished(self.is_cut) && !self.is_cut {
            self.warnings
                .push(format!("{} ends within a cgroup's rows, which are left out", self.name));
        }
        let is_empty = self.assembly.is_empty();
        ensure!(
            !is_empty || self.has_ended,
            "{} has derived figures without their events; give a file with all its rows",
            self.name
        );
        Ok((!is_empty).then(|| (self.assembly.finish(mark.time), mark.host)))
    }

    /// Whether the next report has this time and host.
    pub(super) fn is_at(&self, mark: &Mark) -> bool {
        self.is_waiting && self.mark == *mark
    }

    /// Passes over the next report, and says where it starts.
    pub(super) fn skim(&mut self) -> Result<Option<(Mark, Position)>> {
        let Some(mark) = self.begin()? else { return Ok(None) };
        let position = self.table.as_ref().map(|table| table.position()).unwrap_or_default();
        let (mut rows, mut passed) = (0, Ok(()));
        while self.peek().unwrap_or_else(|error| {
            passed = Err(error);
            false
        }) && self.mark == mark
        {
            (self.is_waiting, rows) = (false, rows + 1);
        }
        self.forgive_a_cut(passed)?;
        Ok((rows > 0).then_some((mark, position)))
    }

    pub(super) fn seek(&mut self, position: Position) -> Result<()> {
        self.seen.clear();
        self.assembly.round.clear();
        (self.is_waiting, self.has_ended, self.is_cut) = (false, false, false);
        self.assembly.finish(0);
        self.table.iter_mut().try_for_each(|table| table.seek(position))
    }

    fn begin(&mut self) -> Result<Option<Mark>> {
        let begun = self.peek().and_then(|has_row| {
            let Mark { time, host } = &self.mark;
            let (last, all) = self.seen.entry(host.clone()).or_insert((-1, HashSet::new()));
            ensure!(
                !has_row || std::mem::replace(last, *time) == *time || all.insert(*time),
                "the rows of this time are there twice, or are not together; remove the copy, or sort the file by time and host"
            );
            Ok(())
        });
        self.forgive_a_cut(begun)?;
        let table = self.table.as_ref().filter(|_| !self.has_ended);
        table.iter().for_each(|table| self.origin = table.origin());
        Ok(table.map(|_| self.mark.clone()))
    }

    /// Goes to the next row of the period, unless one is waiting.
    fn peek(&mut self) -> Result<bool> {
        while !self.is_waiting && !self.has_ended {
            let Some(table) = &mut self.table else { break };
            if !table.advance()? {
                self.warnings
                    .extend(table.warning().map(|warning| format!("{}: {warning}", self.name)));
                self.has_ended = true;
                break;
            }
            let (record, (time, host)) = (Record(&**table), &mut self.mark_cells);
            match table.cell(Field::Time as usize) {
                Cell::Text(text) if text == time && !time.is_empty() => {}
                cell => {
                    self.mark.time = record.time()?;
                    time.clear();
                    if let Cell::Text(text) = cell {
                        time.extend(text);
                    }
                }
            }
            let cell = record.name_at(Field::Host as usize)?;
            if cell != *host {
                (self.mark.host, *host) = (respell_cell(cell.trim()).into(), cell.into());
            }
            self.is_waiting = self.period.meets(self.mark.time, self.mark.time);
        }
        Ok(self.is_waiting)
    }

    /// Gives an error its place. One in a row that the file ends within is only a warning.
    fn forgive_a_cut(&mut self, outcome: Result<()>) -> Result<()> {
        let (Err(error), Some(table)) = (outcome, &self.table) else { return Ok(()) };
        let place = format!("{}, {}", self.name, table.place());
        if !table.is_cut() {
            return Err(error.context(place));
        }
        self.warnings.push(format!(
            "{place}: the file ends within this row, so its last interval lacks some cgroups"
        ));
        (self.is_waiting, self.has_ended, self.is_cut) = (false, true, true);
        Ok(())
    }

    pub fn bytes_read(&self) -> u64 {
        self.table.as_ref().map_or(0, |table| table.bytes_read())
    }

    /// The derived figures so far that are the user's own, whose formulas are not stored.
    pub fn underived(&self) -> &[String] {
        &self.assembly.underived
    }

    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }
}
