//! A stored run, with the rows that were chosen.

use std::path::Path;

use super::timeline::Archive;
use crate::commands::options;

pub fn open(_: &Path, _: &options::Cgroups) -> anyhow::Result<(String, Box<dyn Archive>)> {
    anyhow::bail!("this version cannot play a stored run back")
}
