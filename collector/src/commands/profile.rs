//! `collector profile`: which code causes an event.

use std::{ffi::OsString, io, path::PathBuf, time::Duration};

use anyhow::Result;
use clap::value_parser;
use rustix::process::Pid;

use super::options;
use crate::{
    CpuSet,
    counter::CounterOptions,
    error::Failure,
    events::{Coverage, EventRequest},
    host::processes::Targets,
    kernel::sampler::Rate,
    profile::{self, Format, Options, Request, Unwind, View},
    runtime::{
        destination::{Destination, WAITING},
        supervision::CommandSpec,
        values,
    },
};

const TABLE_BYTES: u64 = 1 << 20;
const TABLE_BYTES_WITH_DATA: u64 = 2 << 20;

#[derive(clap::Args)]
#[command(mut_arg("max_cgroups", |arg| arg.hide(true)))]
pub struct Args {
    #[command(flatten)]
    cgroups: options::Cgroups,
    /// Profile these processes and their descendants instead of cgroups. Stop when all the listed
    /// processes have exited
    #[arg(short, long, value_name = "PID,...", value_delimiter = ',', value_parser = values::pid, conflicts_with = "Cgroups", help_heading = "Cgroups")]
    pid: Vec<Pid>,

    /// Events to sample, in perf's syntax [default: cycles, or cpu-clock without hardware counters]
    #[arg(short, long, value_name = "LIST", help_heading = "Events")]
    events: Vec<String>,
    #[command(flatten)]
    tables: options::EventTables,
    /// Take this many samples per second on each CPU [default: 997, or every hit of a tracepoint]
    #[arg(short = 'F', long, value_name = "HZ", value_parser = value_parser!(u64).range(1..), help_heading = "Events")]
    frequency: Option<u64>,
    /// Take one sample every N events, instead of at a frequency. For a clock event, N is in
    /// nanoseconds
    #[arg(short = 'c', long, value_name = "N", value_parser = value_parser!(u64).range(1..1 << 40), conflicts_with = "frequency", help_heading = "Events")]
    period: Option<u64>,
    /// Also group samples by the memory mapping that was accessed. For page faults and memory
    /// events
    #[arg(long, help_heading = "Events")]
    data: bool,
    /// Instead of sampling an event, show where threads block or wait for a CPU, weighted by the
    /// time that they wait
    #[arg(long, conflicts_with_all = ["events", "frequency", "period", "data", "cpus"], help_heading = "Events")]
    off_cpu: bool,
    /// How to find the callers in user stacks. dwarf uses each file's unwind information, fp
    /// follows frame pointers, and auto uses dwarf except in processes for which fp is enough
    #[arg(
        long,
        value_name = "METHOD",
        default_value = "auto",
        ignore_case = true,
        help_heading = "Events"
    )]
    unwind: Unwind,
    /// Accepted as in perf record. Stacks are always recorded
    #[arg(short = 'g', help_heading = "Events")]
    call_graph: bool,
    /// Sample only on these CPUs, such as 0-3,8
    #[arg(short = 'C', long, value_name = "LIST", help_heading = "Events")]
    cpus: Option<CpuSet>,
    /// The size of each sample table in the kernel. Every CPU has two [default: 1MiB, or 2MiB
    /// with --data]
    #[arg(long, value_name = "SIZE", value_parser = table_size, help_heading = "Events")]
    table_size: Option<u64>,

    /// Stop after TIME [default: run until Ctrl-C]
    #[arg(short, long, value_name = "TIME", value_parser = values::time, help_heading = "Time")]
    duration: Option<Duration>,
    /// A command to run. Profiling stops when it exits. If no cgroup or process is selected, the
    /// command and its descendants are profiled
    #[arg(last = true, id = "COMMAND", help_heading = "Time")]
    workload: Vec<OsString>,

    /// The output format; folded is input for flamegraph.pl, and svg is a flame graph [default:
    /// from the extension of -o (.folded, .pprof, .pb.gz, .svg), otherwise table]
    #[arg(long, ignore_case = true, help_heading = "Output")]
    format: Option<Format>,
    /// Write to FILE [default: standard output]
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    output: Option<PathBuf>,
    /// How many functions the table shows for each cgroup
    #[arg(long, value_name = "N", default_value_t = 15, help_heading = "Output")]
    top: usize,
    /// Split functions by source line, where a file has debug information
    #[arg(long, help_heading = "Output")]
    lines: bool,

    #[command(flatten)]
    supervisor: options::Supervisor,
    /// Start with sampling disabled, until --control sends enable
    #[arg(long, requires = "control")]
    disabled: bool,
}

