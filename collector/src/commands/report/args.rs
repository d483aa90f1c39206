//! The options of `report`.

use std::{ffi::OsString, path::PathBuf};

use jiff::{Timestamp, ZonedDateTime, civil::Time};

use crate::{
    Depth,
    commands::{format::Format, options},
    error::Failure,
    runtime::values,
    stored::{Period, parse_time},
    text::escape_os,
};

const EXAMPLES: &str = "\
Examples:
  collector report run.parquet                       each cgroup's totals and ratios
  collector report store/ --from 10m -o now.html     the last ten minutes, as a page with charts
  collector report fleet/ --group-by namespace,pod   sums over hosts and cgroups
  collector report --compare old.csv new.csv         what changed most
  collector report store/ --compare 2h..1h 1h..      the same, for two ranges of time";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Stored runs in Parquet, CSV or JSON Lines, or directories of them; - is standard input
    #[arg(value_name = "FILE", required_unless_present_any = ["compare", "cgroups"])]
    pub files: Vec<PathBuf>,
    /// Take the intervals that end after WHEN: 10m (ago), 14:30, or 2026-01-31T14:30Z; local time
    /// unless it has a zone
    #[arg(long, value_name = "WHEN", value_parser = when)]
    from: Option<i64>,
    /// Take the intervals that end by WHEN
    #[arg(long, value_name = "WHEN", value_parser = when)]
    to: Option<i64>,
    /// A row for each value of these: host, cgroup, cpu, cpu_model, kernel, or a name such as
    /// container, pod, namespace, unit_name or label_KEY [default: host,cgroup]
    #[arg(long, value_name = "FIELD,...", value_delimiter = ',')]
    pub group_by: Vec<String>,
    /// Show what changed most from A to B: each a stored run, or a range FROM..TO of the FILEs
    #[arg(long, num_args = 2, value_names = ["A", "B"], action = clap::ArgAction::Set)]
    pub compare: Vec<PathBuf>,
    /// Make Parquet of the FILEs that a crash or a full disk has left unfinished, and report nothing
    #[cfg(feature = "parquet")]
    #[arg(long, conflicts_with_all = ["compare", "output", "format", "from", "to", "group_by"])]
    pub recover: bool,

    /// The cgroups to choose: paths from the root, or quoted globs [default: all]
    #[arg(long, value_name = "VALUE", num_args = 1.., help_heading = "Cgroups")]
    pub cgroups: Vec<OsString>,
    /// Read such values from a file, one a line
    #[arg(long, value_name = "FILE", help_heading = "Cgroups")]
    pub cgroups_from: Vec<PathBuf>,
    /// Keep this many levels of descendants apart
    #[arg(long, value_name = "N|all", help_heading = "Cgroups")]
    pub depth: Option<Depth>,
    /// Leave out the cgroups that match; their counts stay in their ancestors'
    #[arg(long, value_name = "GLOB", help_heading = "Cgroups")]
    pub exclude: Vec<OsString>,
    #[command(flatten, next_help_heading = "Names")]
    pub chosen: options::Chosen,

    /// Report only these of the stored events [default: all]
    #[arg(short, long, value_name = "LIST", help_heading = "Events")]
    pub events: Vec<String>,
    /// Figures to derive from the totals: a known one such as ipc, or NAME=EXPRESSION
    #[arg(short = 'M', long, value_name = "LIST", help_heading = "Events")]
    pub metrics: Vec<String>,
    /// A row for each CPU, of runs that were stored so
    #[arg(long, help_heading = "Events")]
    pub per_cpu: bool,

    /// json is JSON Lines [default: by the extension of -o, else table]
    #[arg(long, ignore_case = true, help_heading = "Output")]
    pub format: Option<Format>,
    /// Write to FILE; one named .html is a page with charts [default: standard output]
    #[arg(short, long, value_name = "FILE", help_heading = "Output")]
    pub output: Option<PathBuf>,
}

/// Files, and the time of them that is wanted.
pub struct Side {
    pub paths: Vec<PathBuf>,
    pub period: Period,
}

fn period(from: Option<i64>, to: Option<i64>) -> Result<Period, Failure> {
    let period = Period { after: from.unwrap_or(i64::MIN), until: to.unwrap_or(i64::MAX) };
    let is_forward = period.after < period.until;
    is_forward.then_some(period).ok_or_else(|| {
        Failure::usage(
            "the range ends before it begins; put the earlier time first, as in 2h then 1h",
        )
    })
}

impl Args {
    /// One, or the two to compare.
    pub fn sides(&self) -> Result<Vec<Side>, Failure> {
        let usual = period(self.from, self.to)?;
        if self.compare.is_empty() {
            if self.files.is_empty() {
                options::refuse_a_file(&self.cgroups)?;
                return Err(Failure::usage(
                    "there is no FILE to read; name stored runs, before --cgroups",
                ));
            }
            return Ok(vec![Side { paths: self.files.clone(), period: usual }]);
        }
        // One moment for both, so that ranges which meet neither overlap nor leave a gap.
        let (now, mut has_range) = (ZonedDateTime::now(), false);
        let side = |path: &PathBuf| {
            let range = path.to_str().filter(|text| !path.exists() && !text.contains('/'));
            let Some((from, to)) = range.and_then(|text| text.split_once("..")) else {
                return Ok(Side { paths: vec![path.clone()], period: usual });
            };
            has_range = true;
            let end = |text: &str| {
                (!text.is_empty())
                    .then(|| when_at(text, &now))
                    .transpose()
                    .map_err(|why| Failure::usage(format!("--compare {}: {why}", escape_os(path))))
            };
            Ok(Side {
                paths: self.files.clone(),
                period: period(end(from)?.or(self.from), end(to)?.or(self.to))?,
            })
        };
        let sides = self.compare.iter().map(side).collect::<Result<_, Failure>>()?;
        if has_range == self.files.is_empty() {
            return Err(Failure::usage(
                "give --compare two stored runs and no other FILE, or FILEs and a range such as 2h..1h",
            ));
        }
        Ok(sides)
    }
}

fn when(text: &str) -> Result<i64, String> {
    when_at(text, &ZonedDateTime::now())
}

fn when_at(text: &str, now: &ZonedDateTime) -> Result<i64, String> {
    let text = text.trim();
    let today =
        || now.with().time(text.parse::<Time>().ok().filter(|_| text.contains(':'))?).build().ok();
    let ago = || {
        now.timestamp()
            .checked_sub(values::time(text.strip_suffix("ago").unwrap_or(text)).ok()?)
            .ok()
    };
    let relative =
        || (text == "now").then(|| now.timestamp()).or(today().map(Timestamp::from)).or_else(ago);
    parse_time(text, now.time_zone())
        .or_else(|| relative()?.as_nanosecond().try_into().ok())
        .ok_or_else(|| {
            "write how long ago, such as 10m or 48h, or a time such as 14:30 or 2026-01-31T14:30Z"
                .into()
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_absolute_or_ago_and_local_unless_it_has_a_zone() {
        let now: ZonedDateTime = "2026-01-31T12:00:00+01:00[+01:00]".parse().unwrap();
        let minutes_ago = |text| {
            Some((now.timestamp().as_second() - when_at(text, &now).ok()? / 1_000_000_000) / 60)
        };
        for text in ["10m", "10m ago", "11:50", "2026-01-31 11:50", "2026-01-31T10:50Z"] {
            assert_eq!(minutes_ago(text), Some(10), "{text}");
        }
        assert_eq!(
            ["now", "2026-01-31", "10", "01/02/2026"].map(minutes_ago),
            [Some(0), Some(720), None, None]
        );
    }
}
