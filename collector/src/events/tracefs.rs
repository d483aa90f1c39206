//! Tracepoints, by name.

use std::{
    io,
    os::fd::{AsRawFd as _, OwnedFd},
    path::PathBuf,
};

use globset::GlobMatcher;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use crate::host::{mounts, names_in, read_line};

#[derive(Debug)]
pub struct Tracefs {
    events: PathBuf,
    /// A mount of our own, which is attached nowhere and ends with this descriptor.
    _mount: Option<OwnedFd>,
}

impl Tracefs {
    /// Uses a mounted tracefs, or else mounts one that nobody else sees.
    pub fn open() -> io::Result<Self> {
        let mounted = mounts::all()
            .unwrap_or_default()
            .into_iter()
            .filter(|mount| mount.file_system == "tracefs");
        if let Some(events) =
            mounted.map(|mount| mount.point.join("events")).find(|events| events.read_dir().is_ok())
        {
            return Ok(Self::at(events));
        }
        let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
        fsconfig_create(&context)?;
        let mount =
            fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_RDONLY)?;
        Ok(Self {
            events: format!("/proc/self/fd/{}/events", mount.as_raw_fd()).into(),
            _mount: Some(mount),
        })
    }

    pub fn at(events: PathBuf) -> Self {
        Self { events, _mount: None }
    }

    pub fn systems(&self) -> Vec<String> {
        self.directories_in("")
    }

    /// The events of one system.
    pub fn directories_in(&self, system: &str) -> Vec<String> {
        let directory = self.events.join(system);
        let mut names = names_in(&directory);
        names.retain(|name| directory.join(name).is_dir());
        names
    }

    /// The `system:event` names and ids of the tracepoints that match.
    pub fn matching(&self, systems: &GlobMatcher, events: &GlobMatcher) -> Vec<(String, u64)> {
        let mut found = Vec::new();
        for system in names_in(&self.events).iter().filter(|system| systems.is_match(system)) {
            let names = names_in(self.events.join(system))
                .into_iter()
                .filter(|event| events.is_match(event));
            found.extend(
                names.filter_map(|event| {
                    Some((format!("{system}:{event}"), self.id(system, &event)?))
                }),
            );
        }
        found
    }

    pub fn id(&self, system: &str, event: &str) -> Option<u64> {
        read_line(self.events.join(system).join(event).join("id"))?.parse().ok()
    }

    /// The offset and size of a field in an event's record.
    pub fn field(&self, system: &str, event: &str, name: &str) -> Option<(u64, u64)> {
        read_line(self.events.join(system).join(event).join("format"))?.lines().find_map(|line| {
            let mut parts = line.split(';').map(str::trim);
            let declared = parts.next()?.rsplit(' ').next()?;
            let mut number = |key: &str| parts.next()?.strip_prefix(key)?.parse().ok();
            (declared == name).then(|| Some((number("offset:")?, number("size:")?)))?
        })
    }
}
