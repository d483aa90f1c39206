//! SIGHUP. Everything that can fail is done first, on a thread of its own. Only then is anything
//! changed, so a reload is applied either whole or not at all.

use std::time::Duration;

use sd_notify::NotifyState;
use tokio::time::timeout;
use tracing::{error, info, warn};

use super::{
    access::Access,
    config::{ReadSettings, Settings},
    handle::{ExportSettings, Request, on_own_thread},
    http::Site,
    lifetimes::LifetimesFile,
};
use crate::{
    error::{Failure, Result},
    host::text_file,
    output::ERROR,
};

/// A reload that is stuck on a disk must not hold up later ones for good.
const TIMEOUT: Duration = Duration::from_secs(30);

pub fn notify_systemd(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        warn!("cannot notify systemd: {error}");
    }
}

/// Opens the file that the settings name. It starts no thread.
pub fn open(settings: Settings) -> Result<(ExportSettings, Access)> {
    let Settings { interval, label_cache, limits, style, lifetimes, has_errors, access } = settings;
    let mut fields = label_cache.fields.to_vec();
    if has_errors {
        fields.push(ERROR.into());
    }
    let lifetimes = lifetimes.map(|path| LifetimesFile::open(&path, &fields)).transpose()?;
    Ok((ExportSettings { interval, label_cache, limits, style, lifetimes }, access))
}

fn prepare(read_settings: &ReadSettings) -> Result<(ExportSettings, Access)> {
    text_file::refuse_pipes();
    let (mut settings, access) = open(read_settings().map_err(Failure::of_any)?)?;
    settings.label_cache.start()?;
    Ok((settings, access))
}

pub async fn reload(read_settings: ReadSettings, site: &Site) {
    let now = NotifyState::monotonic_usec_now().into_iter();
    notify_systemd(&now.chain([NotifyState::Reloading]).collect::<Vec<_>>());

    let preparing = timeout(TIMEOUT, on_own_thread("reload", move || prepare(&read_settings)));
    let prepared = preparing.await.unwrap_or_else(|_| {
        Err(Failure::new(format!("its files could not be opened in {TIMEOUT:?}"))
            .with_hint("check their disks"))
    });
    match prepared.flatten() {
        Ok((settings, access)) => {
            site.access.replace(access);
            let _ = site.engine.ask(|reply| Request::Reload(Some(settings.into()), reply)).await;
            info!("reloaded");
        }
        Err(failure) => {
            let _ = site.engine.ask(|reply| Request::Reload(None, reply)).await;
            error!(error = %failure, "not reloaded; the old configuration stays");
        }
    }
    notify_systemd(&[NotifyState::Ready]);
}
