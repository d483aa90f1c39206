//! From the options to the daemon's configuration, at the start and at each reload.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Result;
use tracing::info;

use super::{args::Args, config_file::Options};
use crate::{
    cgroups::{CgroupRequest, CgroupSpec, Hierarchy},
    counter::CounterOptions,
    daemon::{self, Access, Config, SeriesLimits, Settings, StateOptions, StoreOptions, Style},
    error::Failure,
    events::{Coverage, EventRequest},
    kernel::bpf::Pins,
    labels::{Filter, LabelCache},
    runtime::{destination::print, logging, supervision::Ready},
    stored::store,
};

/// `words` follow `serve` on the command line, and are read again at each reload.
pub fn run(args: &Args, words: &[OsString]) -> Result<u8> {
    let ready = args.ready_fd.map(Ready::adopt).transpose()?;
    let options = Options::read(words)?;
    let args = &options.args;
    logging::set_format(args.log_format);
    if args.release {
        match daemon::release(args.state.as_deref(), args.bpffs.as_deref())? {
            0 => info!(daemons = 0, "nothing was pinned"),
            daemons => info!(daemons, "released"),
        }
        return Ok(0);
    }
    args.host_name.apply()?;
    let is_check = args.check;
    let has_run_before = args.state.as_deref().is_some_and(daemon::has_saved_state);
    let (hierarchy, settings) = settings(&options, has_run_before)?;
    let config = config(options, words.to_vec(), hierarchy)?;
    if is_check {
        print("the configuration is valid\n")?;
    } else {
        daemon::run(config, settings, ready)?;
    }
    Ok(0)
}

/// Once the daemon has run, a cgroup that is gone must not keep it from running again.
fn settings(options: &Options, has_run_before: bool) -> Result<(Hierarchy, Settings), Failure> {
    let args = &options.args;
    if args.cgroups.cgroups_from.iter().any(|file| file == "-") {
        return Err(Failure::usage("serve cannot read --cgroups-from from standard input, because a reload reads the list again")
            .with_hint("give --cgroups-from a file"));
    }
    if args.wait_histogram && !args.neighbours {
        return Err(Failure::usage("--wait-histogram needs the waits to be measured")
            .with_hint("add --neighbours"));
    }
    if let Some(path) = &args.lifetimes {
        daemon::check_lifetimes_path(path)?;
    }
    Pins::find_bpffs(args.bpffs.as_deref())?;
    let request = CgroupRequest { may_be_missing: has_run_before, ..args.cgroups.request()? };
    let CgroupSpec { hierarchy, selection } =
        request.resolve().map_err(|failure| options.locate(&["cgroups", "exclude"], failure))?;
    let labels =
        args.cgroups.names.resolve().map_err(|failure| options.locate(&["workload"], failure))?;
    let filter = Filter::defaulting_to_workloads(selection, labels.matchers);
    let tls = args.tls_cert.as_deref().zip(args.tls_key.as_deref());
    let settings = Settings {
        interval: args.interval,
        label_cache: LabelCache::new(&labels.sources, filter)?,
        limits: SeriesLimits { max_series: args.max_series, keep_dead: args.keep_dead },
        style: Style {
            names: labels.as_fields,
            cadvisor: args.cadvisor_metrics,
            wait_histogram: args.wait_histogram,
            pod_labels: labels.sources.pod_labels,
        },
        lifetimes: args.lifetimes.clone(),
        has_errors: args.events.overhead.max_overhead.is_some(),
        access: Access::read(tls, args.token_file.as_deref())?,
    };
    Ok((hierarchy, settings))
}

fn config(options: Options, words: Vec<OsString>, hierarchy: Hierarchy) -> Result<Config, Failure> {
    let args = &options.args;
    let locate = |failure| {
        options.locate(&["events", "metrics", "cadvisor-events", "event-tables"], failure)
    };
    let event_request = args.events.request().map_err(locate)?;
    let mut events =
        event_request.resolve(Coverage::of(args.cgroups.is_empty())).map_err(locate)?;
    if args.neighbours {
        events = events.with_lost_time()?;
    }
    let counter_options = CounterOptions {
        tracks_contention: args.neighbours,
        ..args.cgroups.counter_options(&args.events)
    };
    counter_options.check()?;
    let limits = store::Limits { bytes: args.store_size, age: args.store_age };
    Ok(Config {
        hierarchy: hierarchy.clone(),
        events,
        options: counter_options,
        listen: args.listen,
        run_dir: args.run_dir.run_dir.clone(),
        state: args
            .state
            .clone()
            .map(|directory| StateOptions { directory, bpffs: args.bpffs.clone() }),
        store: args.store.clone().map(|directory| StoreOptions { directory, limits }),
        #[cfg(feature = "otlp")]
        otlp: daemon::OtlpSettings::read(args.otlp.as_deref())?,
        writable_paths: writable_paths(args),
        reload: Arc::new(move || Ok(reload(&words, &options, &event_request, &hierarchy)?)),
    })
}

fn writable_paths(args: &Args) -> Vec<PathBuf> {
    let names = &args.cgroups.names;
    let paths = [&args.state, &args.store, &names.cri, &names.docker, &args.lifetimes];
    let mut paths: Vec<_> = paths.into_iter().flatten().cloned().collect();
    paths.extend(args.lifetimes.as_deref().and_then(Path::parent).map(PathBuf::from));
    paths.push(args.run_dir.run_dir.clone());
    paths
}

/// The other arguments are as they were at the start.
fn reload(
    words: &[OsString],
    at_start: &Options,
    events: &EventRequest,
    hierarchy: &Hierarchy,
) -> Result<Settings, Failure> {
    let options = Options::read(words)?;
    let fixed = at_start.fixed_differences(&options);
    if !fixed.is_empty() {
        return Err(Failure::usage(format!("a change of {} needs a restart", fixed.join(", "))));
    }
    let (new_hierarchy, settings) = settings(&options, true)?;
    if options.args.events.request()?.lists != events.lists {
        return Err(Failure::usage("a change to the --cadvisor-events file needs a restart"));
    }
    if new_hierarchy != *hierarchy {
        return Err(Failure::usage(format!("a change to {new_hierarchy} needs a restart")));
    }
    Ok(settings)
}
