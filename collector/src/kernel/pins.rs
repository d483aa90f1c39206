//! Keeping the kernel side alive while no loader runs.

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

use super::bpf::{self, Map, MapShape, Program};
use crate::{
    error::{During as _, Error, Result},
    host::{mounts, privilege::explain},
    text::escape_os,
};

const USUAL_MOUNT: &str = "/sys/fs/bpf";
const BPF_FS_MAGIC: u32 = 0xcafe_4a11;
const OURS: &str = "collector";

/// One loader's folder on bpffs, which is locked while this lives.
#[derive(Debug)]
pub struct Pins {
    pub folder: PathBuf,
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
            _ => Err(Error::Setting(format!(
                "{} is not on bpffs; drop --bpffs, or give it an empty folder after `mount -t bpf bpf FOLDER`",
                escape_os(chosen)
            ))),
        }
    }

    pub fn mount_bpffs() -> Result<PathBuf> {
        let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
        mount("bpf", USUAL_MOUNT, "bpf", flags, c"mode=700").map_err(|cause| {
            Error::Unsupported(format!(
                "--state needs bpffs, and mounting it failed: {cause}; run `mount -t bpf bpf {USUAL_MOUNT}`"
            ))
        })?;
        Ok(USUAL_MOUNT.into())
    }

    /// Where the loader whose state is in the folder `state` has its pins.
    pub fn folder_for(bpffs: &Path, state: &Path) -> PathBuf {
        bpffs.join(OURS).join(format!("{:08x}", crc32fast::hash(state.as_os_str().as_bytes())))
    }

    /// Every loader's folder.
    pub fn folders(bpffs: &Path) -> Vec<PathBuf> {
        let ours = bpffs.join(OURS);
        crate::host::names_in(&ours).into_iter().map(|name| ours.join(name)).collect()
    }

    /// How many loaders have ended and left their counters pinned, as far as can be seen.
    pub fn count_left() -> usize {
        let folders = Self::find_bpffs(None).ok().flatten().map(|bpffs| Self::folders(&bpffs));
        folders.into_iter().flatten().filter_map(|folder| Self::lock(folder).ok()?).count()
    }

    /// Makes the folder if need be. `None` if another process has it.
    pub fn lock(folder: PathBuf) -> Result<Option<Self>> {
        let action = format!("use {}", escape_os(&folder));
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).during(&action)?;
        let lock = File::open(&folder).during(&action)?;
        match lock.try_lock() {
            Err(fs::TryLockError::WouldBlock) => Ok(None),
            locked => locked.during(action).map(|()| Some(Self { folder, _lock: lock })),
        }
    }

    /// Lets go of all that is pinned. The kernel frees it, counters too, a moment later.
    pub fn clear(&self) -> Result<()> {
        let mut names = crate::host::names_in(&self.folder).into_iter();
        names.try_for_each(|name| fs::remove_file(self.folder.join(name))).during("remove a pin")
    }

    pub fn remove(self) -> Result<()> {
        self.clear()?;
        fs::remove_dir(&self.folder).during("remove the folder of the pins")?;
        // It stays while another loader has pins in it.
        let _ = self.folder.parent().map(fs::remove_dir);
        Ok(())
    }

    /// bpffs allows no dot in a name.
    fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name.replace('.', "_"))
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.path(name).exists()
    }

    pub(super) fn pin(&self, name: &str, object: impl AsFd) -> Result<()> {
        bpf::pin(object, &self.path(name))
            .map_err(|cause| explain(format_args!("pin {name}"), cause))
    }

    fn open(&self, name: &str) -> Result<OwnedFd> {
        bpf::open_pin(&self.path(name)).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => Error::Misfit("its pins are gone"),
            _ => explain(format_args!("open the pin {name}"), cause),
        })
    }
}

/// What makes a [`super::Source`] outlive its process.
#[derive(Debug)]
pub struct Keep {
    pub pins: std::sync::Arc<Pins>,
    /// Open for reading and appending.
    pub journal: File,
    /// The first epoch that has not been saved, if what is pinned is to be taken over.
    pub resume_at: Option<u32>,
}

impl Keep {
    pub(super) fn map(
        &self,
        name: &str,
        shape: MapShape,
        create: impl FnOnce() -> Result<Map>,
    ) -> Result<Map> {
        if self.resume_at.is_some() {
            let map = Map::adopt(self.pins.open(name)?, shape);
            return map.ok_or(Error::Misfit("its maps have another layout"));
        }
        create().and_then(|map| self.pins.pin(name, &map).map(|()| map))
    }

    /// A program and its link.
    pub(super) fn hook(
        &self,
        name: &str,
        attach: impl FnOnce() -> Result<(Program, OwnedFd)>,
    ) -> Result<(Program, OwnedFd)> {
        let link_name = format!("{name}_link");
        if self.resume_at.is_some() {
            return Ok((self.pins.open(name)?.into(), self.pins.open(&link_name)?));
        }
        let (program, link) = attach()?;
        self.pins.pin(name, &program)?;
        self.pins.pin(&link_name, &link).map(|()| (program, link))
    }
}
