//! The daemon's options, resolved. Building these changes nothing, so it is also `--check`.

use std::{path::PathBuf, sync::Arc, time::Duration};

use super::{access::Access, address::Address, snapshot::Style, totals::Limits};
use crate::{
    cgroups::Hierarchy, counter::CounterOptions, events::EventSpec, labels::LabelCache,
    stored::store,
};

/// What is fixed at the start.
pub struct Config {
    pub hierarchy: Hierarchy,
    pub events: EventSpec,
    pub options: CounterOptions,
    pub listen: Address,
    pub run_dir: PathBuf,
    pub state: Option<StateOptions>,
    pub store: Option<StoreOptions>,
    #[cfg(feature = "otlp")]
    pub otlp: Option<super::otlp::Settings>,
    /// The directories and sockets that are written to after privileges have been dropped.
    pub writable_paths: Vec<PathBuf>,
    pub reload: ReadSettings,
}

/// Reads the configuration again. It refuses a change to anything that is fixed.
pub type ReadSettings = Arc<dyn Fn() -> anyhow::Result<Settings> + Send + Sync>;

pub struct StateOptions {
    pub directory: PathBuf,
    pub bpffs: Option<PathBuf>,
}

pub struct StoreOptions {
    pub directory: PathBuf,
    pub limits: store::Limits,
}

/// What a reload can change.
pub struct Settings {
    pub interval: Duration,
    /// Not started yet.
    pub label_cache: LabelCache,
    pub limits: Limits,
    pub style: Style,
    pub lifetimes: Option<PathBuf>,
    /// Its rows have the field `error`.
    pub has_errors: bool,
    pub access: Access,
}
