//! Where the reports come from. Either way they have every cgroup, since any may be to blame, and
//! the selected ones are marked as shown.

use std::{
    collections::HashMap,
    io,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result};

use crate::{
    cgroups::{CgroupSpec, Selection},
    counter::{Collector, CounterOptions},
    events::EventSpec,
    labels::{LabelCache, LabelSpec, Labels, StoredFilter},
    model::Report,
    report::{Console, inputs},
    runtime::{
        counting::{Schedule, count_until_stopped},
        logging::warn_all,
        meter::Meter,
        sink::Sink,
        stop::StopConditions,
        supervision::{Signals, Supervision},
    },
    stored::Period,
};

/// A live run is cut into this many intervals, none of them shorter than the next.
const LIVE_INTERVALS: u32 = 60;
const SHORTEST_INTERVAL: Duration = Duration::from_millis(250);

pub struct Live {
    pub cgroups: CgroupSpec,
    pub labels: LabelSpec,
    pub counter: CounterOptions,
    pub duration: Duration,
    pub supervision: Supervision,
}

struct Recorder {
    label_cache: LabelCache,
    reports: Vec<Report>,
}

impl Sink for Recorder {
    fn write(&mut self, report: &Report, _is_last: bool) -> io::Result<()> {
        let mut report = report.clone();
        report.label(&mut self.label_cache, true);
        report.attribute_waits(&mut self.label_cache);
        self.reports.push(report);
        Ok(())
    }
}

impl Live {
    /// Counts until the time is up, or a signal comes.
    pub fn measure(mut self) -> Result<Source> {
        let CgroupSpec { hierarchy, selection } = self.cgroups;
        let signals = Signals::take_over()?;
        let collector = Collector::start_without_labels(
            CgroupSpec { hierarchy, selection: Selection::everything() },
            EventSpec::default().with_lost_time()?,
            &CounterOptions { tracks_contention: true, ..self.counter },
        )?;
        let label_cache = collector.start_label_cache(&self.labels, selection)?;
        // Looking up names can take a second, which is not part of the run.
        collector.take_report()?;
        warn_all(collector.take_warnings());
        self.supervision.signal_ready();

        let schedule = Schedule {
            repetition: None,
            start: Instant::now(),
            is_delayed: false,
            interval: Some(SHORTEST_INTERVAL.max(self.duration / LIVE_INTERVALS)),
            duration: Some(self.duration),
        };
        let stop = StopConditions::new(&signals, &self.supervision);
        let recorder = Recorder { label_cache, reports: Vec::new() };
        let finished = count_until_stopped(Meter::Cgroups(collector), schedule, stop, recorder)?;
        let recorder = finished.sink.context("the reports were lost")?;
        warn_all(recorder.label_cache.take_warnings());
        Ok(Source::Live(recorder.reports))
    }
}

pub struct Stored {
    /// As the user gave them.
    pub paths: Vec<PathBuf>,
    pub files: Vec<PathBuf>,
    pub filter: StoredFilter,
}

pub enum Source {
    Live(Vec<Report>),
    Stored(Box<Stored>),
}

impl Source {
    /// Gives `take` each report of the period, with its host. It can be called again.
    pub fn read(
        &mut self,
        period: Period,
        console: &mut Console,
        mut take: impl FnMut(&Report, &Arc<str>),
    ) -> Result<()> {
        let Stored { files, filter, .. } = match self {
            Self::Stored(stored) => &mut **stored,
            Self::Live(reports) => {
                let host = crate::host::name().into();
                reports.iter().for_each(|report| take(report, &host));
                return Ok(());
            }
        };
        // Asking the filter is slow, and its answer holds while the labels stay the same.
        let mut verdicts = HashMap::<Box<str>, (Labels, bool)>::new();
        let findings = inputs::read(files, period, console, |mut report, host, _, _| {
            if verdicts.len() > 4 * report.rows().len() {
                verdicts.clear();
            }
            report.select_rows(|path, labels| match verdicts.get(path) {
                Some((known, is_shown)) if known == labels => *is_shown,
                _ => {
                    let is_shown = filter.shows(path, labels);
                    verdicts.insert(path.into(), (labels.clone(), is_shown));
                    is_shown
                }
            });
            take(&report, host);
            Ok(())
        })?;
        console.warn_all(findings.covered.gap_warnings());
        Ok(())
    }
}
