//! Adding reports to the totals, and keeping the exported series within their limit.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use super::saved::{
    Key, SavedSeries, SavedTotals, SeriesChange, SeriesState, Summary, TotalsChanges,
};
use crate::{
    daemon::amounts::{self, amounts},
    host::cpus::Cpu,
    labels::{LabelCache, Labels},
    model::{Count, Report, Status, Sum},
};

/// A removed cgroup keeps its place for this long even if others wait for one: two of the slowest
/// usual scrapes.
const MIN_STAY: Duration = Duration::from_secs(120);

/// What is exported of one cgroup, or of one cgroup on one CPU.
#[derive(Clone, Debug)]
pub struct Series {
    pub labels: Arc<Labels>,
    /// When its totals were zero.
    pub start: SystemTime,
    /// By event. Shared with the snapshots that are being sent.
    pub totals: Arc<[Sum]>,
}

#[derive(Debug)]
struct Entry {
    series: Series,
    /// Its number in the daemon's state.
    id: u64,
    state: SeriesState,
    is_in_this_report: bool,
    /// `None` until it has been saved.
    saved_state: Option<SeriesState>,
    has_unsaved_counts: bool,
    waiting: amounts::Waiting,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_series: usize,
    pub keep_dead: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SeriesCounts {
    pub exported: usize,
    pub over_limit: usize,
}

#[derive(Debug, Default)]
pub struct Totals {
    entries: BTreeMap<Key, Entry>,
    pub summary: Summary,
    next_id: u64,
    /// The saved series that have been removed since.
    removed: Vec<u64>,
    /// How many totals each series has: one for each event, and perhaps the amounts.
    width: usize,
    /// How many series a cgroup has.
    series_per_cgroup: usize,
}

/// `/`, `(host)`, `(idle)` and `(unattributed)`, which are never removed and are under no limit.
pub(super) fn is_permanent((path, _): &Key) -> bool {
    &**path == "/" || !path.starts_with('/')
}

fn depth((path, _): &Key) -> usize {
    path.matches('/').count()
}

impl Entry {
    fn new(id: u64, start: SystemTime, totals: Arc<[Sum]>, state: SeriesState) -> Self {
        let series = Series { labels: Arc::default(), start, totals };
        Self {
            series,
            id,
            state,
            is_in_this_report: false,
            saved_state: None,
            has_unsaved_counts: false,
            waiting: amounts::Waiting::default(),
        }
    }
}

impl Totals {
    /// `report` has a row for every cgroup that existed. `now` is on the monotonic clock.
    pub fn add(&mut self, report: &Report, now: Duration, limits: Limits) {
        let is_supported = |count: &Count| count.status != Status::NotSupported;
        self.summary.is_supported = report.counts_at_rest().iter().map(is_supported).collect();
        let amounts = amounts(report.events(), &self.summary.is_supported);
        let for_cgroups = self.summary.is_supported.iter().filter(|&&is_supported| is_supported);
        self.series_per_cgroup = for_cgroups.count() + amounts.len();
        for row in report.rows().filter(|row| row.is_host()) {
            for (known, count) in self.summary.is_supported.iter_mut().zip(row.counts()) {
                *known |= is_supported(count);
            }
        }
        self.summary.was_multiplexed.resize(self.summary.is_supported.len(), false);
        self.set_width(amounts::width(report.events()));
        // Rows by CPU, while no CPU is counted, say nothing of which cgroups exist.
        if report.rows().len() == 0 {
            return;
        }
        let zeros: Arc<[Sum]> = vec![Sum::default(); self.width].into();
        for row in report.rows() {
            let (path, labels) = row.shared();
            let entry = self.entries.entry((path.clone(), row.cpu())).or_insert_with(|| {
                self.next_id += 1;
                Entry::new(
                    self.next_id,
                    report.time() - report.duration(),
                    zeros.clone(),
                    SeriesState::default(),
                )
            });
            if let Some(labels) = labels {
                entry.series.labels.clone_from(labels);
            }
            entry.is_in_this_report = true;
            entry.state.is_selected = row.is_shown();
            entry.state.is_exported &= row.is_shown();
            if row.is_at_rest() {
                continue;
            }
            entry.has_unsaved_counts = true;
            let totals = Arc::make_mut(&mut entry.series.totals);
            for (event, &count) in row.counts().iter().enumerate() {
                totals[event].add(count);
                self.summary.was_multiplexed[event] |= count.running_ns < count.enabled_ns;
            }
            entry.waiting.add(row, &amounts, totals);
        }
        self.remove_expired(now, limits.keep_dead);
        self.apply_limit(limits.max_series);
    }

    /// The series of an earlier daemon may have had fewer events, or other metrics.
    fn set_width(&mut self, width: usize) {
        if std::mem::replace(&mut self.width, width) == width {
            return;
        }
        for Entry { series, .. } in self.entries.values_mut() {
            if series.totals.len() < width {
                let mut totals = series.totals.to_vec();
                totals.resize(width, Sum::default());
                series.totals = totals.into();
            }
        }
    }

    fn remove_expired(&mut self, now: Duration, keep_dead: Duration) {
        let previous = std::mem::replace(&mut self.summary.now, now);
        let series_per_row = self.series_per_row();
        self.entries.retain(|key, entry| {
            if std::mem::take(&mut entry.is_in_this_report) {
                entry.state.last_seen = None;
                return true;
            }
            let last_seen = *entry.state.last_seen.get_or_insert(previous);
            if is_permanent(key)
                || (entry.state.was_exported && now.saturating_sub(last_seen) < keep_dead)
            {
                return true;
            }
            if entry.state.is_selected && !entry.state.was_exported {
                self.summary.dropped += series_per_row;
            }
            if entry.saved_state.is_some() {
                self.removed.push(entry.id);
            }
            false
        });
    }