/// Older kernels take no larger value in a map.
fn table_size(text: &str) -> Result<u64, String> {
    values::size(text, 4000..=2 << 20, "from 4KiB to 2MiB").map(u64::next_power_of_two)
}

impl Args {
    fn format(&self) -> Result<Format, Failure> {
        let name = self.output.as_ref().map(|path| path.to_string_lossy().to_lowercase());
        let name = name.unwrap_or_default();
        let ends_in = |endings: &[&str]| endings.iter().any(|ending| name.ends_with(ending));
        match self.format {
            Some(Format::Pprof)
                if name.is_empty() && io::IsTerminal::is_terminal(&io::stdout()) =>
            {
                Err(Failure::usage("pprof is a binary format, and cannot be written to a terminal")
                    .with_hint("give -o FILE"))
            }
            Some(format) => Ok(format),
            None if ends_in(&[".folded", ".collapsed"]) => Ok(Format::Folded),
            None if ends_in(&[".pprof", ".prof", ".pb", ".pb.gz", ".pprof.gz"]) => {
                Ok(Format::Pprof)
            }
            None if ends_in(&[".svg"]) => Ok(Format::Svg),
            None if ends_in(&[".csv", ".json", ".jsonl", ".parquet", ".gz", ".html", ".png"]) => {
                Err(Failure::usage("-o: there is no such format for a profile")
                    .with_hint("name a .folded, .pprof or .svg file, or give --format"))
            }
            None => Ok(Format::Table),
        }
    }

    fn check(&self) -> Result<(), Failure> {
        self.supervisor.refuse_to_close_output(self.output.as_deref())?;
        let terms = self.events.iter().flat_map(|list| list.split([',', '/']));
        let mut names = terms.filter_map(|term| Some(term.split_once('=')?.0.trim()));
        match names.find(|name| ["period", "freq"].contains(name)) {
            Some(name) => Err(Failure::usage(format!("an event cannot have its own {name}= term"))
                .with_hint("set the rate of all events with -c or -F")),
            None => Ok(()),
        }
    }
}

pub fn run(mut args: Args) -> Result<u8> {
    let supervision = args.supervisor.open()?;
    let format = args.check().and_then(|()| args.format())?;
    let command_spec = CommandSpec::new(std::mem::take(&mut args.workload));
    let targets = Targets::of(&args.pid, false)?;
    // These two can wait on a pipe, so they come while Ctrl-C still ends the process.
    let cgroups = args.cgroups.request()?;
    let destination = Destination::chosen(args.output.as_deref())?.with_notice(WAITING);
    let mut events = EventRequest::default();
    events.lists.clone_from(&args.events);
    events.tables.clone_from(&args.tables.event_tables);

    let follows_workload = command_spec.is_some() && args.cgroups.is_empty() && args.pid.is_empty();
    let request = Request {
        events: events.resolve(Coverage::Part)?,
        cgroups: cgroups.resolve()?,
        labels: args.cgroups.names.resolve()?,
        options: CounterOptions { cpus: args.cpus.clone(), ..CounterOptions::default() },
        rate: args.frequency.map(Rate::Frequency).or(args.period.map(Rate::Period)),
        with_data: args.data,
        followed: (follows_workload || !args.pid.is_empty()).then_some(&args.pid),
        is_off_cpu: args.off_cpu,
        // A single long wait can outweigh all the others, so no stack may be left to chance.
        unwind: if args.off_cpu && args.unwind == Unwind::Auto {
            Unwind::Dwarf
        } else {
            args.unwind
        },
        view: View { format, top: args.top, with_lines: args.lines },
        table_bytes: args.table_size.unwrap_or(if args.data {
            TABLE_BYTES_WITH_DATA
        } else {
            TABLE_BYTES
        }),
    };
    let options = Options {
        command_spec,
        follows_workload,
        targets,
        duration: args.duration,
        disabled: args.disabled,
    };
    profile::run(&request, options, destination, supervision)
}
