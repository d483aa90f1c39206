//! A selection of cgroups by path: plain names, globs, exclusions and a depth.

use std::str::FromStr;

use globset::{Glob, GlobBuilder, GlobSet};

use super::CgroupPath;
use crate::{
    error::{Error, Failure, Result},
    text::escape,
};

/// How many levels below a selected cgroup have rows of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Depth(pub u32);

impl Depth {
    /// Every descendant.
    pub const ALL: Self = Self(u32::MAX);
}

impl FromStr for Depth {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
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

fn too_many() -> Failure {
    Failure::cgroup(format!("there are more than {MAX_GLOBS} globs, or they are longer than {MAX_GLOB_KIB} KiB in all, or too complex")).with_hint("write fewer and wider ones, or plain names")
}

fn refuse(error: globset::Error) -> Failure {
    if matches!(error.kind(), globset::ErrorKind::Regex(_)) {
        return too_many();
    }
    Failure::cgroup(error)
        .with_hint("to match such a character literally, put it in brackets, as in [[]")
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

/// Splits a list at its commas, except for those within a glob's braces or brackets.
pub fn split_globs(mut list: &str) -> Vec<&str> {
    let mut parts = Vec::new();
    while let Some(comma) = find_separator(list.as_bytes()) {
        parts.push(&list[..comma]);
        list = &list[comma + 1..];
    }
    parts.push(list);
    parts
}

/// The position of the first comma that is outside all braces and brackets.
pub fn find_separator(text: &[u8]) -> Option<usize> {
    let mut open = 0u32;
    text.iter().position(|byte| {
        match byte {
            b'[' | b'{' => open += 1,
            b']' | b'}' => open = open.saturating_sub(1),
            _ => {}
        }
        *byte == b',' && open == 0
    })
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

/// Which cgroups the user has selected by path.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub named: Vec<CgroupPath>,
    pub globs: Patterns,
    pub excluded: Patterns,
    pub depth: Option<Depth>,
    /// A container that lies outside its pod counts where the kernel has it, as it does in perf.
    pub follows_directories: bool,
}

impl Selection {
    /// A row for every cgroup that exists, whether it ran or not.
    pub fn everything() -> Self {
        Self { named: vec![CgroupPath::default()], depth: Some(Depth::ALL), ..Self::default() }
    }

    /// With nothing selected, every cgroup that ran has a row.
    pub fn is_empty(&self) -> bool {
        self.named.is_empty() && self.globs.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_list_of_globs_splits_into_those_globs(
            globs in prop::collection::vec(r"([a-c*]|\{a,b\}|\[,a\]|\{a,\{b,c\}\}){0,3}", 1..5),
        ) {
            let list = globs.join(",");
            prop_assert_eq!(split_globs(&list), globs);
        }
    }
}
