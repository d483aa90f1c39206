//! The main thread: HTTP, the control socket, signals and the service manager. It touches no disk.

use std::{net::TcpListener, os::unix::net::UnixListener, rc::Rc, time::Duration};

use anyhow::Result;
use sd_notify::NotifyState;
use tokio::{
    sync::Notify,
    task::{LocalSet, spawn_local},
};

use super::{
    access::Access,
    config::ReadSettings,
    control,
    handle::{EngineHandle, Request, Stopped},
    http::{self, Site},
    reload::{notify_systemd, reload},
};
use crate::runtime::{
    logging,
    supervision::{Ready, Signals},
};

pub struct Service {
    pub engine: EngineHandle,
    pub listener: TcpListener,
    pub control: Option<UnixListener>,
    pub access: Access,
    pub signals: Signals,
    pub ready: Option<Ready>,
    pub read_settings: ReadSettings,
    #[cfg(feature = "otlp")]
    pub otlp: Option<super::otlp::Settings>,
}

impl Service {
    /// Serves until a signal says stop. It fails if the stop has lost anything.
    pub fn run(self) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        #[cfg(feature = "otlp")]
        let pusher = self.otlp.map(super::otlp::Pusher::start).transpose()?;
        let engine = self.engine;
        let site = Rc::new(Site { engine: engine.clone(), access: self.access.into() });

        LocalSet::new().block_on(&runtime, async {
            self.listener.set_nonblocking(true)?;
            spawn_local(http::serve(
                tokio::net::TcpListener::from_std(self.listener)?,
                site.clone(),
            ));
            if let Some(listener) = self.control {
                control::serve(listener, engine.clone())?;
            }
            #[cfg(feature = "otlp")]
            if let Some(pusher) = &pusher {
                spawn_local(pusher.feed(engine.clone()));
            }
            if let Some(limit) = sd_notify::watchdog_enabled() {
                spawn_local(feed_watchdog(engine.clone(), limit / 3));
            }
            let reload_wanted = Rc::new(Notify::new());
            spawn_local(reload_on_request(reload_wanted.clone(), self.read_settings, site));

            // So that whoever waits for readiness finds the address in the log.
            logging::flush(Duration::from_secs(1));
            self.ready.map(Ready::signal);
            notify_systemd(&[NotifyState::Ready]);
            wait_for_stop(&self.signals, &reload_wanted).await
        })?;

        notify_systemd(&[NotifyState::Stopping]);
        #[cfg_attr(not(feature = "otlp"), expect(unused_variables))]
        let Stopped { last_snapshot, outcome } = runtime.block_on(engine.ask(Request::Stop))?;
        #[cfg(feature = "otlp")]
        if let (Some(pusher), Some(snapshot)) = (pusher, last_snapshot) {
            pusher.finish(snapshot);
        }
        Ok(outcome?)
    }
}

async fn wait_for_stop(signals: &Signals, reload_wanted: &Notify) -> Result<()> {
    let signalled = signals.readiness()?;
    loop {
        signalled.readable().await?.clear_ready();
        let arrived = signals.take();
        if arrived.stop {
            return Ok(());
        }
        if arrived.reload {
            reload_wanted.notify_one();
        }
    }
}

/// One reload at a time. Requests that arrive meanwhile make one more.
async fn reload_on_request(wanted: Rc<Notify>, read_settings: ReadSettings, site: Rc<Site>) {
    loop {
        wanted.notified().await;
        reload(read_settings.clone(), &site).await;
    }
}

async fn feed_watchdog(engine: EngineHandle, period: Duration) {
    loop {
        tokio::time::sleep(period).await;
        if engine.is_healthy().await {
            notify_systemd(&[NotifyState::Watchdog]);
        }
    }
}
