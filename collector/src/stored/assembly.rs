//! Gathering one report's rows, which may come in any order.

use std::{
    collections::{BTreeMap, HashMap},
    mem::take,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Result, ensure};
use collector_common::Shape;

use super::{
    record::{Field, Record},
    table::{ReportKey, check_events},
};
use crate::{
    cgroups::{HOST, IDLE, UNATTRIBUTED},
    error::Failure,
    events::{Event, EventSet, StoredMetric},
    host::cpus::Cpu,
    labels::{Labels, is_label},
    model::{Count, Interval, Report, RowKey, RunNumber, WaitsByCgroup},
    output::FIELDS,
    text::{respell, respell_cell},
};

/// As many as a path of `PATH_MAX` can have. Choosing a row takes time for each ancestor.
const MAX_LEVELS: usize = 2048;

/// A row's cgroup, process and CPU.
type Key = (Arc<str>, Option<u32>, Option<Cpu>);

/// A cgroup's cells as they were stored, and what has been made of them.
struct Names {
    cells: Vec<String>,
    path: Arc<str>,
    labels: Arc<Labels>,
}

/// An event or a derived metric, by its cell.
struct StoredEvent {
    cell: String,
    event: Event,
    is_scale_known: bool,
    is_runqueue_wait: bool,
    /// A metric's unit, and its formula in this report.
    metric: StoredMetric,
}

#[derive(Default)]
pub struct Assembly {
    known: Vec<StoredEvent>,
    /// This report's, as indices into `known`.
    events: Vec<usize>,
    metrics: Vec<usize>,
    has_errors: bool,
    run: Option<RunNumber>,
    waits: Option<WaitsByCgroup>,
    rows: Vec<(RowKey, Vec<Option<Count>>)>,
    row_indices: HashMap<Key, usize>,
    /// The last row's cell for its cgroup, and its place.
    last: (String, usize),
    durations: BTreeMap<Option<Cpu>, Duration>,
    /// By host and row: the start and end of its last interval that ended on a whole millisecond.
    pub rounded_intervals: HashMap<(Arc<str>, Key), [i64; 2]>,
    fields: Arc<[String]>,
    /// This report's and the last one's, so that nothing is kept of cgroups that have gone.
    names: [HashMap<String, Names>; 2],
    /// The last report's.
    set: Arc<EventSet>,
    set_events: Vec<Event>,
    set_metrics: Vec<StoredMetric>,
    /// Derived metrics whose formulas are not known.
    pub custom_metrics: Vec<String>,
}

impl Assembly {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Whether a row with this report's time also has its duration. Lifetime rows may not.
    pub fn fits(&self, record: Record<'_>) -> Result<bool> {
        let duration = Duration::from_nanos(record.required(Field::Duration)?);
        Ok(self.durations.get(&None).is_none_or(|&own| own == duration))
    }

