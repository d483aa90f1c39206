//! Which cgroups to report: the mounts, the ways of naming a cgroup, and the tree as it stands.

mod hierarchy;
mod list_file;
mod path;
mod places;
mod recall;
mod resolver;
#[cfg(feature = "cli")]
pub mod scratch;
mod selection;
mod values;
mod walk;

pub use hierarchy::Hierarchy;
pub use list_file::read as read_list;
pub use path::{CgroupPath, spell_child};
pub use recall::Awaited;
pub use selection::{Depth, Patterns, Selection};
pub use values::{Request, Value};
#[cfg(feature = "cli")]
pub use walk::Found;
pub use walk::{Entry, Top};

/// The row for what was counted while a CPU had no task. It is no part of `/`.
pub const IDLE: &str = "(idle)";
/// The row for what could not be given to a cgroup. It is a part of `/`.
pub const UNATTRIBUTED: &str = "(unattributed)";

/// A cgroup's id: its directory's inode number. It is not used again, but another hierarchy may
/// have the same.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct CgroupId(pub u64);

impl CgroupId {
    /// The true root of a hierarchy, which a cgroup namespace hides.
    pub const ROOT: Self = Self(1);
}
