//! Keeping the BPF maps and programs alive while no daemon runs.

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{ffi::OsStrExt as _, fs::DirBuilderExt as _},
    },
    path::{Path, PathBuf},
};

use rustix::mount::{MountFlags, mount};

use super::{
    Map,
    syscall::{self, MapShape, Program},
};
use crate::{
    error::{During as _, Failure, Result},
    host::{mounts, privilege::explain},
    text::escape_os,
};

const USUAL_MOUNT: &str = "/sys/fs/bpf";
const BPF_FS_MAGIC: u32 = 0xcafe_4a11;
const OURS: &str = "collector";

/// One daemon's directory on bpffs, which is locked while this lives.
#[derive(Debug)]
pub struct Pins {
    pub directory: PathBuf,
    _lock: File,
}

impl Pins {
    /// `chosen`, if it is on bpffs; else the first bpffs that is mounted.
    pub fn find_bpffs(chosen: Option<&Path>) -> Result<Option<PathBuf>> {
        let Some(chosen) = chosen else {
            let mut all = mounts::all()?;
            all.retain(|mount| mount.file_system == "bpf" && mount.is_reachable());
            all.sort_by_key(|mount| mount.point != Path::new(USUAL_MOUNT));
            return Ok(all.into_iter().next().map(|mount| mount.point));
        };
        match rustix::fs::statfs(chosen) {
            Ok(status) if status.f_type as u32 == BPF_FS_MAGIC => Ok(Some(chosen.into())),
            _ => Err(Failure::usage(format!("{} is not on bpffs", escape_os(chosen))).with_hint(
                "remove --bpffs, or give it an empty directory after `mount -t bpf bpf DIR`",
            )),
        }
    }

    pub fn mount_bpffs() -> Result<PathBuf> {
        let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
        mount("bpf", USUAL_MOUNT, "bpf", flags, c"mode=700").map_err(|cause| {
            Failure::unsupported("--state needs bpffs, and mounting it failed")
                .with_cause(io::Error::from(cause))
                .with_hint(format!("run `mount -t bpf bpf {USUAL_MOUNT}`"))
        })?;
        Ok(USUAL_MOUNT.into())
    }

    /// Where the daemon whose state is in the directory `state` has its pins.
    pub fn directory_for(bpffs: &Path, state: &Path) -> PathBuf {
        bpffs.join(OURS).join(format!("{:08x}", crc32fast::hash(state.as_os_str().as_bytes())))
    }

    /// Every daemon's directory.
    pub fn directories(bpffs: &Path) -> Vec<PathBuf> {
        let ours = bpffs.join(OURS);
        crate::host::names_in(&ours).into_iter().map(|name| ours.join(name)).collect()
    }

    /// How many daemons have ended and left their counters pinned, as far as can be seen.
    pub fn count_left() -> usize {
        let directories =
            Self::find_bpffs(None).ok().flatten().map(|bpffs| Self::directories(&bpffs));
        directories
            .into_iter()
            .flatten()
            .filter_map(|directory| Self::lock(directory).ok()?)
            .count()
    }

    /// Makes the directory if need be. `None` if another process has it.
    pub fn lock(directory: PathBuf) -> Result<Option<Self>> {
        let action = format!("use {}", escape_os(&directory));
        DirBuilder::new().recursive(true).mode(0o700).create(&directory).during(&action)?;
        let lock = File::open(&directory).during(&action)?;
        match lock.try_lock() {
            Err(fs::TryLockError::WouldBlock) => Ok(None),
            locked => locked.during(action).map(|()| Some(Self { directory, _lock: lock })),
        }
    }

    /// Removes everything that is pinned. The kernel frees it, counters too, a moment later.
    pub fn clear(&self) -> Result<()> {
        let mut names = crate::host::names_in(&self.directory).into_iter();
        names.try_for_each(|name| fs::remove_file(self.directory.join(name))).during("remove a pin")
    }

    pub fn remove(self) -> Result<()> {
        self.clear()?;
        fs::remove_dir(&self.directory).during("remove the directory of the pins")?;
        // It stays while another daemon has pins in it.
        let _ = self.directory.parent().map(fs::remove_dir);
        Ok(())
    }

    /// bpffs allows no dot in a name.
    fn path(&self, name: &str) -> PathBuf {
        self.directory.join(name.replace('.', "_"))
    }

    pub(in crate::kernel) fn has(&self, name: &str) -> bool {
        self.path(name).exists()
    }

    pub(in crate::kernel) fn pin(&self, name: &str, object: impl AsFd) -> Result<()> {
        syscall::pin(object, &self.path(name))
            .map_err(|cause| explain(format_args!("pin {name}"), cause))
    }

    pub(in crate::kernel) fn open(&self, name: &str) -> Result<OwnedFd> {
        syscall::open_pin(&self.path(name)).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => Failure::state_mismatch("its pins are gone"),
            _ => explain(format_args!("open the pin {name}"), cause),
        })
    }
}

/// Makes maps and programs outlive the process.
#[derive(Debug)]
pub struct Pinning {
    pub pins: std::sync::Arc<Pins>,
    /// Takes over what is pinned, instead of creating and pinning it.
    pub takes_over: bool,
}

impl Pinning {
    pub(in crate::kernel) fn map(
        &self,
        name: &str,
        shape: MapShape,
        create: impl FnOnce() -> Result<Map>,
    ) -> Result<Map> {
        if self.takes_over {
            let map = Map::adopt(self.pins.open(name)?, shape);
            return map.ok_or(Failure::state_mismatch("its maps have another layout"));
        }
        create().and_then(|map| self.pins.pin(name, &map).map(|()| map))
    }

    /// A program and its link.
    pub(in crate::kernel) fn hook(
        &self,
        name: &str,
        attach: impl FnOnce() -> Result<(Program, OwnedFd)>,
    ) -> Result<(Program, OwnedFd)> {
        let link_name = format!("{name}_link");
        if self.takes_over {
            return Ok((self.pins.open(name)?.into(), self.pins.open(&link_name)?));
        }
        let (program, link) = attach()?;
        self.pins.pin(name, &program)?;
        self.pins.pin(&link_name, &link).map(|()| (program, link))
    }
}
