//! The daemon's options. The configuration file has a key for each.

use std::{os::fd::RawFd, path::PathBuf, time::Duration};

use crate::{
    commands::options,
    daemon::Address,
    runtime::{logging, values},
};

/// The options that apply to one invocation, and have no place in a file.
pub const NOT_IN_A_FILE: [&str; 5] = ["config", "check", "release", "ready-fd", "help"];

/// The options that a reload cannot change.
pub const FIXED: &[&str] = &[
    "events",
    "metrics",
    "cadvisor-events",
    "event-tables",
    "neighbours",
    "cpus",
    "per-cpu",
    "max-cgroups",
    "max-overhead",
    "listen",
    "state",
    "bpffs",
    "run-dir",
    "otlp",
    "host-name",
    "log-format",
    "store",
    "store-size",
    "store-age",
];

#[derive(clap::Args)]
#[command(
    after_help = "By default the daemon exports the root cgroup, its children, and every container, pod, \
        service, batch job and VM. Send SIGHUP to reload the configuration.",
    mut_arg("cgroups", |arg| arg.help("Export these cgroups. A value is a cgroup's directory, its path from the root cgroup, or a quoted glob [default: see below]")),
    mut_arg("cgroups_from", |arg| arg.help("Read values for --cgroups from FILE, one per line. It is read again at each reload")),
    mut_arg("metrics", |arg| arg.help("Also count the events that these metrics need, such as ipc. Compute the ratios in your queries. topdown and memory also export series that are the same on every CPU")),
    mut_arg("per_cpu", |arg| arg.help("Export a separate series for each CPU")),
    mut_arg("names", |arg| arg.help("Add the pod, container, unit and other name labels to every series"))
)]
pub struct Args {
    /// Read options from this TOML file. Options on the command line override it
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Check the options and the files that they name, and exit. It does not check which events
    /// this machine can count
    #[arg(long)]
    pub check: bool,
    /// Read the counts from the kernel this often, as well as at every scrape. It is also the
    /// length of a stored interval
    #[arg(short = 'I', long, value_name = "TIME", value_parser = values::time, default_value = "10s")]
    pub interval: Duration,
    /// Format of the log, which goes to standard error
    #[arg(long, value_name = "FORMAT", ignore_case = true, default_value = "logfmt")]
    pub log_format: logging::Format,
    /// Once counting has begun, write a newline to file descriptor N and close it
    #[arg(long, value_name = "N")]
    pub ready_fd: Option<RawFd>,
    #[command(flatten)]
    pub host_name: options::HostName,

    #[command(flatten)]
    pub cgroups: options::Cgroups,
    #[command(flatten)]
    pub events: options::Events,

    /// Serve /metrics, /healthz and /readyz on this address. Write :PORT to listen on all addresses
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9783", help_heading = "Export")]
    pub listen: Address,
    /// Serve HTTPS with this PEM certificate chain
    #[arg(long, value_name = "FILE", requires = "tls_key", help_heading = "Export")]
    pub tls_cert: Option<PathBuf>,
    /// The PEM private key of --tls-cert
    #[arg(long, value_name = "FILE", requires = "tls_cert", help_heading = "Export")]
    pub tls_key: Option<PathBuf>,
    /// Require the bearer token in FILE for requests to /metrics
    #[arg(long, value_name = "FILE", help_heading = "Export")]
    pub token_file: Option<PathBuf>,
    /// Export at most N series. A series is one event of one cgroup. Cgroups over the limit are
    /// still included in their ancestors' counts
    #[arg(long, value_name = "N", default_value_t = 100_000, help_heading = "Export")]
    pub max_series: usize,
    /// Keep exporting a removed cgroup's last values for this long
    #[arg(long, value_name = "TIME", value_parser = values::time, default_value = "5m", help_heading = "Export")]
    pub keep_dead: Duration,
    /// Measure the time lost to other cgroups, quotas, I/O and memory, and export which cgroups
    /// caused the waits for a CPU. With --store, this is what `collector explain` needs
    #[arg(long, alias = "neighbors", help_heading = "Export")]
    pub neighbours: bool,
    /// Also export a Prometheus histogram of each cgroup's run-queue waits. It takes 20 series for
    /// each cgroup, and needs --neighbours
    #[arg(long, help_heading = "Export")]
    pub wait_histogram: bool,
    /// Also export the counts under cAdvisor's two perf metric names
    #[arg(long, help_heading = "Export")]
    pub cadvisor_metrics: bool,
    /// Also push the metrics to the OpenTelemetry (OTLP/HTTP) receiver at URL [default:
    /// $OTEL_EXPORTER_OTLP_ENDPOINT]
    #[cfg(feature = "otlp")]
    #[arg(long, value_name = "URL", help_heading = "Export")]
    pub otlp: Option<String>,
    /// When an exported cgroup is removed, append its lifetime totals to FILE. The format is CSV if
    /// the name ends in .csv, otherwise JSON Lines
    #[arg(long, value_name = "FILE", help_heading = "Export")]
    pub lifetimes: Option<PathBuf>,

    /// Lose no counts at a restart: save the totals in DIR, and keep the BPF programs pinned and
    /// counting while the daemon is down
    #[arg(long, value_name = "DIR", help_heading = "Restarts")]
    pub state: Option<PathBuf>,
    /// Pin the BPF programs under this bpffs mount [default: the one that is mounted, or else a new
    /// mount at /sys/fs/bpf]
    #[arg(long, value_name = "DIR", help_heading = "Restarts")]
    pub bpffs: Option<PathBuf>,
    /// Remove the pinned BPF programs and counters that belong to --state, and exit. Without
    /// --state, do so for every daemon that is no longer running
    #[arg(long, conflicts_with = "check", help_heading = "Restarts")]
    pub release: bool,
    #[command(flatten)]
    pub run_dir: RunDir,

    /// Store the exported cgroups' counts for each interval in DIR, for `collector explain`,
    /// `top` and `report`
    #[arg(long, value_name = "DIR", help_heading = "History")]
    pub store: Option<PathBuf>,
    /// Keep the store within SIZE, such as 500MB or 2GiB. Its oldest intervals are first merged into
    /// longer ones, and then removed
    #[arg(long, value_name = "SIZE", value_parser = store_size, default_value = "1GiB", help_heading = "History")]
    pub store_size: u64,
    /// Remove the store's files when they are older than TIME
    #[arg(long, value_name = "TIME", value_parser = values::time, default_value = "7d", help_heading = "History")]
    pub store_age: Duration,
}

#[derive(clap::Args)]
pub struct RunDir {
    /// Directory for the control sockets, through which `collector pause` reaches the daemons
    #[arg(long, value_name = "DIR", default_value = "/run/collector", help_heading = None)]
    pub run_dir: PathBuf,
}

fn store_size(text: &str) -> Result<u64, String> {
    values::size(text, 64_000..=u64::MAX, "of 64kB or more")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_has_a_unit() {
        assert_eq!(
            ["1GiB", "500 MB", "1.5k0", "64k", "1000000", "1kB"].map(|text| store_size(text).ok()),
            [Some(1 << 30), Some(500_000_000), None, Some(65536), None, None]
        );
    }
}
