//! Which cgroups to report: the mounts, the ways of naming a cgroup, and the tree as it stands.

mod hierarchy;
mod list_file;
mod path;
mod selection;
mod values;
mod walk;

pub use hierarchy::Hierarchy;
pub use list_file::read as read_list;
pub use path::CgroupPath;
pub use selection::{Depth, Patterns, Selection};
pub use values::{Request, Value};
#[cfg(feature = "cli")]
pub use walk::Found;
pub use walk::{Entry, Top};

/// A cgroup's id: its directory's inode number. It is not used again, but another hierarchy may
/// have the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CgroupId(pub u64);

impl CgroupId {
    /// The true root of a hierarchy, which a cgroup namespace hides.
    pub const ROOT: Self = Self(1);
}
