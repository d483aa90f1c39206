//! The arguments of `collector report`.

#[cfg(all(test, feature = "parquet"))]
mod tests;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::Result;
use jiff::ZonedDateTime;

use super::{
    format::{Format, extension},
    options,
    when::{Range, period, when_at},
};
use crate::{
    cgroups::{CgroupRequest, Depth},
    error::Failure,
    output,
    report::{self, Basis, Input, Limit, Options, OutputFormat, SortKey},
    runtime::values,
    text::escape_os,
};

const EXAMPLES: &str = "\
Examples:
  collector report run.parquet                       each cgroup's totals and ratios
  collector report store/ --from 10m -o now.html     the last ten minutes, as a page with charts
  collector report fleet/ --group-by namespace,pod   sums over hosts and cgroups
  collector report --compare old.csv new.csv         what changed, and whether it is noise
  collector report store/ --compare 2h..1h 1h..      the same, for two ranges of time";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Stored runs in Parquet, CSV or JSON Lines, or directories of them; - is standard input
    #[arg(value_name = "FILE", required_unless_present_any = ["compare", "cgroups"])]
    files: Vec<PathBuf>,
    #[command(flatten)]
    range: Range,
    /// Add up the counts by these fields: host, cgroup, cpu, cpu_model, kernel, or a name such as
    /// container, pod, namespace, unit_name or label_KEY [default: host,cgroup]
    #[arg(long, value_name = "FIELD,...", value_delimiter = ',')]
    group_by: Vec<String>,
    /// Sort by this column of the table: numbers from the largest, and names in alphabetical order.
    /// Add :asc or :desc to choose the direction
    #[arg(long, value_name = "COLUMN", value_parser = sort_key)]
    sort: Option<SortKey>,
    /// Instead of reporting, convert the FILEs that a crash or a full disk left unfinished to
    /// Parquet
    #[cfg(feature = "parquet")]
    #[arg(long, conflicts_with_all = ["compare", "output", "format", "from", "to", "group_by", "sort"])]
    recover: bool,
    /// Instead of reporting, write the journal of a store or a run that is still in progress as
    /// Parquet, for programs such as DuckDB. The journal stays as it is
    #[cfg(feature = "parquet")]
    #[arg(long, conflicts_with_all = ["recover", "compare", "format", "from", "to", "group_by", "sort", "cgroups", "cgroups_from", "depth", "exclude", "Chosen", "events", "metrics", "per_cpu"])]
    snapshot: bool,

    /// Show what changed from A to B, and whether that is more than noise. Each is a file or a
    /// directory of stored runs, or a time range FROM..TO within the FILEs
    #[arg(long, num_args = 2, value_names = ["A", "B"], action = clap::ArgAction::Set, help_heading = "Comparing")]
    compare: Vec<PathBuf>,
    /// Which figures come first and give the verdict [default: totals for --repeat. Otherwise rates
    /// for a store, a time range or runs that lasted whole seconds, and else totals]
    #[arg(
        long,
        value_name = "FIGURES",
        ignore_case = true,
        requires = "compare",
        help_heading = "Comparing"
    )]
    rank_by: Option<Basis>,
    /// Exit with 3 if this event or metric is clearly worse in B by more than PERCENT, in any
    /// reported cgroup. For example, cpu-clock=5%
    #[arg(long, value_name = "FIGURE=PERCENT", value_parser = limit, requires = "compare", help_heading = "Comparing")]
    fail_if_worse: Vec<Limit>,

    /// The cgroups to report: paths from the root, or quoted globs [default: all]
    #[arg(long, value_name = "VALUE", num_args = 1.., help_heading = "Cgroups")]
    cgroups: Vec<OsString>,
    /// Read values for --cgroups from a file, one per line
    #[arg(long, value_name = "FILE", help_heading = "Cgroups")]
    cgroups_from: Vec<PathBuf>,
    /// Also show child cgroups, down to this depth
    #[arg(long, value_name = "N|all", help_heading = "Cgroups")]
    depth: Option<Depth>,
    /// Leave out the cgroups that match; their ancestors still include their counts
    #[arg(long, value_name = "GLOB", help_heading = "Cgroups")]
    exclude: Vec<OsString>,
    #[command(flatten, next_help_heading = "Names")]
    chosen: options::Chosen,

    /// Report only these of the stored events [default: all]
    #[arg(short, long, value_name = "LIST", help_heading = "Events")]
    events: Vec<String>,
    /// Metrics to derive from the totals: a built-in one such as ipc, or NAME=EXPRESSION
    #[arg(short = 'M', long, value_name = "LIST", help_heading = "Events")]
    metrics: Vec<String>,
    /// Show a row for each CPU. The runs must have been stored with --per-cpu
    #[arg(long, help_heading = "Events")]
    per_cpu: bool,

    /// The output format; json is JSON Lines [default: from the extension of -o, otherwise table]
    #[arg(long, ignore_case = true, help_heading = "Output")]
    format: Option<Format>,
    /// Write to FILE. A name that ends in .html gives a web page with charts
    /// [default: standard output]
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    output: Option<PathBuf>,
}

