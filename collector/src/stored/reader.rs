//! Reads a file as reports, with one in memory at a time.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
    sync::Arc,
};

use anyhow::{Context as _, Result, ensure};

use super::{
    assembly::Assembly,
    files,
    gaps::{Covered, CoveredTime},
    record::{Field, Record},
    table::{Cell, Period, Position, ReadOptions, ReportKey, Table},
};
use crate::{
    error::Failure,
    model::Report,
    output::Origin,
    text::{escape_os, respell_cell},
};

pub struct Reader {
    /// The file's name, safe to print.
    pub name: String,
    /// Of the reports so far.
    pub origin: Origin,
    table: Option<Box<dyn Table>>,
    period: Period,
    /// The report that the table's current row belongs to.
    report_key: ReportKey,
    /// The time and host cells that it was parsed from. Most rows repeat them.
    key_cells: (Vec<u8>, String),
    /// Whether the current row has yet to be consumed.
    has_pending_row: bool,
    has_ended: bool,
    is_truncated: bool,
    /// By host: the last time, and all of them.
    seen: HashMap<Arc<str>, (i64, HashSet<i64>)>,
    assembly: Assembly,
    covered: CoveredTime,
    is_store_file: bool,
    warnings: Vec<String>,
}

impl Reader {
    pub fn open(path: &Path, period: Period) -> Result<Self> {
        Self::with(path, ReadOptions { period, is_scanning: false })
    }

    pub(super) fn with(path: &Path, options: ReadOptions) -> Result<Self> {
        let name = escape_os(path);
        let table = files::open(path, options).with_context(|| format!("cannot read {name}"))?;
        let mut warnings = Vec::new();
        // A new journal is empty until its first interval.
        if table.is_none() && !files::is_journal(path) {
            warnings.push(format!("{name} is empty"));
        }
        Ok(Self {
            warnings,
            name,
            origin: Origin::default(),
            table,
            period: options.period,
            report_key: ReportKey::default(),
            key_cells: Default::default(),
            has_pending_row: false,
            has_ended: false,
            is_truncated: false,
            seen: HashMap::new(),
            assembly: Assembly::default(),
            covered: CoveredTime::default(),
            is_store_file: files::is_store_file(path),
        })
    }

    /// The next report of the period, and its host.
    pub fn next(&mut self) -> Result<Option<(Report, Arc<str>)>> {
        let Some(report_key) = self.begin()? else { return Ok(None) };
        let outcome = self.assemble(&report_key);
        self.locate_error(outcome)?;
        if self.has_ended && self.assembly.drop_unfinished(self.is_truncated) && !self.is_truncated
        {
            self.warnings.push(format!(
                "{} ends in the middle of a cgroup's rows, so those are left out",
                self.name
            ));
        }
        let is_empty = self.assembly.is_empty();
        ensure!(
            !is_empty || self.has_ended,
            Failure::new(format!("{} has derived metrics without their events", self.name))
                .with_hint("give a file with all its rows")
        );
        if is_empty {
            return Ok(None);
        }
        let report = self.assembly.finish(report_key.time);
        let is_per_cpu = report.cpus().next().is_some();
        let duration_ns = report.duration().as_nanos() as u64;
        self.covered
            .add(&report_key.host, Covered::interval(report_key.time, duration_ns, is_per_cpu));
        Ok(Some((report, report_key.host)))
    }

    fn assemble(&mut self, report_key: &ReportKey) -> Result<()> {
        while self.peek()?
            && self.report_key == *report_key
            && let Some(table) = self.table.as_deref()
            && self.assembly.fits(Record(table))?
        {
            self.assembly.add(Record(table), report_key)?;
            self.has_pending_row = false;
        }
        Ok(())
    }

    /// Whether the next report has this time and host.
    pub(super) fn is_at(&self, report_key: &ReportKey) -> bool {
        self.has_pending_row && self.report_key == *report_key
    }

    /// When the first interval of a file ends, and when its last does.
    pub fn time_range(path: &Path) -> Result<Option<[i64; 2]>> {
        let mut reader = Self::with(path, ReadOptions { period: Period::ALL, is_scanning: true })?;
        let mut range = None;
        while let Some((ReportKey { time, .. }, _)) = reader.scan()? {
            let [first, last] = range.unwrap_or([time; 2]);
            range = Some([time.min(first), time.max(last)]);
        }
        Ok(range)
    }