    fn apply_limit(&mut self, max_series: usize) {
        let now = self.summary.now;
        let mut capacity = max_series / self.series_per_row();
        let entries = self.entries.iter_mut().map(|(key, entry)| (key, &mut entry.state));
        let mut selected: Vec<_> = entries.filter(|(_, state)| state.is_selected).collect();
        let is_over_limit = selected.len() > capacity;
        // A cgroup has all its CPUs' series or none, or their sum would be wrong.
        let mut cgroups: Vec<_> =
            selected.chunk_by_mut(|((a, _), _), ((b, _), _)| a == b).collect();
        if is_over_limit {
            cgroups.sort_by_cached_key(|cpus| {
                let is_long_gone = |state: &SeriesState| {
                    state.last_seen.is_some_and(|seen| now.saturating_sub(seen) >= MIN_STAY)
                };
                let (key, first) = &cpus[0];
                (cpus.iter().all(|(_, state)| is_long_gone(state)), !first.is_exported, depth(key))
            });
        }
        for cpus in cgroups {
            let needed = if is_permanent(cpus[0].0) { 0 } else { cpus.len() };
            let fits = needed <= capacity;
            if fits {
                capacity -= needed;
            }
            for (_, state) in cpus {
                state.is_exported = fits;
                state.was_exported |= fits;
            }
        }
    }

    fn series_per_row(&self) -> usize {
        self.series_per_cgroup.max(1)
    }

    /// In the order of their paths.
    pub fn export(&self) -> Vec<(Key, Series)> {
        let exported = self.entries.iter().filter(|(_, entry)| entry.state.is_exported);
        exported.map(|(key, entry)| (key.clone(), entry.series.clone())).collect()
    }

    pub fn series_counts(&self) -> SeriesCounts {
        let series_per_row = self.series_per_row();
        let mut counts = SeriesCounts::default();
        for (key, Entry { state, .. }) in &self.entries {
            if !state.is_selected || is_permanent(key) {
                continue;
            }
            if state.is_exported {
                counts.exported += series_per_row;
            } else if state.last_seen.is_none() {
                counts.over_limit += series_per_row;
            }
        }
        counts
    }

    pub fn live_cgroups(&self) -> usize {
        let live = self.entries.iter().filter(|(_, entry)| entry.state.last_seen.is_none());
        let mut paths: Vec<_> =
            live.map(|((path, _), _)| path).filter(|path| path.starts_with('/')).collect();
        paths.dedup();
        paths.len()
    }

    fn on_each_cpu(&self, path: &str) -> impl Iterator<Item = &Entry> {
        let path = Arc::<str>::from(path);
        self.entries
            .range((path.clone(), None)..=(path, Some(Cpu(u32::MAX))))
            .map(|(_, entry)| entry)
    }

    pub fn exports(&self, path: &str) -> bool {
        self.on_each_cpu(path).any(|entry| entry.state.is_exported)
    }

    /// One path's total, summed over the CPUs.
    pub fn of(&self, path: &str, event: usize) -> Sum {
        self.on_each_cpu(path).map(|entry| entry.series.totals[event]).collect()
    }

    /// What has changed since the last call, or with `everything` all series.
    pub fn take_changes(&mut self, everything: bool) -> TotalsChanges {
        let removed = self.removed.drain(..).filter(|_| !everything);
        let mut changes: Vec<_> = removed.map(|id| (id, SeriesChange::Removed)).collect();
        for (key, entry) in &mut self.entries {
            let Series { start, totals, .. } = &entry.series;
            let state = entry.state;
            let has_new_counts = std::mem::take(&mut entry.has_unsaved_counts);
            let change = match entry.saved_state.replace(state).filter(|_| !everything) {
                Some(saved) if saved == state && !has_new_counts => continue,
                Some(_) => SeriesChange::Changed(state, has_new_counts.then(|| totals.clone())),
                None => {
                    let sums =
                        totals.iter().any(|&sum| sum != Sum::default()).then(|| totals.clone());
                    SeriesChange::Added(SavedSeries {
                        key: key.clone(),
                        start: *start,
                        state,
                        sums,
                    })
                }
            };
            changes.push((entry.id, change));
        }
        TotalsChanges { series: changes, summary: self.summary.clone() }
    }

    /// Call [`Self::relabel`] next.
    pub fn restore(saved: SavedTotals) -> Self {
        let zeros: Arc<[Sum]> = vec![Sum::default(); saved.summary.is_supported.len()].into();
        let series_per_cgroup = saved.summary.is_supported.iter().filter(|&&own| own).count();
        let mut totals = Self { summary: saved.summary, series_per_cgroup, ..Self::default() };
        for (id, SavedSeries { key, start, state, sums }) in saved.series {
            totals.next_id = id;
            totals
                .entries
                .insert(key, Entry::new(id, start, sums.unwrap_or_else(|| zeros.clone()), state));
        }
        totals
    }

    /// Labels are not saved.
    pub fn relabel(&mut self, label_cache: &mut LabelCache) {
        for ((path, _), entry) in &mut self.entries {
            entry.series.labels = label_cache.look_up(path).labels.clone();
        }
    }
}
