//! Gathering one report's rows, which may come in any order.

use std::{
    collections::{BTreeMap, HashMap},
    mem::take,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Result, ensure};

use super::{
    reader::Mark,
    record::{Field, Record},
    table::check_events,
};
use crate::{
    cgroups::{IDLE, UNATTRIBUTED},
    events::{Event, EventSet},
    host::cpus::Cpu,
    labels::Labels,
    model::{Count, Interval, Report, RowKey},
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

/// An event or a derived figure, by its cell.
struct Known {
    cell: String,
    event: Event,
    is_scale_sure: bool,
}

#[derive(Default)]
pub struct Assembly {
    known: Vec<Known>,
    /// This report's, as places in `known`.
    events: Vec<usize>,
    figures: Vec<usize>,
    rows: Vec<(RowKey, Vec<Option<Count>>)>,
    places: HashMap<Key, usize>,
    /// The last row's cell for its cgroup, and its place.
    last: (String, usize),
    durations: BTreeMap<Option<Cpu>, Duration>,
    /// By host and row, the start and the end of its last interval whose time is a round one.
    pub round: HashMap<(Arc<str>, Key), [i64; 2]>,
    fields: Arc<[String]>,
    /// This report's and the last one's, so that nothing is kept of cgroups that have gone.
    names: [HashMap<String, Names>; 2],
    /// The last report's.
    set: Arc<EventSet>,
    set_figures: Vec<usize>,
    /// Derived figures whose formulas are not known.
    pub underived: Vec<String>,
}

impl Assembly {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Whether a row that has this report's time has its length too. Lifetimes need not.
    pub fn fits(&self, record: Record<'_>) -> Result<bool> {
        let duration = Duration::from_nanos(record.required(Field::Duration)?);
        Ok(self.durations.get(&None).is_none_or(|&own| own == duration))
    }

    pub fn add(&mut self, record: Record<'_>, mark: &Mark) -> Result<()> {
        let (count, name) = (record.count()?, record.text(Field::Event)?);
        let (pid, cpu) = (record.integer(Field::Pid)?, record.integer(Field::Cpu)?.map(Cpu));
        let (duration, cgroup) = (record.required(Field::Duration)?, record.text(Field::Cgroup)?);
        ensure!(!name.is_empty(), "event is empty; mend the line, or use the original file");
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
                self.known.push(Known { cell: name.into(), event, is_scale_sure: false });
                self.known.len() - 1
            }
        };
        let Some(count) = count else {
            place_of(known, &mut self.figures);
            return Ok(());
        };
        let Known { event, is_scale_sure, .. } = &mut self.known[known];
        if !*is_scale_sure && let (Some(value), Some(metric)) = (count.value, record.metric()?) {
            *is_scale_sure = value > 0;
            event.scale = Some(if value > 0 { metric / value as f64 } else { 0.0 });
        }

        let is_same = |(row_key, _): &(RowKey, _)| (row_key.pid, row_key.cpu) == (pid, cpu);
        if self.last.0 != cgroup || !self.rows.get(self.last.1).is_some_and(is_same) {
            ensure!(
                !record.text(Field::Host)?.is_empty() && (!cgroup.is_empty() || pid.is_some()),
                "host or cgroup is empty, as in a sum by --group-by; give the rows that it was made from"
            );
            ensure!(
                cgroup.starts_with('/') || ["", IDLE, UNATTRIBUTED].contains(&&*cgroup),
                "cgroup is no path from the root; mend the line, or use the original file"
            );
            ensure!(
                self.durations.keys().next().is_none_or(|other| other.is_some() == cpu.is_some()),
                "rows with a cpu and rows without one hold the same counts; keep one kind"
            );
            ensure!(
                cgroup.len() <= MAX_LEVELS || cgroup.matches('/').count() <= MAX_LEVELS,
                "cgroup is more than {MAX_LEVELS} levels deep; remove its rows, or count with --depth"
            );
            let (path, labels) = self.names_of(&cgroup, record)?;
            let place = *self.places.entry((path.clone(), pid, cpu)).or_insert(self.rows.len());
            if place == self.rows.len() {
                self.check_rounding(mark, (path.clone(), pid, cpu), duration)?;
                let row_key = RowKey { cgroup: path, pid, cpu, labels: Some(labels) };
                self.rows.push((row_key, Vec::with_capacity(self.events.len())));
            }
            self.last = (cgroup.into(), place);
            self.durations.insert(cpu, Duration::from_nanos(duration));
        }
        let (column, counts) = (place_of(known, &mut self.events), &mut self.rows[self.last.1].1);
        counts.resize(counts.len().max(column + 1), None);
        ensure!(
            counts[column].replace(count).is_none(),
            "an earlier row has the same time, cgroup and event; remove it, or if a spreadsheet has rounded the times, use the original file"
        );
        Ok(())
    }

    /// Times that were rounded make a row's intervals overlap, and so its rates too high.
    fn check_rounding(&mut self, mark: &Mark, key: Key, duration: u64) -> Result<()> {
        const MS: i64 = 1_000_000;
        let (start, end) = (mark.time.saturating_sub_unsigned(duration), mark.time);
        if end % MS == 0
            && let Some([since, until]) = self.round.insert((mark.host.clone(), key), [start, end])
        {
            // The wall clock may be set back, so an overlap alone proves nothing.
            let overlaps = end.min(until).saturating_sub(start.max(since)) > 100 * MS;
            ensure!(
                end != until && !(overlaps && end % (1000 * MS) == 0 && until % (1000 * MS) == 0),
                "an earlier row has the same cgroup for a part of the same time, as when a spreadsheet has rounded the times; use the original file"
            );
        }
        Ok(())
    }

    fn names_of(&mut self, cgroup: &str, record: Record<'_>) -> Result<(Arc<str>, Arc<Labels>)> {
        let [now, before] = &mut self.names;
        if *self.fields != *record.0.labels() {
            self.fields = record.0.labels().into();
            now.clear();
            before.clear();
        }
        let cells = (0..self.fields.len()).map(|label| record.name_at(FIELDS.len() + label));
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
    pub fn drop_unfinished(&mut self, is_cut: bool) -> bool {
        let before = self.set.events();
        let is_start_of_the_usual = self.rows.len() == 1
            && self
                .events
                .iter()
                .zip(before)
                .all(|(&known, event)| self.known[known].event.name == event.name);
        let width =
            self.events.len().max(if is_cut || is_start_of_the_usual { before.len() } else { 0 });
        self.rows.pop_if(|(_, counts)| counts.len() < width).is_some()
    }

    /// The report, which ended at `time`. The next may then be begun.
    pub fn finish(&mut self, time: i64) -> Report {
        let events = take(&mut self.events).into_iter().map(|known| &self.known[known].event);
        let figures = take(&mut self.figures);
        if !self.set.events().iter().eq(events.clone()) || figures != self.set_figures {
            let mut set = EventSet::from_stored(events.cloned().collect());
            for Known { event: Event { name, .. }, .. } in
                figures.iter().map(|&known| &self.known[known])
            {
                if !set.stored_metric(name) && !self.underived.contains(name) {
                    self.underived.push(name.clone());
                }
            }
            (self.set, self.set_figures) = (set.into(), figures);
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
        self.places.clear();
        self.names.swap(0, 1);
        self.names[0].clear();
        Report::of_rows(interval, self.set.clone(), self.fields.clone(), rows)
    }
}

/// It is added if it is not there.
fn place_of(item: usize, list: &mut Vec<usize>) -> usize {
    list.iter().position(|&other| other == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}
