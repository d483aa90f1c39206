//! A file system of its own, which a test may fill or freeze.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use tempfile::TempDir;

/// It holds minutes of intervals.
pub struct Disk(TempDir);

impl Disk {
    #[expect(clippy::new_without_default, reason = "it mounts")]
    pub fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        mount("tmpfs", directory.path(), "tmpfs", MountFlags::empty(), c"size=32m").unwrap();
        Self(directory)
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Returns the file that fills it.
    pub fn fill(&self) -> PathBuf {
        let ballast = self.path().join("ballast");
        fs::write(&ballast, vec![0; 33 << 20]).unwrap_err();
        ballast
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        unmount(self.path(), UnmountFlags::DETACH).unwrap();
    }
}

/// An ext4 file system in an image file.
pub struct FreezableDisk(TempDir);

/// Every write to the disk blocks until this is dropped.
pub struct Frozen(PathBuf);

#[track_caller]
fn run(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?}");
}

impl FreezableDisk {
    #[expect(clippy::new_without_default, reason = "it mounts")]
    pub fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let [image, mount_point] = ["image", "mount"].map(|name| directory.path().join(name));
        fs::File::create(&image).unwrap().set_len(32 << 20).unwrap();
        fs::create_dir(&mount_point).unwrap();
        run(Command::new("mkfs.ext4").arg("-q").arg(&image));
        run(Command::new("mount").args(["-o", "loop"]).args([image, mount_point]));
        Self(directory)
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join("mount")
    }

    pub fn freeze(&self) -> Frozen {
        run(Command::new("fsfreeze").arg("--freeze").arg(self.path()));
        Frozen(self.path())
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        run(Command::new("fsfreeze").arg("--unfreeze").arg(&self.0));
    }
}

impl Drop for FreezableDisk {
    fn drop(&mut self) {
        unmount(self.path(), UnmountFlags::DETACH).unwrap();
    }
}
