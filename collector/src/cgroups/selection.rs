//! Which names have rows. This needs no file system.

use std::str::FromStr;

use globset::{Glob, GlobBuilder, GlobSet};

use super::CgroupPath;
use crate::{
    error::{Error, Result},
    text::escape,
};

/// How many levels below a chosen cgroup have rows of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Depth(pub u32);

impl Depth {
    /// Every descendant.
    pub const ALL: Self = Self(u32::MAX);
}

impl FromStr for Depth {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.eq_ignore_ascii_case("all") {
            return Ok(Self::ALL);
        }
        text.parse()
            .map(Self)
            .map_err(|_| Error::Setting("write a number of levels, or all".into()))
    }
}

/// Each new cgroup is tried against all of them. One with no wildcard is only looked up.
const MAX_GLOBS: usize = 10_000;
const MAX_GLOB_KIB: usize = 256;

fn too_many() -> Error {
    Error::Cgroup(format!(
        "the globs are more than {MAX_GLOBS}, longer than {MAX_GLOB_KIB} KiB in all, or too intricate; write fewer and wider ones, or plain names"
    ))
}

fn refuse(error: globset::Error) -> Error {
    if matches!(error.kind(), globset::ErrorKind::Regex(_)) {
        return too_many();
    }
    Error::Cgroup(format!(
        "{error}; to match such a character itself, put it in brackets, as in [[]"
    ))
}

fn glob(text: &str) -> Result<Glob> {
    // A backslash is an ordinary character in systemd's names.
    GlobBuilder::new(text).literal_separator(true).backslash_escape(false).build().map_err(refuse)
}

/// The globs for a name, or a glob of names, wherever it is.
pub fn at_any_depth(name: &[u8]) -> [String; 2] {
    [globset::escape(&escape(name)), escape(name)].map(|name| format!("**/{name}"))
}

pub fn is_glob(text: &[u8]) -> bool {
    text.iter().any(|byte| b"*?[{".contains(byte))
}

/// Globs over paths as the output spells them.
#[derive(Clone, Debug, Default)]
pub struct Patterns {
    pub texts: Vec<String>,
    set: GlobSet,
}

impl Patterns {
    pub fn new(texts: Vec<String>) -> Result<Self> {
        let wild = || texts.iter().filter(|text| is_glob(text.as_bytes()));
        if wild().count() > MAX_GLOBS || wild().map(String::len).sum::<usize>() > MAX_GLOB_KIB << 10
        {
            return Err(too_many());
        }
        let mut set = GlobSet::builder();
        for text in &texts {
            set.add(glob(text)?);
        }
        Ok(Self { set: set.build().map_err(refuse)?, texts })
    }

    pub fn is_empty(&self) -> bool {
        self.texts.is_empty()
    }

    pub fn is_match(&self, name: &str) -> bool {
        self.set.is_match(name)
    }

    /// The indices of the globs that match.
    pub fn matches(&self, path: &str) -> Vec<usize> {
        let mut matches = self.set.matches(path);
        // The root has no name for a `*` to match.
        matches.retain(|&index| path != "/" || matches!(self.texts[index].as_str(), "/" | "/**"));
        matches
    }
}

/// The user's choice of cgroups.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub named: Vec<CgroupPath>,
    pub globs: Patterns,
    pub excluded: Patterns,
    pub depth: Option<Depth>,
}

impl Selection {
    /// A row for every cgroup that exists, whether it ran or not.
    pub fn everything() -> Self {
        Self { named: vec![CgroupPath::default()], depth: Some(Depth::ALL), ..Self::default() }
    }

    /// With nothing chosen, every cgroup that ran has a row.
    pub fn is_empty(&self) -> bool {
        self.named.is_empty() && self.globs.is_empty()
    }

    pub fn depth(&self) -> Depth {
        self.depth.unwrap_or(if self.is_empty() { Depth::ALL } else { Depth(0) })
    }
}