fn sort_key(text: &str) -> Result<SortKey, String> {
    let (column, is_ascending) = match text.trim().rsplit_once(':') {
        Some((column, word)) if word.eq_ignore_ascii_case("asc") => (column, Some(true)),
        Some((column, word)) if word.eq_ignore_ascii_case("desc") => (column, Some(false)),
        _ => (text.trim(), None),
    };
    Ok(SortKey { column: column.into(), is_ascending })
}

fn limit(text: &str) -> Result<Limit, String> {
    let (figure, percent) =
        text.rsplit_once('=').ok_or("expected FIGURE=PERCENT, such as cpu-clock=5%")?;
    if figure.contains('=') && figure.contains(',') && !figure.contains('/') {
        return Err("give one figure, and repeat the option for each further one".into());
    }
    Ok(Limit { figure: figure.trim().into(), percent: values::percent(percent)? })
}

pub fn run(args: &Args) -> Result<u8> {
    #[cfg(feature = "parquet")]
    if args.recover {
        return report::recover(&args.files);
    }
    #[cfg(feature = "parquet")]
    if args.snapshot {
        let output = args.output.as_deref();
        Format::choose(Some(Format::Parquet), output)?;
        if Format::choose(None, output)?.as_text().is_some_and(|text| text != output::Format::Table)
        {
            let failure = Failure::usage("--snapshot writes only Parquet");
            return Err(failure.with_hint("give -o a name that ends in .parquet").into());
        }
        return report::snapshot(&args.files, output);
    }
    report::run(&args.resolve()?)
}

impl Args {
    fn resolve(&self) -> Result<Options> {
        let output = self.output.clone().filter(|path| path != "-");
        let format = self.output_format(output.as_deref())?;
        let has_table =
            matches!(format, OutputFormat::Text(output::Format::Table) | OutputFormat::Page);
        if self.sort.is_some() && !self.compare.is_empty() && !has_table {
            let what =
                "--sort cannot be used with --compare in this format, which has no changes to sort";
            return Err(Failure::usage(what).with_hint("write a table or an HTML page").into());
        }
        Ok(Options {
            inputs: self.inputs()?,
            group_by: self.group_by.clone(),
            per_cpu: self.per_cpu,
            cgroups: self.cgroup_request()?,
            matchers: self.chosen.matchers()?,
            // Parquet always has the names.
            with_names: self.chosen.names
                || !matches!(format, OutputFormat::Text(_) | OutputFormat::Page),
            events: self.events.clone(),
            metrics: self.metrics.clone(),
            sort: self.sort.clone(),
            basis: self.rank_by,
            limits: self.fail_if_worse.clone(),
            format,
            output,
        })
    }

    fn output_format(&self, file: Option<&Path>) -> Result<OutputFormat> {
        if self.format.is_none() && matches!(extension(file).as_deref(), Some("html" | "htm")) {
            return Ok(OutputFormat::Page);
        }
        Ok(match Format::choose(self.format, file)? {
            Format::Table => OutputFormat::Text(output::Format::Table),
            Format::Csv => OutputFormat::Text(output::Format::Csv),
            Format::Json => OutputFormat::Text(output::Format::Json),
            #[cfg(feature = "parquet")]
            Format::Parquet => OutputFormat::Parquet,
        })
    }

    fn cgroup_request(&self) -> Result<CgroupRequest> {
        Ok(CgroupRequest {
            values: options::cgroup_values(&self.cgroups, &self.cgroups_from)?,
            excluded: self.exclude.clone(),
            depth: self.depth,
            ..CgroupRequest::default()
        })
    }

    /// One, or the two to compare.
    fn inputs(&self) -> Result<Vec<Input>, Failure> {
        let whole = period(self.range.from, self.range.to)?;
        if self.compare.is_empty() {
            if self.files.is_empty() {
                return Err(Failure::usage("there is no FILE to read")
                    .with_hint("files come before --cgroups, which takes all the words after it"));
            }
            return Ok(vec![Input {
                name: String::new(),
                paths: self.files.clone(),
                period: whole,
            }]);
        }
        // Both ranges use the same "now", so that 2h..1h and 1h.. adjoin exactly.
        let now = ZonedDateTime::now();
        let mut has_range = false;
        let mut inputs = Vec::new();
        for path in &self.compare {
            let range = path.to_str().filter(|text| !path.exists() && !text.contains('/'));
            let Some((from, to)) = range.and_then(|text| text.split_once("..")) else {
                inputs.push(Input {
                    name: escape_os(path),
                    paths: vec![path.clone()],
                    period: whole,
                });
                continue;
            };
            has_range = true;
            let parse = |text: &str| {
                if text.is_empty() {
                    return Ok(None);
                }
                let place = format!("--compare {}", escape_os(path));
                when_at(text, &now).map(Some).map_err(|failure| failure.within(place))
            };
            let period = period(parse(from)?.or(self.range.from), parse(to)?.or(self.range.to))?;
            inputs.push(Input { name: escape_os(path), paths: self.files.clone(), period });
        }
        if has_range == self.files.is_empty() {
            return Err(Failure::usage("--compare does not fit the FILEs that are given")
                .with_hint(
                    "give --compare two stored runs and no other FILE, or give FILEs and a range \
                     such as 2h..1h",
                ));
        }
        Ok(inputs)
    }
}
