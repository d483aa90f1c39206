//! Starting from what an earlier daemon has left: all of it, its counts only, or its unwritten rows
//! only.

use tracing::{info, warn};

use super::{
    directory::{StateDirectory, decode},
    format::Saved,
    identity::Identity,
};
use crate::{
    cgroups::{CgroupSpec, Selection},
    counter::{Earlier, Engine, Persistence, Resume, missing_events},
    daemon::{config::Config, history::Unstored, lifetimes::PendingRows, totals::Totals},
    error::{Failure, FailureKind, Result},
    kernel::counting::{Plan, SaveMarks},
    text::escape_os,
};

/// An engine that has yet to begin, and what goes with it.
pub struct Inherited {
    pub engine: Engine,
    pub totals: Totals,
    pub lifetimes: PendingRows,
    pub unstored: Vec<Unstored>,
    /// With `--state`.
    pub identity: Option<Identity>,
}

/// Takes over as much as fits of what is in `directory`.
pub fn open_engine(config: &Config, directory: Option<&StateDirectory>) -> Result<Inherited> {
    let open = |persistence| {
        let cgroups =
            CgroupSpec { hierarchy: config.hierarchy.clone(), selection: Selection::everything() };
        Engine::open(cgroups, config.events.clone(), &config.options, Some(persistence))
    };
    let fresh = |engine, identity| Inherited {
        engine,
        totals: Totals::default(),
        lifetimes: PendingRows::default(),
        unstored: Vec::new(),
        identity,
    };
    let Some(directory) = directory else { return Ok(fresh(open(Persistence::default())?, None)) };

    let identity = Identity::new(&config.hierarchy, &config.events, &config.options)?;
    let takeover =
        Takeover { directory, open: &open, is_capped: config.options.max_overhead.is_some() };
    let mut saved = match directory.read()?.map(|bytes| decode(&bytes)) {
        Some(Ok(saved)) => saved,
        Some(Err(reason)) => return Ok(fresh(takeover.replace(reason)?, Some(identity))),
        None => return Ok(fresh(takeover.with_new_pins(None)?, Some(identity))),
    };
    let added = missing_events(&saved.header.event_names, &config.events, &config.options)?;
    let (engine, totals) = match takeover.continue_counts(&mut saved, &identity, added) {
        Ok(engine) => (engine, Totals::restore(saved.totals)),
        Err(failure) if failure.kind == FailureKind::StateMismatch => {
            (takeover.replace(&failure.summary())?, Totals::default())
        }
        Err(failure) => return Err(failure),
    };
    // Finished rows hold good whatever else has changed.
    let event_names = engine.events().events().iter().map(|event| &event.name);
    if !saved.unstored.is_empty() && event_names.ne(&saved.header.event_names) {
        saved.unstored.clear();
        warn!("the earlier daemon counted other events, so whatever it had not stored yet is lost");
    }
    Ok(Inherited {
        engine,
        totals,
        lifetimes: saved.lifetimes,
        unstored: saved.unstored,
        identity: Some(identity),
    })
}

struct Takeover<'a> {
    directory: &'a StateDirectory,
    open: &'a dyn Fn(Persistence) -> Result<Engine>,
    is_capped: bool,
}

impl Takeover<'_> {
    /// Fails with a state mismatch if the saved counts cannot be continued. `added` are events
    /// that the earlier daemon could not count, and this one can.
    fn continue_counts(
        &self,
        saved: &mut Saved,
        identity: &Identity,
        added: Vec<String>,
    ) -> Result<Engine> {
        let mismatch = |reason| Err(Failure::state_mismatch(reason));
        if let Some(reason) = saved.header.identity.mismatch(identity) {
            return mismatch(reason);
        }
        // Totals that are lower than those already exported would look like a reset, followed by a
        // burst of all that was ever counted. Version 1 removed its file when a save failed.
        let marks = SaveMarks::read(&self.directory.pins);
        let is_behind = match (saved.position, marks) {
            // Pins that have marks belong to a later daemon, which has not managed to replace the
            // file.
            (None, marks) => marks.is_some_and(|marks| marks.exported_epoch > 0),
            (Some(_), None) => return mismatch("its pins are gone"),
            (Some(_), Some(marks)) if marks.is_abandoned => {
                return mismatch(
                    "the earlier daemon could not save it, so it is out of step with its pins",
                );
            }
            (Some(position), Some(marks)) => position.epoch < marks.exported_epoch,
        };

        let state = escape_os(&self.directory.path);
        let event_names = [&saved.header.event_names[..], &added].concat();
        let mut ledger = std::mem::take(&mut saved.ledger);
        let has_same_programs = saved.header.identity.has_same_programs(identity);
        let plan = postcard::from_bytes::<Plan>(&saved.header.plan).ok();
        if let (Some(position), Some(plan)) = (saved.position, plan)
            && has_same_programs
            && (plan.shape.samples != 0) == self.is_capped
            && added.is_empty()
        {
            let resume = Some(Resume { plan, position, boundary: saved.boundary.take() });
            let earlier = Some(Earlier { event_names, ledger, resume });
            let engine =
                (self.open)(Persistence { pins: Some(self.directory.pins.clone()), earlier })?;
            info!(state, "going on from the saved state");
            return Ok(engine);
        }

        if is_behind {
            return mismatch("its file is out of step with its pins");
        }
        ledger.scale_words(&saved.header.columns);
        let reason = if !added.is_empty() {
            ledger.add_events(saved.header.event_names.len(), event_names.len());
            format!("{} can be counted now, which needs new counters", added.join(", "))
        } else if has_same_programs {
            "--max-overhead has been added or removed, which needs new BPF programs".to_owned()
        } else {
            "the BPF programs have changed in this upgrade".to_owned()
        };
        let engine = self.with_new_pins(Some(Earlier { event_names, ledger, resume: None }))?;
        // A kill before the first save leaves the old file, which is still good for another try.
        engine.set_save_marks(false);
        warn!(
            state,
            "{reason}, so what ran since the previous daemon's last drain could not be taken over; the saved totals and lifetimes are kept"
        );
        Ok(engine)
    }

    fn replace(&self, reason: &str) -> Result<Engine> {
        info!(state = escape_os(&self.directory.path), reason, "replacing the saved state");
        self.with_new_pins(None)
    }

    fn with_new_pins(&self, earlier: Option<Earlier>) -> Result<Engine> {
        let pins = &self.directory.pins;
        pins.clear()?;
        // A start that fails must hold no counter.
        (self.open)(Persistence { pins: Some(pins.clone()), earlier })
            .inspect_err(|_| _ = pins.clear())
    }
}
