//! Which cgroups to report: the mounts, the ways to name a cgroup, the selector, and the tracker
//! that maps ids to paths.

mod ancestry;
mod hierarchy;
mod id;
mod list_file;
mod membership;
mod mounts;
mod namespace;
mod path;
mod request;
mod resolver;
#[cfg(feature = "cli")]
pub mod scratch;
mod selection;
mod selector;
mod stored;
mod tracker;
mod tree;
mod walk;

pub use ancestry::{ancestors, directories, is_within, lineage, split_systemd_request};
pub use hierarchy::Hierarchy;
pub use id::{CgroupId, HOST, IDLE, UNATTRIBUTED};
pub use list_file::read as read_list;
pub use path::{CgroupPath, child_path};
pub use request::{CgroupRequest, CgroupSpec, Value};
pub use selection::{Depth, Patterns, Selection, split_globs};
pub use selector::{Selector, Verdict};
pub use stored::{ExpectedPaths, StoredCgroupSpec, USUAL_MOUNTS};
pub use tracker::{CgroupEvent, Location, SavedCgroup, Tracker, Update, UpdateKind};
pub use tree::{NodeId, PathTree};
#[cfg(feature = "cli")]
pub use walk::Found;
pub use walk::{Entry, OpenMount};
