//! `collector serve`: the fleet daemon.
//!
//! It counts every cgroup, and chooses afterwards what to export. `books` is its heart; `daemon`
//! is what happens between its start, which is here, and its stop.

mod access;
mod address;
mod args;
mod books;
mod config;
pub mod control;
mod daemon;
mod exposition;
mod history;
mod http;
mod lifetimes;
mod log;
mod neighbours;
#[cfg(feature = "otlp")]
mod otlp;
mod own;
mod privileges;
mod setup;
mod snapshot;
mod state;
mod totals;

use std::{ffi::OsString, path::Path, time::Duration};

use anyhow::{Context as _, Result};
pub use args::Args;
use books::Books;
use config::Config;
use control::Control;
use daemon::Daemon;
use history::History;
use setup::Setup;
use state::State;

use super::{
    destination::print,
    supervision::{Ready, Signals},
};
use crate::{
    Builder, Error,
    cgroups::{Hierarchy, Selection},
    counter::{Engine, Keeping},
    error::failure,
    events::{Catalog, EventSet, WAITS},
    host::privilege::Privilege,
    text::escape_os,
};

/// How long readiness waits for a runtime's names, while counting is under way.
const PATIENCE_FOR_NAMES: Duration = Duration::from_millis(250);

/// `words` follow `serve` on the command line, and are read again at each reload.
pub fn run(args: &Args, words: &[OsString]) -> Result<u8> {
    let ready = args.ready_fd.map(Ready::adopt).transpose()?;
    let config = Config::read(words)?;
    let args = &config.args;
    log::choose(args.log_format);
    if args.release {
        let count = state::release(args.state.as_deref(), args.bpffs.as_deref())?;
        log::info(
            if count > 0 { "released" } else { "nothing was pinned" },
            &[("daemons", &count)],
        );
        return Ok(0);
    }

    let setup = Setup::new(&config, args.state.as_deref().is_some_and(State::exists))?;
    let blame = |error| config.blame(&["events", "metrics", "cadvisor-events"], error);
    let mut builder = args.events.apply(setup.builder.clone()).map_err(blame)?;
    let catalog = Catalog::of_this_machine();
    let mut events = builder.event_set(&catalog).map_err(blame)?;
    if args.neighbours {
        builder = builder.also_by_default(WAITS.join(",")).takings(true);
        events
            .iter_mut()
            .try_for_each(|set| set.add_events(&catalog, &WAITS.join(",")).map(drop))?;
    }
    builder.check(&mut Vec::new())?;
    #[cfg(feature = "otlp")]
    let otlp = otlp::Settings::read(args.otlp.as_deref())?;
    if args.check {
        return print("the configuration is valid\n").map(|()| 0);
    }

    Privilege::require()?;
    let signals = Signals::take_over_for_a_daemon()?;
    let listener = args.listen.bind().map_err(|error| {
        let usual = "give --listen a free address of this machine";
        failure(format_args!("cannot listen on {}", args.listen.0), error, usual)
    })?;
    let hierarchy = setup.hierarchy.clone();
    let (choices, access) = setup.open(args)?;
    let state = args
        .state
        .as_deref()
        .map(|folder| State::open(folder, args.bpffs.as_deref()))
        .transpose()?;
    let history = History::open(&args.history)?;
    let start = Start { builder, catalog, events, hierarchy };
    let (engine, saved) = start.engine(state.as_ref())?;
    let mut books = Books::open(engine, choices, state, history, saved)?;

    let control = Control::bind(&args.run_dir).inspect_err(|error| {
        let folder = escape_os(&args.run_dir.run_dir);
        log::warn(format_args!("cannot listen in {folder}: {error}; `collector pause` needs a --run-dir that is writable"));
    });
    let capabilities = privileges::shed(&written_later(args)).context("cannot drop privileges")?;
    books.history.start()?;
    books.start_naming(PATIENCE_FOR_NAMES)?;
    if access.is_open() && !args.listen.0.ip().is_loopback() {
        log::warn(
            "whoever can reach this address sees every workload's name and activity; --token-file guards it",
        );
    }
    log::info(
        "listening",
        &[("address", &listener.local_addr()?), ("capabilities", &capabilities.join(","))],
    );

    let daemon = Daemon {
        words,
        config,
        hierarchy: start.hierarchy,
        events: start.builder.events,
        signals,
        control: control.ok(),
        #[cfg(feature = "otlp")]
        otlp,
    };
    daemon.run(books, listener, access, ready).map(|()| 0)
}

fn written_later(args: &Args) -> Vec<&Path> {
    let (names, lifetimes) = (&args.cgroups.names, args.lifetimes.as_deref());
    let paths = [&args.state, &args.history.store, &names.cri, &names.docker].map(Option::as_deref);
    let more = [lifetimes, lifetimes.and_then(Path::parent), Some(&args.run_dir.run_dir)];
    paths.into_iter().chain(more).flatten().collect()
}

struct Start {
    builder: Builder,
    catalog: Catalog,
    events: Option<EventSet>,
    hierarchy: Hierarchy,
}

impl Start {
    /// Takes over what `state` has if that fits, and else replaces it.
    fn engine(
        &self,
        state: Option<&State>,
    ) -> Result<(Engine, (totals::Totals, lifetimes::Unwritten))> {
        let engine = |keeping: Option<Keeping>| {
            let (events, hierarchy) = (self.events.clone(), self.hierarchy.clone());
            self.builder.engine(&self.catalog, events, hierarchy, Selection::everything(), keeping)
        };
        let Some(state) = state else { return Ok((engine(None)?, Default::default())) };
        let folder = escape_os(&state.folder);
        let misfit = match state.load()? {
            None => None,
            Some(Err(reason)) => Some(reason),
            Some(Ok(saved)) => match engine(Some(state.keeping(Some(saved.checkpoint))?)) {
                Err(Error::Misfit(reason)) => Some(reason),
                engine => {
                    let engine = engine?;
                    log::info("going on from the saved state", &[("state", &folder)]);
                    return Ok((engine, (saved.totals.into_owned(), saved.lifetimes.into_owned())));
                }
            },
        };
        if let Some(reason) = misfit {
            log::info("replacing the saved state", &[("state", &folder), ("reason", &reason)]);
        }
        // A start that fails must hold no counter.
        let fresh = engine(Some(state.keeping(None)?)).inspect_err(|_| _ = state.pins.clear())?;
        Ok((fresh, Default::default()))
    }
}
