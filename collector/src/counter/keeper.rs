//! What the daemon asks of an engine: one drain to a report, each saved before the next.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use super::{Checkpoint, Engine};
use crate::{
    error::Result, events::EventSet, host::monotonic_ns, kernel::Vitals, labels::Namer,
    ledger::Report,
};

/// What else happens at a drain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Then {
    GoOn,
    /// The counters are closed, until [`Engine::set_enabled`] opens new ones.
    Lend,
    /// This process takes no further report, so no estimate is put off.
    Leave,
}

impl Engine {
    pub fn events(&self) -> &Arc<EventSet> {
        &self.ledger.events
    }

    /// The counts since the last call, with labels, and the lifetimes that have ended.
    pub fn take(&mut self, namer: &mut Namer, then: Then) -> Result<(Report, Vec<Report>)> {
        let settled = (monotonic_ns(), SystemTime::now());
        let edge = self.take_edge(then == Then::Lend)?;
        let mut report = self.close_interval(edge, then == Then::Leave);
        report.label(namer, true);
        if then == Then::Lend
            && let Err(error) = self.source.close_counters()
        {
            self.setback(&error);
        }
        let ended = self.ledger.close_lives(namer, settled);
        self.ledger.is_behind = false;
        Ok((report, ended))
    }

    pub fn keep_lives(&mut self) {
        let register = &mut self.ledger.register;
        register.now_ns = monotonic_ns();
        if register.lives.is_none() {
            register.keep_lives();
        }
    }

    /// For an engine that is kept, right after [`Self::take`].
    pub fn checkpoint(&mut self) -> Option<Checkpoint> {
        Some(Checkpoint {
            fit: self.fit.clone()?,
            event_names: self.events().events().iter().map(|event| event.name.clone()).collect(),
            plan: self.source.plan.clone(),
            epoch: self.source.epoch(),
            cgroups: self.ledger.register.remember(),
            lives: self.ledger.register.lives.clone(),
        })
    }

    pub fn forget_the_saved(&mut self) -> Result<()> {
        self.source.forget_the_saved()
    }

    pub fn vitals(&self) -> Vitals {
        self.source.vitals()
    }

    pub fn time_a_charge(&self) -> Duration {
        self.source.time_a_charge()
    }
}
