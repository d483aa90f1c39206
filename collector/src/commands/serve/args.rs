//! The daemon's options. The configuration file has a key for each.

use std::{os::fd::RawFd, path::PathBuf, time::Duration};

use super::{address::Address, log};
use crate::commands::{options, values};

/// Those that say how to run this once, and have no place in a file.
pub const NOT_IN_A_FILE: [&str; 5] = ["config", "check", "release", "ready-fd", "help"];

/// Those that a reload cannot change.
pub const FIXED: &[&str] = &[
    "events",
    "metrics",
    "cadvisor-events",
    "neighbours",
    "cpus",
    "per-cpu",
    "max-cgroups",
    "listen",
    "state",
    "bpffs",
    "run-dir",
    "otlp",
    "log-format",
    "store",
    "store-size",
    "store-age",
];

#[derive(clap::Args)]
#[command(
    after_help = "Unless cgroups are chosen, it exports /, its children, and every container, pod, \
        service, batch job and VM. SIGHUP reads the configuration again.",
    mut_arg("cgroups", |arg| arg.help("The cgroups to export: folders, paths from the root, or quoted globs [default: see below]"))
)]
pub struct Args {
    /// Read options from this TOML file; those on the command line win
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Check the options and the files that they name, but not what the machine can count
    #[arg(long)]
    pub check: bool,
    /// Drain the kernel's tables this often, besides at every scrape
    #[arg(short = 'I', long, value_name = "TIME", value_parser = values::time, default_value = "10s")]
    pub interval: Duration,
    /// How lines on standard error are written
    #[arg(long, value_name = "FORMAT", ignore_case = true, default_value = "logfmt")]
    pub log_format: log::Format,
    /// Write a newline to descriptor N, and close it, once counting has begun
    #[arg(long, value_name = "N")]
    pub ready_fd: Option<RawFd>,

    #[command(flatten)]
    pub cgroups: options::Cgroups,
    #[command(flatten)]
    pub events: options::Events,

    /// Serve /metrics, /healthz and /readyz here; :PORT is every address
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9783", help_heading = "Export")]
    pub listen: Address,
    /// Serve HTTPS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key", help_heading = "Export")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's PEM key
    #[arg(long, value_name = "FILE", requires = "tls_cert", help_heading = "Export")]
    pub tls_key: Option<PathBuf>,
    /// Give /metrics only to requests with the bearer token in FILE
    #[arg(long, value_name = "FILE", help_heading = "Export")]
    pub token_file: Option<PathBuf>,
    /// Export at most this many cgroups times events; the rest stay in their ancestors' counts
    #[arg(long, value_name = "N", default_value_t = 100_000, help_heading = "Export")]
    pub max_series: usize,
    /// Export a removed cgroup's last values for this long
    #[arg(long, value_name = "TIME", value_parser = values::time, default_value = "5m", help_heading = "Export")]
    pub keep_dead: Duration,
    /// Count the events about waiting too, and name the cgroups that are most in each one's way
    #[arg(long, alias = "neighbors", help_heading = "Export")]
    pub neighbours: bool,
    /// Export cAdvisor's two perf metrics too
    #[arg(long, help_heading = "Export")]
    pub cadvisor_metrics: bool,
    /// Push to the OTLP/HTTP receiver at URL [default: $OTEL_EXPORTER_OTLP_ENDPOINT]
    #[cfg(feature = "otlp")]
    #[arg(long, value_name = "URL", help_heading = "Export")]
    pub otlp: Option<String>,
    /// Append each exported cgroup's totals to FILE when it is removed: CSV for .csv, else JSON Lines
    #[arg(long, value_name = "FILE", help_heading = "Export")]
    pub lifetimes: Option<PathBuf>,

    /// Keep the totals in DIR, and the kernel side pinned and counting, while no daemon runs
    #[arg(long, value_name = "DIR", help_heading = "Restarts")]
    pub state: Option<PathBuf>,
    /// Pin under this bpffs mount [default: the one that is mounted, else a new /sys/fs/bpf]
    #[arg(long, value_name = "DIR", help_heading = "Restarts")]
    pub bpffs: Option<PathBuf>,
    /// Release what is pinned for --state, or without it for every daemon that has ended, and exit
    #[arg(long, conflicts_with = "check", help_heading = "Restarts")]
    pub release: bool,
    #[command(flatten)]
    pub run_dir: super::control::RunDir,

    #[command(flatten)]
    pub history: super::history::Args,
}
