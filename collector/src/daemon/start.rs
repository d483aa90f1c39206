//! The daemon's start: open everything, drop privileges, and only then start the threads.

use std::time::Duration;

use anyhow::Result;
use tracing::{info, warn};

use super::{
    config::{Config, Settings},
    control::ControlSocket,
    engine_thread::EngineThread,
    handle::EngineHandle,
    history::History,
    lifetimes::Lifetimes,
    privileges, reload,
    service::Service,
    state::{Inherited, Saver, StateDirectory, open_engine},
    storage::Storage,
};
use crate::{
    error::{During as _, Failure},
    host::privilege::Privilege,
    labels::LabelCache,
    runtime::{
        logging,
        supervision::{Ready, Signals},
    },
    stored::store::Store,
    text::escape_os,
};

/// Runs the daemon until a signal stops it.
pub fn run(config: Config, settings: Settings, ready: Option<Ready>) -> Result<()> {
    Privilege::require()?;
    let signals = Signals::take_over_for_a_daemon()?;
    let listener = config.listen.bind().map_err(|error| {
        Failure::system(format_args!("listen on {}", config.listen.0), error)
            .with_hint("give --listen a free address of this machine")
    })?;
    let (mut settings, access) = reload::open(settings)?;
    let open_state = |state: &super::config::StateOptions| {
        StateDirectory::open(&state.directory, state.bpffs.as_deref())
    };
    let state = config.state.as_ref().map(open_state).transpose()?;
    let state_path = state.as_ref().map(|state| escape_os(&state.path));
    let store = config
        .store
        .as_ref()
        .map(|store| Store::open(&store.directory, store.limits))
        .transpose()?;

    let Inherited { mut engine, totals, lifetimes, unstored, identity } =
        open_engine(&config, state.as_ref())?;
    engine.begin(true)?;
    let control = ControlSocket::bind(&config.run_dir).inspect_err(|error| {
        let directory = escape_os(&config.run_dir);
        warn!("cannot listen in {directory}: {error}; `collector pause` needs a --run-dir that is writable");
    });
    let (control_socket, control) = control.ok().unzip();
    let capabilities =
        privileges::drop_unneeded(&config.writable_paths).during("drop privileges")?;

    logging::set_exit_timeout(Duration::from_secs(1));
    logging::start_writer_thread().during("start the log thread")?;
    settings.label_cache.start()?;
    settings.label_cache.wait_for_sources(LabelCache::LABEL_TIMEOUT);
    let (handle, inbox) = EngineHandle::new().during("create the counting thread's inbox")?;
    let waker = || handle.waker.clone();
    let start_history = |store| {
        History::start(store, unstored, engine.events(), &mut settings.label_cache, waker())
    };
    let storage = Storage {
        history: store.map(start_history).transpose()?,
        saver: state
            .zip(identity)
            .map(|(state, identity)| Saver::start(state, identity, waker()))
            .transpose()?,
        lifetimes: Lifetimes::start(settings.lifetimes.take(), lifetimes, waker())?,
    };
    EngineThread::new(engine, settings, totals, storage)?.spawn(inbox, waker(), control_socket)?;

    if access.is_open() && !config.listen.0.ip().is_loopback() {
        warn!(
            "anyone who can reach this address sees every workload's name and activity; protect it with --token-file"
        );
    }
    info!(address = %listener.local_addr()?, capabilities = capabilities.join(","), "listening");
    let service = Service {
        engine: handle,
        listener,
        control,
        access,
        signals,
        ready,
        read_settings: config.reload,
        #[cfg(feature = "otlp")]
        otlp: config.otlp,
    };
    service.run()?;
    match state_path {
        None => info!("stopped"),
        Some(state) => info!(
            release = format!("collector serve --state {state} --release"),
            "stopped; the kernel goes on counting for the next daemon"
        ),
    }
    Ok(())
}
