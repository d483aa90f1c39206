//! `collector sched list`.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context as _, Result, bail};
use serde::Serialize;
use unicode_width::UnicodeWidthStr as _;

use super::{cannot_read, recording, write_to};
use crate::{
    commands::format,
    error::Failure,
    output::{self, csv_text, numbers, table::room},
    runtime::logging::warn_all,
    sched::totals::{self, Total},
};

/// A longer chain of parents is indented no further.
const DEEPEST: usize = 16;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
}

#[derive(clap::Args)]
pub struct Args {
    /// A recording; - is standard input
    pub file: PathBuf,
    /// json is JSON Lines [default: by the extension of -o, else table]
    #[arg(long, ignore_case = true)]
    pub format: Option<Format>,
    /// Write to FILE [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

const FIELDS: &str =
    "tid,pid,ppid,name,cgroup,burn_ns,sleep_ns,runqueue_ns,lost_ns,start_ns,exit_code";

#[derive(Serialize)]
struct Row<'a> {
    tid: u32,
    pid: u32,
    ppid: u32,
    name: &'a str,
    cgroup: &'a str,
    burn_ns: u64,
    sleep_ns: u64,
    runqueue_ns: u64,
    lost_ns: u64,
    start_ns: u64,
    exit_code: Option<u8>,
}

impl<'a> Row<'a> {
    fn of(total: &'a Total) -> Self {
        let Total { ref identity, burn, sleep, runqueue, unknown, start, exit_code, .. } = *total;
        Self {
            tid: identity.tid,
            pid: identity.pid,
            ppid: identity.ppid,
            name: &identity.name,
            cgroup: &identity.cgroup,
            burn_ns: burn,
            sleep_ns: sleep,
            runqueue_ns: runqueue,
            lost_ns: unknown,
            start_ns: start,
            exit_code,
        }
    }

    fn csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { tid, pid, ppid, burn_ns, sleep_ns, runqueue_ns, lost_ns, start_ns, .. } = self;
        let [name, cgroup] = [self.name, self.cgroup].map(csv_text);
        let code = self.exit_code.map(|code| code.to_string()).unwrap_or_default();
        writeln!(
            out,
            "{tid},{pid},{ppid},{name},{cgroup},{burn_ns},{sleep_ns},{runqueue_ns},{lost_ns},{start_ns},{code}"
        )
    }

    fn json(&self, out: &mut dyn Write) -> io::Result<()> {
        serde_json::to_writer(&mut *out, self)?;
        writeln!(out)
    }
}

pub fn run(args: &Args) -> Result<u8> {
    let format = match args.format {
        Some(format) => format,
        None => match format::Format::choose(None, args.output.as_deref())?.as_text() {
            Some(output::Format::Table) => Format::Table,
            Some(output::Format::Csv) => Format::Csv,
            Some(output::Format::Json) => Format::Json,
            None => bail!(Failure::usage("a list has no Parquet form; name a .csv or .jsonl file")),
        },
    };
    let mut reader = recording(&args.file)?;
    let all = totals::of(&mut reader).with_context(|| cannot_read(&args.file))?;
    warn_all(reader.warnings());
    let mut rows = all.iter().map(Row::of);
    let mut write = |out: &mut dyn Write| match format {
        Format::Csv => {
            writeln!(out, "{FIELDS}").and_then(|()| rows.try_for_each(|row| row.csv(out)))
        }
        Format::Json => rows.try_for_each(|row| row.json(out)),
        Format::Table => table(out, &all, reader.time),
    };
    write_to(args.output.as_deref(), &args.file, |out| Ok(write(out)?)).map(|()| 0)
}

pub fn time(ns: u64) -> String {
    numbers::shown(numbers::time, ns)
}

fn table(out: &mut dyn Write, all: &[Total], length: u64) -> io::Result<()> {
    let name = |total: &Total| {
        let (indent, name) = ("  ".repeat(total.level.min(DEEPEST)), &total.identity.name);
        // As pstree marks a thread.
        if total.identity.tid == total.identity.pid {
            format!("{indent}{name}")
        } else {
            format!("{indent}{{{name}}}")
        }
    };
    let width = all.iter().map(|total| name(total).width()).fold("name".len(), usize::max);
    let has_losses = all.iter().any(|total| total.unknown > 0);
    let mut line = |tid: &str, times: [String; 4], name: &str, cgroup: &str| {
        let times: String =
            times[..3 + usize::from(has_losses)].iter().map(|time| format!("{time:>10}")).collect();
        writeln!(out, "{tid:>7}{times}  {name}{:1$}  {cgroup}", "", room(name, width))
    };
    line("tid", ["burn", "sleep", "runqueue", "lost"].map(String::from), "name", "cgroup")?;
    for total in all {
        let times = [total.burn, total.sleep, total.runqueue, total.unknown].map(time);
        line(&total.identity.tid.to_string(), times, &name(total), &total.identity.cgroup)?;
    }
    writeln!(out, "{} in {}", super::counted(all.len(), "task", "tasks"), time(length))
}
