//! How a cgroup is identified, and the two rows that are not cgroups.

/// The row for what was counted while a CPU had no task. It is not part of `/`.
pub const IDLE: &str = "(idle)";
/// The row for what could not be attributed to a cgroup. It is part of `/`.
pub const UNATTRIBUTED: &str = "(unattributed)";
/// The row of package-wide events, such as a memory controller's. It is no part of `/`.
pub const HOST: &str = "(host)";

/// A cgroup's id: its directory's inode number. It is never reused, but another hierarchy may
/// have the same.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct CgroupId(pub u64);

impl CgroupId {
    /// The true root of a hierarchy, which a cgroup namespace hides.
    pub const ROOT: Self = Self(1);
}
