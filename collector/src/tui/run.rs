//! Starting the view, and its loop of drawing, keys and ticks.

use std::{
    cmp::Ordering,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{
    stored_run::StoredRun,
    terminal::{Input, Terminal},
    timeline::Timeline,
    view::View,
};
use crate::{
    cgroups::{CgroupRequest, CgroupSpec},
    counter::{Collector, CounterOptions},
    events::EventSpec,
    labels::LabelSpec,
    runtime::{
        logging::warn_all,
        supervision::{Ready, Signals},
    },
};

/// The first interval is short, so that there is something to see.
const FIRST_INTERVAL: Duration = Duration::from_millis(250);
/// How many warnings are kept to be written after the view has closed.
const MAX_WARNINGS: usize = 20;

pub struct LiveSource {
    pub cgroups: CgroupSpec,
    pub events: EventSpec,
    pub counter: CounterOptions,
}

pub enum Source {
    Live(Box<LiveSource>),
    Stored {
        path: PathBuf,
        cgroups: CgroupRequest,
        /// Where to start, in nanoseconds since 1970.
        from: Option<i64>,
    },
}

pub struct Options {
    pub source: Source,
    pub labels: LabelSpec,
    pub interval: Duration,
    /// `None` runs until the user quits.
    pub duration: Option<Duration>,
    pub ready: Option<Ready>,
}

pub fn run(options: Options) -> Result<()> {
    let Options { source, labels, interval, duration, ready } = options;
    let (mut session, signals) = match source {
        Source::Stored { path, cgroups, from } => {
            // Scanning a store can be slow, so Ctrl-C must still end the process meanwhile.
            let stored_run = StoredRun::open(&path, &cgroups, &labels)?;
            let warnings = stored_run.run.warnings.clone();
            let position = from.map(|time| stored_run.run.first_after(time)).transpose()?;
            let mut view = View::new(stored_run.run.host().into(), Timeline::of(stored_run));
            view.position = position.unwrap_or(0);
            (Session { collector: None, view, warnings }, Signals::take_over()?)
        }
        Source::Live(live) => {
            // The collector's threads inherit the blocked signals.
            let signals = Signals::take_over()?;
            let collector = Collector::start(live.cgroups, live.events, &labels, &live.counter)?;
            let view = View::new(crate::host::name(), Timeline::default());
            (Session { collector: Some(collector), view, warnings: Vec::new() }, signals)
        }
    };
    let mut terminal = Terminal::take_over(signals)?;
    if let Some(ready) = ready {
        ready.signal();
    }
    let outcome = session.show(&mut terminal, interval, duration);
    drop(terminal);
    // The view's last line shows only a part of one warning.
    warn_all(&session.warnings);
    outcome
}

struct Session {
    /// `None` for a stored run.
    collector: Option<Collector>,
    view: View,
    warnings: Vec<String>,
}

impl Session {
    fn show(
        &mut self,
        terminal: &mut Terminal,
        interval: Duration,
        duration: Option<Duration>,
    ) -> Result<()> {
        let start = Instant::now();
        let end = duration.map(|duration| start + duration);
        let first_interval =
            if self.collector.is_some() { interval.min(FIRST_INTERVAL) } else { interval };
        let mut next_tick = start + first_interval;
        self.view.refresh();
        // Losing the terminal ends the command without an error, as a closed pipe does.
        while terminal.draw(&mut self.view).is_ok() && end.is_none_or(|end| Instant::now() < end) {
            for input in terminal.inputs(end.map_or(next_tick, |end| end.min(next_tick))) {
                match input {
                    Input::Key(key) if self.view.press(key) => {}
                    Input::Resize => {}
                    Input::Key(_) | Input::Stop => return Ok(()),
                }
            }
            let now = Instant::now();
            if now < next_tick {
                continue;
            }
            next_tick += interval;
            if next_tick <= now {
                next_tick = now + interval;
            }
            self.tick()?;
        }
        Ok(())
    }

    fn tick(&mut self) -> Result<()> {
        if let Some(collector) = &self.collector {
            self.view.timeline.push(&collector.take_report()?);
            for warning in collector.take_warnings() {
                self.warn(warning.to_string());
            }
        }
        self.view.tick();
        Ok(())
    }

    fn warn(&mut self, warning: String) {
        if self.warnings.contains(&warning) {
            return;
        }
        self.view.message = Some(format!("warning: {warning}"));
        match self.warnings.len().cmp(&MAX_WARNINGS) {
            Ordering::Less => self.warnings.push(warning),
            Ordering::Equal => {
                self.warnings.push("more warnings were shown only in the view's last line".into())
            }
            Ordering::Greater => {}
        }
    }
}
