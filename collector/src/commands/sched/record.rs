//! `collector sched record`.

use std::{
    ffi::OsString,
    io::{self, IsTerminal as _},
    path::PathBuf,
    time::Duration,
};

use anyhow::Result;
use rustix::process::Pid;
use tracing::info;

use crate::{
    commands::options,
    error::Failure,
    host::processes::Targets,
    kernel::recorder::Chosen,
    runtime::{
        destination::{Destination, is_broken_pipe},
        supervision::CommandSpec,
        values,
    },
    sched::session::{self, Options},
    text::escape_os,
};

#[derive(clap::Args)]
#[command(
    after_help = "A selected cgroup is recorded with its descendants, down to --depth and except \
                  for those that match --exclude. Time during which --control has disabled \
                  recording is marked as lost.",
    mut_arg("names", |arg| arg.hide(true)),
    mut_arg("depth", |arg| arg.help("Record descendants only down to this depth [default: all]")),
    mut_arg("max_cgroups", |arg| arg.hide(true))
)]
pub struct Args {
    /// Write the recording to FILE
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Record these processes and their descendants instead of cgroups. Stop when all the listed
    /// processes have exited
    #[arg(short, long, value_name = "PID,...", value_delimiter = ',', value_parser = values::pid, conflicts_with = "Cgroups", help_heading = "Cgroups")]
    pid: Vec<Pid>,
    /// Stop after TIME [default: run until Ctrl-C]
    #[arg(short, long, value_name = "TIME", value_parser = values::time)]
    duration: Option<Duration>,
    /// The size of the kernel's event queue, rounded up to a power of two. 1MiB holds about 6,500
    /// context switches
    #[arg(long, value_name = "SIZE", default_value = "32MiB", value_parser = buffer_size)]
    buffer_size: u32,
    /// A command to run. Recording stops when it exits. If no cgroup or process is selected, the
    /// command and its descendants are recorded
    #[arg(last = true, id = "COMMAND")]
    workload: Vec<OsString>,
    #[command(flatten)]
    cgroups: options::Cgroups,
    #[command(flatten)]
    supervisor: options::Supervisor,
    /// Start with recording disabled, until --control sends enable
    #[arg(long, requires = "control")]
    disabled: bool,
}

fn buffer_size(text: &str) -> Result<u32, String> {
    values::size(text, 4000..=1 << 30, "from 4KiB to 1GiB")
        .map(|bytes| bytes.next_power_of_two() as u32)
}

pub fn run(args: Args) -> Result<u8> {
    let supervision = args.supervisor.open()?;
    args.supervisor.refuse_to_close_output(Some(&args.output))?;
    if args.output.as_os_str() == "-" && io::stdout().is_terminal() {
        return Err(Failure::usage("a recording is binary, and cannot be written to a terminal")
            .with_hint("give -o a file, or redirect the output")
            .into());
    }
    let chosen = if !args.pid.is_empty() {
        Chosen::ByDescent
    } else if !args.workload.is_empty() && args.cgroups.is_empty() {
        Chosen::OurChildren
    } else {
        Chosen::ByCgroup
    };
    let options = Options {
        chosen,
        command: CommandSpec::new(args.workload),
        cgroups: args.cgroups.request()?.resolve()?,
        labels: args.cgroups.names.resolve()?,
        targets: Targets::of(&args.pid, false)?,
        pids: args.pid,
        duration: args.duration,
        queue_bytes: args.buffer_size,
        disabled: args.disabled,
    };
    let out = Destination::chosen(Some(&args.output))?;
    let summary = match session::record(options, out, supervision) {
        Err(error) if is_broken_pipe(&error) => return Ok(0),
        summary => summary?,
    };
    let noun = if summary.tasks == 1 { "task" } else { "tasks" };
    info!(
        "recorded {} {noun} for {:.3} s in {}",
        summary.tasks,
        summary.elapsed.as_secs_f64(),
        escape_os(&args.output)
    );
    Ok(summary.ending.exit_code())
}
