//! A cgroup's path from the root of its hierarchy.

use std::fmt;

use crate::text::escape;

/// Each name with a `/` before it, so the root is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct CgroupPath(Vec<u8>);

impl CgroupPath {
    /// Reads a path with any slashes. `None` if `..` leads above the root.
    pub fn parse(path: &[u8]) -> Option<Self> {
        Self::default().join(path)
    }

    pub fn join(mut self, path: &[u8]) -> Option<Self> {
        for name in path.split(|&byte| byte == b'/') {
            match name {
                b"" | b"." => {}
                b".." => self.0.truncate(self.0.iter().rposition(|&byte| byte == b'/')?),
                _ => {
                    self.0.push(b'/');
                    self.0.extend_from_slice(name);
                }
            }
        }
        Some(self)
    }

    pub fn names(&self) -> impl DoubleEndedIterator<Item = &[u8]> {
        self.0.split(|&byte| byte == b'/').filter(|name| !name.is_empty())
    }

    pub fn as_bytes(&self) -> &[u8] {
        if self.0.is_empty() { b"/" } else { &self.0 }
    }

    /// What follows `ancestor`, if this is it or lies under it.
    pub fn below(&self, ancestor: &Self) -> Option<Self> {
        let rest = self.0.strip_prefix(&ancestor.0[..])?;
        (rest.first().is_none_or(|&byte| byte == b'/')).then(|| Self(rest.to_vec()))
    }
}

impl fmt::Display for CgroupPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&escape(self.as_bytes()))
    }
}

/// A child's path as the output spells it, from its parent's.
pub fn child_path(parent: &str, name: &[u8]) -> String {
    format!("{}/{}", parent.trim_end_matches('/'), escape(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(text: &str) -> CgroupPath {
        CgroupPath::parse(text.as_bytes()).unwrap()
    }

    #[test]
    fn slashes_and_dots_do_not_change_the_name() {
        for text in ["/a/b", "a/b/", "//a/./b", "a/c/../b"] {
            assert_eq!(path(text).to_string(), "/a/b");
        }
        assert_eq!(path("").to_string(), "/");
        assert_eq!(CgroupPath::parse(b"/a/../.."), None);
    }

    #[test]
    fn a_longer_name_is_not_a_descendant() {
        assert_eq!(path("/a/b").below(&path("/a")), Some(path("/b")));
        assert_eq!(path("/ab").below(&path("/a")), None);
    }
}
