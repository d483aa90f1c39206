//! The daemon's one piece of shared state, and the order of a drain: read, add up, save, clear.

use std::{
    borrow::Cow,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{
    history::History,
    lifetimes::{Lifetimes, Unwritten},
    log::{self, Part},
    neighbours::Neighbours,
    own::Own,
    snapshot::{Snapshot, Style},
    state::{Saved, State},
    totals::{Limits, Totals},
};
use crate::{
    Warning,
    counter::{Attended, Engine, Then},
    host::monotonic_ns,
    labels::Namer,
};

/// All that a reload replaces.
pub struct Choices {
    pub namer: Namer,
    pub limits: Limits,
    pub style: Style,
    pub lifetimes: Option<Lifetimes>,
}

pub struct Books {
    engine: Engine,
    choices: Choices,
    totals: Totals,
    neighbours: Neighbours,
    pub state: Option<State>,
    pub history: History,
    pub own: Own,
    /// When the last drain began, and what went wrong with it.
    pub drained: (Instant, Option<String>),
    /// Those who have asked for the PMU, and still have it.
    borrowers: usize,
    /// Nothing has been counted since the last drain.
    is_in_a_gap: bool,
}

impl Books {
    /// Begins counting, or goes on, and saves that it has. It starts no thread.
    pub fn open(
        mut engine: Engine,
        mut choices: Choices,
        state: Option<State>,
        history: History,
        (mut totals, unwritten): (Totals, Unwritten),
    ) -> Result<Self> {
        totals.relabel(&mut choices.namer);
        choices.lifetimes.iter_mut().try_for_each(|file| file.resume(unwritten.clone()))?;
        // Whether or not they are written, since a reload may ask for that.
        engine.keep_lives();
        engine.begin(true)?;
        let (own, drained) = (Own::new(), (Instant::now(), None));
        let mut books = Self {
            engine,
            choices,
            totals,
            neighbours: Neighbours::default(),
            state,
            history,
            own,
            drained,
            borrowers: 0,
            is_in_a_gap: false,
        };
        // Twice, for both halves of tables that have been taken over.
        books.take(Then::GoOn).and_then(|()| books.take(Then::GoOn))?;
        books.own.charge = books.engine.time_a_charge();
        Ok(books)
    }

    /// Starts asking for names, and warns of those that were chosen and match nothing.
    pub fn start_naming(&mut self, patience: Duration) -> Result<()> {
        let namer = &mut self.choices.namer;
        self.engine.names = namer.start()?;
        namer.await_answers(patience);
        namer.check(self.engine.paths(), false)?.into_iter().for_each(log::warn);
        Ok(())
    }

    pub fn choose(&mut self, mut choices: Choices) -> Result<()> {
        if let Some(file) = &mut choices.lifetimes {
            let before = self.choices.lifetimes.as_ref().map(|before| before.unwritten.clone());
            file.resume(before.unwrap_or_default())?;
        }
        choices.namer.succeed(&mut self.choices.namer);
        self.choices = choices;
        self.start_naming(Duration::ZERO)
    }

    pub fn take(&mut self, then: Then) -> crate::Result<()> {
        let began = Instant::now();
        let outcome = self.add_up(then);
        self.drained = (began, outcome.as_ref().err().map(ToString::to_string));
        for warning in
            self.engine.take_warnings().into_iter().chain(self.choices.namer.take_warnings())
        {
            match warning {
                Warning::NoNames { .. } => log::failed(Part::Names, warning),
                Warning::Setback { .. } => log::failed(Part::Drain, warning),
                _ => log::warn(warning),
            }
        }
        outcome
    }

    /// The last drain. A pause ends here, so that counters that stay pinned go on counting.
    pub fn leave(&mut self) -> crate::Result<()> {
        let outcome = self.engine.set_enabled(true).and_then(|()| self.take(Then::Leave));
        self.history.finish();
        outcome
    }

    /// For a caller that has nobody to tell.
    pub fn take_or_log(&mut self) {
        self.take(Then::GoOn).unwrap_or_else(|error| log::failed(Part::Drain, error));
    }

    fn add_up(&mut self, then: Then) -> crate::Result<()> {
        let Choices { namer, limits, lifetimes, .. } = &mut self.choices;
        let (report, ended) = self.engine.take(namer, then)?;
        self.totals.absorb(&report, Duration::from_nanos(monotonic_ns()), *limits);
        if self.totals.census()[1] > 0 {
            log::warn(format_args!(
                "some cgroups are not exported, and show at most in their ancestors' counts; raise --max-series, now {}",
                limits.max_series
            ));
        }
        self.neighbours.absorb(&report, &self.totals);
        // A pause is a gap in the history, not a time in which nothing ran.
        if !std::mem::replace(&mut self.is_in_a_gap, self.borrowers > 0) {
            self.history.add(report);
        }
        lifetimes.iter_mut().for_each(|file| file.add(&ended));
        if let (Some(state), Some(checkpoint)) = (&self.state, self.engine.checkpoint()) {
            let lifetimes = lifetimes.as_ref().map(|file| Cow::Borrowed(&file.unwritten));
            let (totals, lifetimes) = (Cow::Borrowed(&self.totals), lifetimes.unwrap_or_default());
            let saved = state.save(&Saved { checkpoint, totals, lifetimes });
            saved.unwrap_or_else(|error| log::failed(Part::State, error));
        }
        lifetimes.iter_mut().for_each(Lifetimes::flush);
        self.engine.forget_the_saved()
    }

    /// What the last drain has left. All of it has been saved, so it will not fall.
    pub fn snapshot(&mut self) -> Arc<Snapshot> {
        let (events, max_series) = (self.engine.events().clone(), self.choices.limits.max_series);
        let mut own = self.own.families(&self.engine.vitals(), &events, &self.totals, max_series);
        own.extend(self.neighbours.families());
        Arc::new(Snapshot::of(&self.totals, events, own, self.choices.style.clone()))
    }

    /// Closes the counters until each call has been matched by [`Self::take_back`].
    pub fn lend(&mut self) -> crate::Result<()> {
        self.borrowers += 1;
        if self.borrowers > 1 {
            return Ok(());
        }
        self.own.set_paused(true);
        log::info("paused", &[]);
        self.take(Then::Lend).inspect(|()| self.history.cut())
    }

    pub fn is_paused(&self) -> bool {
        self.borrowers > 0
    }

    pub fn take_back(&mut self) {
        self.borrowers -= 1;
        if self.borrowers == 0 {
            self.take_or_log();
            self.own.set_paused(false);
            log::info("resumed", &[]);
            self.engine.set_enabled(true).unwrap_or_else(|error| log::failed(Part::Drain, error));
        }
    }
}

impl Attended for Books {
    fn engine(&mut self) -> &mut Engine {
        &mut self.engine
    }

    fn drain(&mut self) -> crate::Result<()> {
        self.take(Then::GoOn)
    }
}
