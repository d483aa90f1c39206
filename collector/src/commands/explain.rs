//! The arguments of `collector explain`.

use std::{
    io::{self, IsTerminal as _},
    path::PathBuf,
    time::Duration,
};

use anyhow::Result;
use tracing::info;

use super::{
    format::{Answer, Format, extension},
    options,
    when::{Range, period},
};
use crate::{
    counter::CounterOptions,
    error::Failure,
    explain::{self, Live, Options, OutputFormat, Source, Stored},
    labels::StoredFilter,
    report::{Console, inputs},
    runtime::{destination::Destination, values},
};

const EXAMPLES: &str = "\
Examples:
  collector explain                               the cgroups that lose most time now, and why
  collector explain --pod shop/web                why one pod is slow now
  collector explain store/ --from 2:00 --to 4:00  what went wrong last night
  collector explain store/ --unit db -o db.html   a page with charts, to send to a colleague

A stored run needs --neighbours: collector serve --neighbours --store DIR";

#[derive(clap::Args)]
#[command(
    after_help = EXAMPLES,
    mut_arg("cgroups", |arg| arg.help("Explain these cgroups. Any cgroup can be to blame. A value is a cgroup's directory, its path from the root cgroup, or a quoted glob [default: those that lost most]")),
    mut_arg("names", |arg| arg.help("Accepted as in other commands. The output always has names")),
    mut_arg("from", |arg| arg.requires("files")),
    mut_arg("to", |arg| arg.requires("files"))
)]
pub struct Args {
    /// Explain stored runs instead of measuring: Parquet, CSV or JSON Lines files, or directories
    /// such as that of `serve --store`
    #[arg(value_name = "FILE|DIR", conflicts_with_all = ["duration", "cgroup_of", "max_overhead", "Supervision"])]
    files: Vec<PathBuf>,
    /// Measure for TIME. Ctrl-C ends that early
    #[arg(short, long, value_name = "TIME", value_parser = values::time, default_value = "5s")]
    duration: Duration,
    #[command(flatten)]
    range: Range,
    #[command(flatten)]
    overhead: options::Overhead,
    #[command(flatten)]
    cgroups: options::Cgroups,

    /// The output format; json is JSON Lines [default: from the extension of -o, otherwise table]
    #[arg(long, ignore_case = true, help_heading = "Output")]
    format: Option<Answer>,
    /// Write to FILE. A name that ends in .html gives a web page with charts
    /// [default: standard output]
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    output: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Output")]
    host_name: options::HostName,
    #[command(flatten)]
    supervisor: options::Supervisor,
}

pub fn run(args: &Args) -> Result<u8> {
    let supervision = args.supervisor.open()?;
    let output = args.output.as_deref();
    args.supervisor.refuse_to_close_output(output)?;
    args.host_name.apply()?;
    let options = Options {
        period: period(args.range.from, args.range.to)?,
        is_list: args.cgroups.is_empty(),
        format: args.output_format()?,
    };
    let request = args.cgroups.request()?;
    let labels = args.cgroups.names.resolve()?;
    let mut console = Console::new();
    let files = inputs::find_files(&args.files, &mut console)?;
    inputs::check_files(&files, output, options.format == OutputFormat::Page)?;
    let destination = Destination::chosen(output)?;

    let source = if args.files.is_empty() {
        let counter = CounterOptions {
            max_cgroups: args.cgroups.max_cgroups,
            max_overhead: args.overhead.max_overhead,
            ..CounterOptions::default()
        };
        let cgroups = request.resolve()?;
        if io::stderr().is_terminal() {
            info!("measuring for {:?}", args.duration);
        }
        Live { cgroups, labels, counter, duration: args.duration, supervision }.measure()?
    } else {
        let filter = StoredFilter::new(request.resolve_for_stored_rows()?, labels.matchers);
        Source::Stored(Box::new(Stored { paths: args.files.clone(), files, filter }))
    };
    let text = explain::run(source, options, &mut console)?;
    destination.answer(|out| Ok(out.write_all(text.as_bytes())?))?;
    Ok(0)
}

impl Args {
    fn output_format(&self) -> Result<OutputFormat, Failure> {
        let file = self.output.as_deref();
        Ok(match (self.format, extension(file).as_deref()) {
            (Some(Answer::Table), _) => OutputFormat::Table,
            (Some(Answer::Json), _) => OutputFormat::Json,
            (None, Some("html" | "htm")) => OutputFormat::Page,
            (None, ending) => match Format::choose(None, file) {
                Ok(Format::Table) => OutputFormat::Table,
                Ok(Format::Json) => OutputFormat::Json,
                _ => {
                    let ending = ending.unwrap_or_default();
                    return Err(Failure::usage(format!(
                        "explain has no format for .{ending} files"
                    ))
                    .with_hint("name a .txt, .jsonl or .html file, or give --format"));
                }
            },
        })
    }
}
