//! A file system of its own, which a test may fill.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use tempfile::TempDir;

/// It holds minutes of intervals.
pub struct Disk(TempDir);

impl Disk {
    #[expect(clippy::new_without_default, reason = "it mounts")]
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        mount("tmpfs", folder.path(), "tmpfs", MountFlags::empty(), c"size=32m").unwrap();
        Self(folder)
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
