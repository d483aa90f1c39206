//! The running daemon: timers, signals and the service manager. One thread does it all, beside the
//! attendant and those that wait for a runtime or a receiver.

use std::{ffi::OsString, net::TcpListener, rc::Rc, time::Duration};

use anyhow::{Result, ensure};
use sd_notify::NotifyState;
use tokio::{
    task::{LocalSet, spawn_local},
    time::{Instant, Interval, MissedTickBehavior, interval_at},
};

use super::{
    access::Access,
    books::Books,
    config::Config,
    control::Control,
    http::{self, Site},
    log,
    setup::Setup,
};
use crate::{
    cgroups::Hierarchy,
    commands::supervision::{Ready, Signals},
    counter::{Attendant, Attended as _, Shared},
    host::text_file,
    text::escape_os,
};

pub struct Daemon<'a> {
    pub words: &'a [OsString],
    /// As it was at the start.
    pub config: Config,
    pub hierarchy: Hierarchy,
    /// The lists of events, those from cAdvisor's file too.
    pub events: Vec<String>,
    pub signals: Signals,
    pub control: Option<Control>,
    #[cfg(feature = "otlp")]
    pub otlp: Option<super::otlp::Settings>,
}

pub fn every(period: Duration) -> Interval {
    let mut timer = interval_at(Instant::now() + period, period);
    timer.set_missed_tick_behavior(MissedTickBehavior::Skip);
    timer
}

fn tell_systemd(states: &[NotifyState<'_>]) {
    sd_notify::notify(states)
        .unwrap_or_else(|error| log::warn(format_args!("cannot notify systemd: {error}")));
}

impl Daemon<'_> {
    pub fn run(
        self,
        books: Books,
        listener: TcpListener,
        access: Access,
        ready: Option<Ready>,
    ) -> Result<()> {
        let books = Shared::new(books);
        let attendant = Attendant::spawn(books.clone(), books.lock().engine())?;
        let site = Rc::new(Site { books: books.clone(), access: access.into() });
        #[cfg(feature = "otlp")]
        let pusher = self
            .otlp
            .clone()
            .map(|settings| super::otlp::Pusher::start(settings, &books))
            .transpose()?;

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        LocalSet::new().block_on(&runtime, async {
            listener.set_nonblocking(true)?;
            spawn_local(http::serve(tokio::net::TcpListener::from_std(listener)?, site.clone()));
            self.control.iter().try_for_each(|control| control.serve(books.clone()))?;
            #[cfg(feature = "otlp")]
            pusher.iter().for_each(|pusher| _ = spawn_local(pusher.feed(books.clone())));
            ready.map(Ready::signal);
            tell_systemd(&[NotifyState::Ready]);
            self.until_stopped(&site).await
        })?;

        tell_systemd(&[NotifyState::Stopping]);
        drop(attendant);
        let mut books = books.lock();
        books.leave()?;
        #[cfg(feature = "otlp")]
        pusher.into_iter().for_each(|pusher| pusher.finish(books.snapshot()));
        match &books.state {
            None => log::info("stopped", &[]),
            Some(state) => log::info(
                "stopped; the kernel goes on counting for the next daemon",
                &[(
                    "release",
                    &format_args!("collector serve --state {} --release", escape_os(&state.folder)),
                )],
            ),
        }
        log::flush(Duration::from_secs(1));
        Ok(())
    }

    async fn until_stopped(&self, site: &Site) -> Result<()> {
        let (signalled, mut drains) = (self.signals.doorbell()?, every(self.config.args.interval));
        let mut watchdog = sd_notify::watchdog_enabled().map(|limit| every(limit / 3));
        loop {
            tokio::select! {
                rung = signalled.readable() => {
                    rung?.clear_ready();
                    let arrived = self.signals.take();
                    if arrived.stop {
                        return Ok(());
                    }
                    if arrived.reload && let Some(interval) = self.reload(site).filter(|&new| new != drains.period()) {
                        drains = every(interval);
                    }
                }
                _ = drains.tick() => {
                    let mut books = site.books.lock();
                    books.take_or_log();
                    books.history.cut();
                    log::flush(Duration::ZERO);
                }
                Some(_) = async { Some(watchdog.as_mut()?.tick().await) } => {
                    if site.books.lock().drained.1.is_none() {
                        tell_systemd(&[NotifyState::Watchdog]);
                    }
                }
            }
        }
    }

    /// Returns the new interval, unless the old configuration stays.
    fn reload(&self, site: &Site) -> Option<Duration> {
        let now = NotifyState::monotonic_usec_now().into_iter();
        tell_systemd(&now.chain([NotifyState::Reloading]).collect::<Vec<_>>());
        let outcome = self.reconfigure(site);
        site.books.lock().own.reload_succeeded = outcome.is_ok();
        match &outcome {
            Ok(_) => log::info("reloaded", &[]),
            Err(error) => log::error(
                "not reloaded; the old configuration stays",
                &[("error", &format_args!("{error:#}"))],
            ),
        }
        tell_systemd(&[NotifyState::Ready]);
        outcome.ok()
    }

    fn reconfigure(&self, site: &Site) -> Result<Duration> {
        text_file::refuse_pipes();
        let config = Config::read(self.words)?;
        let (fixed, args) = (self.config.fixed_differences(&config), &config.args);
        ensure!(fixed.is_empty(), "a change of {} needs a restart", fixed.join(", "));
        let setup = Setup::new(&config, true)?;
        ensure!(
            args.events.apply(setup.builder.clone())?.events == self.events,
            "a change in cAdvisor's file needs a restart"
        );
        ensure!(
            setup.hierarchy == self.hierarchy,
            "a change to {} needs a restart",
            setup.hierarchy
        );
        let (choices, access) = setup.open(args)?;
        site.books.lock().choose(choices)?;
        site.access.replace(access);
        Ok(args.interval)
    }
}
