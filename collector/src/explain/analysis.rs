//! Following each selected cgroup through the reports, and reaching a verdict on it.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use collector_common::Shape;

use super::{
    episodes::{Episodes, Stretch, add_to},
    finding::{Culprit, Finding},
    speed::{Slowdown, Speed, SpeedMetrics, Speeds},
    suspects::{Activity, Resource, UseEvents},
};
use crate::{
    events::EventSet,
    labels::{Kind, Labels},
    model::{Cause, LossEvents, Losses, Report, Row, Verdict, total},
    report::{Coverage, Span},
};

/// A database that syncs every commit always waits for its disk. Such a cgroup's trouble is where
/// it loses this many times as much as usual, for each second that it runs.
const ACUTE_FACTOR: f64 = 4.0;
/// Once it has begun, it lasts while the cgroup loses this many times as much.
const STILL_ACUTE_FACTOR: f64 = 2.0;
/// It takes this long to know what is usual.
const LEAST_USUAL_TIME: Duration = Duration::from_secs(2);
/// In the few seconds of a live run, a program's phases would pass for changes in its surroundings.
const LEAST_LIVE_HISTORY: Duration = Duration::from_secs(30);

/// How to read the reports that have one set of events.
pub struct Reading {
    set: Arc<EventSet>,
    pub losses: LossEvents,
    pub speed: SpeedMetrics,
    pub uses: UseEvents,
}

impl Reading {
    /// Replaces `last` if it is for other events.
    pub fn of<'a>(report: &Report, last: &'a mut Option<Self>) -> &'a Self {
        let set = &report.events;
        last.take_if(|last| !Arc::ptr_eq(&last.set, set));
        last.get_or_insert_with(|| Self {
            set: set.clone(),
            losses: LossEvents::of(set),
            speed: SpeedMetrics::of(set),
            uses: UseEvents::of(set),
        })
    }
}

/// One cgroup on one host.
#[derive(Default)]
struct Subject {
    labels: Arc<Labels>,
    whole: Option<Stretch>,
    /// The part of its CPU time that is in the rows below it.
    descendants_ns: u64,
    episodes: Episodes,
    acute_episodes: Episodes,
    was_acute: bool,
    /// Over the intervals that were not acute, and their length.
    usual_losses: Losses,
    usual_time: Duration,
    /// Over the intervals that were not slow.
    usual_speed: Speeds,
    has_speed_history: bool,
}

impl Subject {
    /// Compares an interval with the history, which it joins unless it stands out. Returns whether
    /// its losses do.
    fn compare(
        &mut self,
        now: &mut Stretch,
        speed: Option<Speed>,
        least_history: Duration,
    ) -> bool {
        let has_history = self.usual_time >= least_history;
        if let Some(speed) = speed {
            let lost =
                self.usual_speed.lost_ns(speed, now.losses.running_ns).filter(|_| has_history);
            now.losses.set(Cause::SlowerCpu, lost);
            self.has_speed_history |= lost.is_some();
            let sum = if lost > Some(0) { &mut now.slow } else { &mut self.usual_speed };
            sum.add(&speed.into());
        }
        let severity = |losses: &Losses| losses.lost_ns() as f64 / losses.running_ns.max(1) as f64;
        let factor = if self.was_acute { STILL_ACUTE_FACTOR } else { ACUTE_FACTOR };
        let is_acute = has_history
            && self.usual_time >= LEAST_USUAL_TIME
            && now.losses.is_much(now.span.duration())
            && severity(&now.losses) > factor * severity(&self.usual_losses);
        self.was_acute = is_acute;
        if !is_acute {
            self.usual_losses.add(&now.losses);
            self.usual_time = self.usual_time.saturating_add(now.span.duration());
        }
        is_acute
    }

    /// Whether it is worth a place in a list, beside its ancestors and descendants.
    fn is_listed(&self, path: &str) -> bool {
        let running_ns = self.whole.as_ref().map_or(0, |whole| whole.losses.running_ns);
        let has_own_tasks = self.descendants_ns <= running_ns / 2;
        let is_in_a_workload =
            ["container_id", "job_id"].iter().any(|id| self.labels.get(id).is_some())
                || path.split('/').rev().skip(1).any(|name| name.ends_with(".service"));
        match self.labels.kind() {
            Kind::Pod => has_own_tasks,
            Kind::Other => has_own_tasks && !is_in_a_workload && path != "/",
            _ => true,
        }
    }

    /// `None` if it has no row in the time that was asked about.
    fn finish(self, cgroup: Arc<str>, host: (&Arc<str>, &Host)) -> Option<Finding> {
        let (host_name, Host { coverage, activity, .. }) = host;
        let mut whole = self.whole?;
        whole.span = Coverage::union([coverage]);
        whole.confirm_slowdown(self.has_speed_history);
        let (mut trouble, episodes) = self.episodes.finish().unzip();
        let is_chronic = self.usual_losses.is_much(self.usual_time);
        let is_within_it = |acute: &Stretch| {
            let (Span { start, end, .. }, own) = (acute.span, trouble.as_ref());
            own.is_some_and(|own| own.span.start < start && end <= own.span.end)
        };
        let acute = self.acute_episodes.finish().map(|(worst, _)| worst);
        let is_minor = |worst: &Stretch| worst.losses.lost_ns() < whole.losses.lost_ns() / 2;
        if let Some(acute) = acute.filter(|acute| is_chronic && is_within_it(acute)) {
            trouble = Some(acute);
        } else if whole.losses.is_much(whole.span.duration())
            && trouble.as_ref().is_none_or(is_minor)
        {
            // Trouble that comes and goes all the time is explained as a whole.
            trouble = Some(whole.clone());
        }
        if let Some(trouble) = &mut trouble {
            trouble.confirm_slowdown(self.has_speed_history);
        }

        let verdict = match &trouble {
            Some(trouble) => trouble.losses.largest(),
            None => whole.losses.verdict(whole.span.duration()),
        };
        let explained = trouble.as_ref().unwrap_or(&whole);
        let suspects = |resource| activity.suspects(resource, &cgroup, explained.span);
        let culprits = match verdict {
            Verdict::Lost(Cause::CpuNeighbour) => Culprit::all_measured(&explained.waits),
            Verdict::Lost(Cause::Io) => suspects(Resource::Disk),
            Verdict::Lost(Cause::Memory) if !explained.has_hit_its_limit => {
                suspects(Resource::Memory)
            }
            Verdict::Lost(Cause::SlowerCpu) => suspects(Resource::Cache),
            _ => Vec::new(),
        };
        Some(Finding {
            host: host_name.clone(),
            slowdown: Slowdown::between(&self.usual_speed, &explained.slow),
            usual_speed: self.usual_speed,
            labels: self.labels,
            episodes: episodes.unwrap_or(0),
            cgroup,
            verdict,
            whole,
            trouble,
            culprits,
        })
    }
}

