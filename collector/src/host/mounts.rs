//! The mounts of this process, from `/proc/self/mountinfo`.

use std::{ffi::OsString, os::unix::ffi::OsStringExt as _, path::PathBuf};

use rustix::fs::{AtFlags, CWD, StatxFlags, statx};

use crate::{error::Result, text::decode};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub id: u64,
    /// The path within the file system that shows at `point`.
    pub root: Vec<u8>,
    pub point: PathBuf,
    pub file_system: String,
    /// The file system's own options.
    pub options: Vec<String>,
}

impl Mount {
    /// Whether `point` leads here, and not to a mount on top of this one.
    pub fn is_reachable(&self) -> bool {
        statx(CWD, &self.point, AtFlags::NO_AUTOMOUNT, StatxFlags::MNT_ID)
            .is_ok_and(|status| status.stx_mnt_id == self.id)
    }
}

pub fn all() -> Result<Vec<Mount>> {
    let table = super::read_mounted(
        "/proc/self/mountinfo",
        "mount procfs with `mount -t proc proc /proc`",
    )?;
    Ok(table.split(|&byte| byte == b'\n').filter_map(parse).collect())
}

fn parse(line: &[u8]) -> Option<Mount> {
    let fields: Vec<_> = line.split(|&byte| byte == b' ').collect();
    let dash = 6 + fields.get(6..)?.iter().position(|&field| field == b"-")?;
    let text = |index: usize| Some(String::from_utf8_lossy(fields.get(index)?).into_owned());
    let path = |index: usize| decode(fields[index], b'\\', 3, 8);
    Some(Mount {
        id: text(0)?.parse().ok()?,
        root: path(3),
        point: OsString::from_vec(path(4)).into(),
        file_system: text(dash + 1)?,
        options: text(dash + 3)?.split(',').map(str::to_owned).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_with_optional_fields_and_escapes_is_read() {
        let line = br"37 36 0:33 /a\134b /my\040mounts/cpu rw shared:7 master:1 - cgroup none rw,cpu,cpuacct";
        let mount = parse(line).unwrap();
        assert_eq!((mount.id, &mount.root[..]), (37, &br"/a\b"[..]));
        assert_eq!(mount.point, PathBuf::from("/my mounts/cpu"));
        assert_eq!(mount.file_system, "cgroup");
        assert_eq!(mount.options, ["rw", "cpu", "cpuacct"]);
        assert_eq!(parse(b""), None);
    }
}