    pub fn add(&mut self, record: Record<'_>, report_key: &ReportKey) -> Result<()> {
        let count = record.count()?;
        let name = record.text(Field::Event)?;
        let pid = record.integer(Field::Pid)?;
        let cpu = record.integer(Field::Cpu)?.map(Cpu);
        let duration = record.required(Field::Duration)?;
        let cgroup = record.text(Field::Cgroup)?;
        ensure!(
            !name.is_empty(),
            Failure::new("event is empty").with_hint("correct the line, or use the original file")
        );
        let known = self.known.iter().position(|known| known.cell == name);
        let known = match known {
            Some(known) => known,
            None => {
                check_events(self.known.len() + 1)?;
                let event = Event::from_stored(
                    &respell_cell(name.trim()),
                    &respell_cell(record.text(Field::Unit)?.trim()),
                    None,
                );
                let unit = record.text(Field::Unit)?.trim().into();
                let metric = StoredMetric { name: event.name.clone(), unit, formula: None };
                self.known.push(StoredEvent {
                    cell: name.into(),
                    is_runqueue_wait: event.lost_time_index() == Some(Shape::WAITED),
                    event,
                    is_scale_known: false,
                    metric,
                });
                self.known.len() - 1
            }
        };
        let Some(count) = count else {
            index_of(known, &mut self.metrics);
            let formula = record.formula()?;
            if !formula.trim().is_empty() {
                self.known[known].metric.formula = Some(respell_cell(formula.trim()));
            }
            return Ok(());
        };
        self.has_errors = self.has_errors || record.error()?.is_some();
        let StoredEvent { event, is_scale_known, .. } = &mut self.known[known];
        if cgroup == HOST {
            event.mark_package_wide();
        }
        if !*is_scale_known && let (Some(value), Some(metric)) = (count.value, record.metric()?) {
            *is_scale_known = value > 0;
            event.scale = Some(if value > 0 { metric / value as f64 } else { 0.0 });
        }

        let is_same = |(row_key, _): &(RowKey, _)| (row_key.pid, row_key.cpu) == (pid, cpu);
        if self.last.0 != cgroup || !self.rows.get(self.last.1).is_some_and(is_same) {
            ensure!(
                !record.text(Field::Host)?.is_empty() && (!cgroup.is_empty() || pid.is_some()),
                Failure::new("host or cgroup is empty, as in the totals of --group-by")
                    .with_hint("give the original rows instead of their totals")
            );
            ensure!(
                cgroup.starts_with('/') || ["", HOST, IDLE, UNATTRIBUTED].contains(&&*cgroup),
                Failure::new("cgroup is not a path that starts with /")
                    .with_hint("correct the line, or use the original file")
            );
            ensure!(
                self.durations.keys().next().is_none_or(|other| other.is_some() == cpu.is_some()),
                Failure::new("rows with a cpu and rows without one hold the same counts")
                    .with_hint("keep only one kind")
            );
            ensure!(
                cgroup.len() <= MAX_LEVELS || cgroup.matches('/').count() <= MAX_LEVELS,
                Failure::new(format!("cgroup is more than {MAX_LEVELS} levels deep"))
                    .with_hint("remove its rows, or count with --depth")
            );
            let (path, labels) = self.names_of(&cgroup, record)?;
            let index =
                *self.row_indices.entry((path.clone(), pid, cpu)).or_insert(self.rows.len());
            if index == self.rows.len() {
                self.run = record.run();
                self.check_rounding(report_key, (path.clone(), pid, cpu), duration)?;
                let row_key = RowKey { cgroup: path, pid, cpu, labels: Some(labels) };
                self.rows.push((row_key, Vec::with_capacity(self.events.len())));
            }
            self.last = (cgroup.into(), index);
            self.durations.insert(cpu, Duration::from_nanos(duration));
        }
        if self.known[known].is_runqueue_wait && record.has_waits() {
            let path = &self.rows[self.last.1].0.cgroup;
            let all = self.waits.get_or_insert_default();
            all.extend(record.waits()?.map(|waits| (path.clone(), waits)));
        }
        let column = index_of(known, &mut self.events);
        let counts = &mut self.rows[self.last.1].1;
        counts.resize(counts.len().max(column + 1), None);
        ensure!(
            counts[column].replace(count).is_none(),
            Failure::new("an earlier row has the same time, cgroup and event").with_hint(
                "remove one of them, or use the original file if a spreadsheet has \
                 rounded the times"
            )
        );
        Ok(())
    }

    /// Times that were rounded make a row's intervals overlap, and so its rates too high.
    fn check_rounding(&mut self, report_key: &ReportKey, key: Key, duration: u64) -> Result<()> {
        const MS: i64 = 1_000_000;
        let end = report_key.time;
        let start = end.saturating_sub_unsigned(duration);
        if end % MS == 0
            && let Some([since, until]) =
                self.rounded_intervals.insert((report_key.host.clone(), key), [start, end])
        {
            // The wall clock may be set back, so an overlap alone proves nothing.
            let overlaps = end.min(until).saturating_sub(start.max(since)) > 100 * MS;
            ensure!(
                end != until && !(overlaps && end % (1000 * MS) == 0 && until % (1000 * MS) == 0),
                Failure::new(
                    "an earlier row has the same cgroup and overlaps this one in time, as \
                     when a spreadsheet has rounded the times"
                )
                .with_hint("use the original file")
            );
        }
        Ok(())
    }