    /// Skips the next report, and returns where it starts.
    pub(super) fn scan(&mut self) -> Result<Option<(ReportKey, Position)>> {
        let (Some(report_key), Some(table)) = (self.begin()?, self.table.as_deref()) else {
            return Ok(None);
        };
        let position = table.position();
        // A bad duration is reported when the report is read.
        if let Ok(duration_ns) = Record(table).required(Field::Duration) {
            let is_per_cpu = table.cell(Field::Cpu as usize) != Cell::Null;
            self.covered
                .add(&report_key.host, Covered::interval(report_key.time, duration_ns, is_per_cpu));
        }
        let outcome = self.skip_rows(&report_key);
        self.locate_error(outcome)?;
        Ok(Some((report_key, position)))
    }

    fn skip_rows(&mut self, report_key: &ReportKey) -> Result<()> {
        while self.peek()? && self.report_key == *report_key {
            self.has_pending_row = false;
        }
        Ok(())
    }

    pub(super) fn seek(&mut self, position: Position) -> Result<()> {
        self.seen.clear();
        self.assembly.rounded_intervals.clear();
        self.covered = CoveredTime::default();
        self.has_pending_row = false;
        self.has_ended = false;
        self.is_truncated = false;
        self.assembly.finish(0);
        self.table.iter_mut().try_for_each(|table| table.seek(position))
    }

    fn begin(&mut self) -> Result<Option<ReportKey>> {
        let begun = self.peek().and_then(|has_row| {
            let ReportKey { time, host } = &self.report_key;
            let (last, all) = self.seen.entry(host.clone()).or_insert((-1, HashSet::new()));
            ensure!(
                !has_row || std::mem::replace(last, *time) == *time || all.insert(*time),
                Failure::new(
                    "the rows of this time are there twice, or are not next to each other"
                )
                .with_hint("remove the duplicates, or sort the file by time and host")
            );
            Ok(())
        });
        self.locate_error(begun)?;
        let table = self.table.as_ref().filter(|_| !self.has_ended);
        if let Some(table) = table {
            self.origin = table.origin();
        }
        Ok(table.map(|_| self.report_key.clone()))
    }

    /// Advances to the next row of the period, unless the current one has yet to be consumed.
    fn peek(&mut self) -> Result<bool> {
        while !self.has_pending_row && !self.has_ended {
            let Some(table) = &mut self.table else { break };
            if !table.advance()? {
                self.warnings
                    .extend(table.warning().map(|warning| format!("{}: {warning}", self.name)));
                self.has_ended = true;
                break;
            }
            let (record, (time, host)) = (Record(&**table), &mut self.key_cells);
            match table.cell(Field::Time as usize) {
                Cell::Text(text) if text == time && !time.is_empty() => {}
                cell => {
                    self.report_key.time = record.time()?;
                    time.clear();
                    if let Cell::Text(text) = cell {
                        time.extend(text);
                    }
                }
            }
            let cell = record.name_at(Field::Host as usize)?;
            if cell != *host {
                self.report_key.host = respell_cell(cell.trim()).into();
                *host = cell.into();
            }
            self.has_pending_row = self.period.overlaps(self.report_key.time, self.report_key.time);
        }
        Ok(self.has_pending_row)
    }

    /// Adds the file and line to an error. An error in a truncated last row is only a warning.
    fn locate_error(&mut self, outcome: Result<()>) -> Result<()> {
        let (Err(error), Some(table)) = (outcome, &self.table) else { return Ok(()) };
        let place = format!("{}, {}", self.name, table.place());
        if !table.is_truncated() {
            return Err(error.context(place));
        }
        self.warnings.push(format!(
            "{place}: the file ends in the middle of this row, so its last interval \
             lacks some cgroups"
        ));
        self.has_pending_row = false;
        self.has_ended = true;
        self.is_truncated = true;
        Ok(())
    }

    pub fn bytes_read(&self) -> u64 {
        self.table.as_ref().map_or(0, |table| table.bytes_read())
    }

    /// The user-defined metrics that have been seen. Their formulas are not stored.
    pub fn custom_metrics(&self) -> &[String] {
        &self.assembly.custom_metrics
    }

    /// The time that the file covers. Call it after the last report.
    pub fn take_covered_time(&mut self) -> CoveredTime {
        let mut covered = std::mem::take(&mut self.covered);
        if let Some(table) = &self.table {
            table.add_empty_intervals(self.period, &mut covered);
        }
        if !self.is_store_file {
            covered.fill_holes();
        }
        covered
    }

    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }
}
