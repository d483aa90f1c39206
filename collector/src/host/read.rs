//! Reading the small files of `/proc` and `/sys`.

use std::{fs, path::Path};

use crate::error::{Failure, Result};

/// The content of a one-line file, such as a sysctl.
pub fn read_line(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

/// Reads a file that exists wherever its file system is mounted. `hint` says how to mount it.
pub(super) fn read_mounted(path: &str, hint: &str) -> Result<Vec<u8>> {
    let action = format_args!("cannot read {path}");
    fs::read(path).map_err(|cause| Failure::unsupported(action).with_cause(cause).with_hint(hint))
}

/// The value of a `key: value` line in a file such as `/proc/self/status`.
pub fn read_field(path: &str, key: &str) -> Option<String> {
    let text = fs::read(path).ok()?;
    String::from_utf8_lossy(&text).lines().find_map(|line| {
        let (name, value) = line.split_once(':')?;
        (name.trim() == key).then(|| value.trim().to_owned())
    })
}

/// The names in a directory, sorted; none if it cannot be read.
pub fn names_in(directory: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}