    fn names_of(&mut self, cgroup: &str, record: Record<'_>) -> Result<(Arc<str>, Arc<Labels>)> {
        let [now, before] = &mut self.names;
        let labels = || record.0.labels().iter().enumerate().filter(|(_, name)| is_label(name));
        if !self.fields.iter().eq(labels().map(|(_, name)| name)) {
            self.fields = labels().map(|(_, name)| name.clone()).collect();
            now.clear();
            before.clear();
        }
        let cells = labels().map(|(place, _)| record.name_at(FIELDS.len() + place));
        let cells = cells.collect::<Result<Vec<_>>>()?;
        let kept = now.remove_entry(cgroup).or_else(|| before.remove_entry(cgroup));
        let (key, names) = kept.filter(|(_, names)| names.cells == cells).unwrap_or_else(|| {
            let path = respell(cgroup);
            let pairs = self.fields.iter().zip(&cells).filter(|(_, cell)| !cell.is_empty());
            let labels = Labels::from_stored(&path, pairs.map(|(name, cell)| (&**name, &**cell)));
            let cells = cells.iter().map(ToString::to_string).collect();
            (cgroup.into(), Names { cells, path: path.into(), labels: labels.into() })
        });
        let shared = (names.path.clone(), names.labels.clone());
        now.insert(key, names);
        Ok(shared)
    }

    /// For the end of a file: drops a last cgroup that lacks events. Returns whether there was one.
    pub fn drop_unfinished(&mut self, is_truncated: bool) -> bool {
        let before = self.set.events();
        let is_prefix_of_last_events = self.rows.len() == 1
            && self
                .events
                .iter()
                .zip(before)
                .all(|(&known, event)| self.known[known].event.name == event.name);
        let Some((row_key, counts)) = self.rows.last() else { return false };
        let belongs = |event: &Event| event.is_package_wide() == (*row_key.cgroup == *HOST);
        let last_seen = self.events.iter().rposition(|&known| belongs(&self.known[known].event));
        let last_before = before.iter().rposition(belongs);
        let last = last_seen.max(last_before.filter(|_| is_truncated || is_prefix_of_last_events));
        let is_unfinished = last.is_some_and(|last| counts.len() <= last);
        self.rows.pop_if(|_| is_unfinished).is_some()
    }

    /// The report, which ended at `time`. The next may then be begun.
    pub fn finish(&mut self, time: i64) -> Report {
        let events = take(&mut self.events).into_iter().map(|known| &self.known[known].event);
        let metrics = take(&mut self.metrics).into_iter().map(|known| &self.known[known].metric);
        let has_errors = take(&mut self.has_errors);
        if has_errors != self.set.has_errors()
            || !self.set_events.iter().eq(events.clone())
            || !metrics.clone().eq(&self.set_metrics)
        {
            self.set_events = events.cloned().collect();
            let mut set = EventSet::from_stored(self.set_events.clone()).with_errors(has_errors);
            self.set_metrics = metrics.cloned().collect();
            for metric in &self.set_metrics {
                if !set.add_stored_metric(metric) && !self.custom_metrics.contains(&metric.name) {
                    self.custom_metrics.push(metric.name.clone());
                }
            }
            set.mark_stored_operands();
            self.set = set.into();
        }
        // The next report may be from another run, in which the name is a built-in metric's.
        for known in &mut self.known {
            known.metric.formula = None;
        }
        let width = self.set.events().len();
        let whole = |(row_key, counts): (RowKey, Vec<Option<Count>>)| {
            let count =
                |event| counts.get(event).copied().flatten().unwrap_or(Count::NOT_SUPPORTED);
            (row_key, (0..width).map(count).collect())
        };
        let mut rows: Vec<_> = self.rows.drain(..).map(whole).collect();
        rows.sort_by_key(|(row_key, _)| row_key.order());

        let durations = take(&mut self.durations);
        let interval = Interval {
            end: SystemTime::UNIX_EPOCH + Duration::from_nanos(time.cast_unsigned()),
            duration: durations.values().sum::<Duration>() / durations.len().max(1) as u32,
            skew: Duration::ZERO,
            cpus: durations
                .into_iter()
                .filter_map(|(cpu, duration)| Some((cpu?, duration)))
                .collect(),
        };
        self.row_indices.clear();
        self.names.swap(0, 1);
        self.names[0].clear();
        let report = Report::of_rows(interval, self.set.clone(), self.fields.clone(), rows);
        let mut waits = self.waits.take();
        for one in waits.iter_mut().flat_map(|all| all.values_mut()) {
            for (path, blocker) in &mut one.blockers {
                if let Some(labels) = report.find(path).and_then(|row| row.shared().1) {
                    blocker.labels.clone_from(labels);
                } else if *blocker.labels == Labels::default() {
                    blocker.labels = Labels::from_stored(path, []).into();
                }
            }
        }
        Report { waits, run: self.run.take(), ..report }
    }
}

/// The index of `item` in `list`. It is appended if it is not there.
fn index_of(item: usize, list: &mut Vec<usize>) -> usize {
    list.iter().position(|&other| other == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}
