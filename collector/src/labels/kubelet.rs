//! Names from the kubelet's log directories, which any reader may list without a runtime's socket.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use super::{
    Labels,
    source::{Listing, Source},
};
use crate::error::{Failure, Result};

/// A directory's time is kept in ticks, so a change within this of the last one may not show in it.
const COARSE: Duration = Duration::from_secs(1);
const DIRS: [&str; 2] = ["pods", "containers"];

pub struct Kubelet {
    logs: PathBuf,
    /// The directories' times at the last listing, if they can be trusted to show the next change.
    listed: Option<[Option<SystemTime>; 2]>,
}

impl Kubelet {
    pub fn new(logs: &Path) -> Self {
        Self { logs: logs.into(), listed: None }
    }
}

impl Source for Kubelet {
    fn list(&mut self) -> Result<Option<Listing>> {
        let directories = DIRS.map(|name| self.logs.join(name));
        let times =
            directories.each_ref().map(|directory| fs::metadata(directory).ok()?.modified().ok());
        if self.listed == Some(times) {
            return Ok(None);
        }
        let is_old = |time: &SystemTime| time.elapsed().is_ok_and(|age| age > COARSE);
        let stable_times = times.iter().flatten().all(is_old).then_some(times);

        let mut listing = Listing::new();
        for (directory, read) in directories.iter().zip([pod, container]) {
            let entries = match fs::read_dir(directory) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                entries => entries.map_err(|error| {
                    let directory = crate::text::escape_os(directory);
                    Failure::system(format_args!("list {directory}"), error)
                        .with_hint("grant CAP_DAC_READ_SEARCH")
                })?,
            };
            listing.extend(entries.flatten().filter_map(|entry| read(entry.file_name().to_str()?)));
        }
        self.listed = stable_times;
        Ok(Some(listing))
    }
}

/// `NAMESPACE_POD_UID`. Kubernetes allows no `_` in a name.
fn pod(name: &str) -> Option<(String, Labels)> {
    let [namespace, pod, uid] = name.split('_').collect::<Vec<_>>()[..] else { return None };
    let mut labels = Labels::default();
    labels.set("pod", pod);
    labels.set("namespace", namespace);
    Some((uid.into(), labels))
}

/// `POD_NAMESPACE_CONTAINER-ID.log`. One that the kubelet has cut at 255 bytes has no whole id.
fn container(name: &str) -> Option<(String, Labels)> {
    let (names, id) = name.strip_suffix(".log")?.rsplit_once('-')?;
    let [pod, namespace, container] = names.split('_').collect::<Vec<_>>()[..] else { return None };
    let mut labels = Labels::default();
    labels.set("container", container);
    labels.set("pod", pod);
    labels.set("namespace", namespace);
    Some((id.into(), labels))
}