#[derive(Default)]
struct Host {
    subjects: HashMap<Arc<str>, Subject>,
    coverage: Coverage,
    activity: Activity,
}

pub struct Analysis {
    /// Intervals that end no later than this are only history.
    after: i64,
    least_history: Duration,
    hosts: BTreeMap<Arc<str>, Host>,
    reading: Option<Reading>,
    /// The names of the pod labels that the rows have, with the built-in ones.
    pub label_names: BTreeSet<String>,
}

impl Analysis {
    pub fn new(after: i64, is_live: bool) -> Self {
        Self {
            after,
            least_history: if is_live { LEAST_LIVE_HISTORY } else { Duration::ZERO },
            hosts: BTreeMap::new(),
            reading: None,
            label_names: BTreeSet::new(),
        }
    }

    pub fn has_intervals(&self) -> bool {
        self.hosts.values().any(|host| host.coverage.intervals > 0)
    }

    pub fn add(&mut self, report: &Report, host: &Arc<str>) {
        let reading = Reading::of(report, &mut self.reading);
        let host = self.hosts.entry(host.clone()).or_default();
        let span = Span::of(report);
        let is_history = span.end <= self.after;
        if !is_history {
            host.coverage.add(span);
        }
        self.label_names.extend(report.label_names().iter().cloned());
        let rows = Vec::from_iter(report.rows().filter(|row| row.cgroup().starts_with('/')));
        let mut busy = Vec::new();
        for rows in rows.chunk_by(|a, b| a.cgroup() == b.cgroup()) {
            let has_run = rows.iter().any(|row| !row.is_at_rest());
            if has_run {
                busy.push(rows);
            }
            if !rows[0].is_shown() {
                continue;
            }
            let (path, labels) = rows[0].shared();
            let subject = host.subjects.entry(path.clone()).or_default();
            if !has_run && (is_history || subject.whole.is_some()) {
                continue;
            }
            subject.labels = labels.cloned().unwrap_or_default();
            let mut now = stretch_of(rows, span, &reading.losses);
            let speed = reading.speed.speed(rows, now.losses.running_ns, span.duration());
            let is_acute = subject.compare(&mut now, speed, self.least_history);
            if !is_history {
                subject.descendants_ns +=
                    descendants_ns(rows, &reading.losses, now.losses.running_ns);
                subject.episodes.add(&now, now.losses.is_much(span.duration()));
                subject.acute_episodes.add(&now, is_acute);
                add_to(&mut subject.whole, &now);
            }
        }
        host.activity.add(report, &busy, &reading.uses);
    }

    /// Those that lost most come first. A list leaves out the cgroups that only sum up others, unless
    /// there are no others.
    pub fn finish(self, is_list: bool) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (name, mut host) in self.hosts {
            let mut subjects = std::mem::take(&mut host.subjects);
            subjects.retain(|_, subject| subject.whole.is_some());
            if is_list && subjects.iter().any(|(path, subject)| subject.is_listed(path)) {
                subjects.retain(|path, subject| subject.is_listed(path));
            }
            let finish = |(path, subject): (_, Subject)| subject.finish(path, (&name, &host));
            findings.extend(subjects.into_iter().filter_map(finish));
        }
        findings.sort_by_cached_key(|finding| {
            let lost_ns = finding.explained().losses.lost_ns();
            (
                finding.trouble.is_none(),
                Reverse(lost_ns),
                finding.host.clone(),
                finding.cgroup.clone(),
            )
        });
        findings
    }
}

fn stretch_of(rows: &[Row<'_>], span: Span, events: &LossEvents) -> Stretch {
    Stretch {
        span,
        losses: events.losses(rows),
        waits: rows[0].waits().cloned().unwrap_or_default(),
        slow: Speeds::default(),
        has_hit_its_limit: total(rows, events.index(Shape::LIMIT_HITS)) > Some(0),
    }
}

/// Without a clock, the first event that has a value stands in for it.
fn descendants_ns(rows: &[Row<'_>], events: &LossEvents, running_ns: u64) -> u64 {
    let has_value = |&event: &usize| total(rows, Some(event)) > Some(0);
    let Some(event) = events.clock.or_else(|| (0..rows[0].counts().len()).find(has_value)) else {
        return 0;
    };
    let own: f64 =
        rows.iter().filter_map(|row| row.counts()[event].self_value).map(|own| own as f64).sum();
    let all = total(rows, Some(event)).unwrap_or(0).max(1) as f64;
    (running_ns as f64 * (1.0 - own / all)) as u64
}
