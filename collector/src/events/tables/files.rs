//! Finding the tables, and reading the files of one CPU within limits.

use std::{
    env,
    path::{Component, Path, PathBuf},
};

use serde_json::{Map, Value};

use crate::{
    error::{Failure, Result},
    host::{cpu_id::CpuId, names_in, text_file},
    text::escape_os,
};

pub const DEFAULT_DIRECTORY: &str = "/usr/share/collector/pmu-events";
const VARIABLE: &str = "COLLECTOR_EVENT_TABLES";
const MAPFILE: &str = "mapfile.csv";

const MAX_FILE_MIB: u64 = 8;
const MAX_TOTAL_MIB: usize = 32;
const MAX_FILES: usize = 256;
const MAX_MAPFILE_LINES: usize = 2000;

pub type Object = Map<String, Value>;

/// Where the tables are said to be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    given: PathBuf,
    /// The option or variable that gave it.
    source: &'static str,
}

impl Location {
    /// The option's value, or else the variable's, or else the default directory if it exists.
    pub fn choose(option: Option<&Path>) -> Option<Self> {
        let at = |given: PathBuf, source| Some(Self { given, source });
        match (option, env::var_os(VARIABLE).filter(|value| !value.is_empty())) {
            (Some(option), _) => at(option.into(), "--event-tables"),
            (None, Some(value)) => at(value.into(), VARIABLE),
            (None, None) if Path::new(DEFAULT_DIRECTORY).exists() => {
                at(DEFAULT_DIRECTORY.into(), "the default event tables")
            }
            (None, None) => None,
        }
    }

    /// The directory that holds `x86` and `arm64`.
    pub fn root(&self) -> Result<PathBuf> {
        let has_tables = |root: &PathBuf| {
            ["x86", "arm64"].iter().any(|own| root.join(own).join(MAPFILE).exists())
        };
        let roots = ["", "arch", "tools/perf/pmu-events/arch"].map(|inner| self.given.join(inner));
        roots.into_iter().find(has_tables).ok_or_else(|| {
            let given = escape_os(&self.given);
            let what = match self.given.read_dir() {
                Ok(_) => format!("{given} has no x86/{MAPFILE} or arm64/{MAPFILE}"),
                Err(error) => format!("cannot read {given}: {error}"),
            };
            Failure::event(what).within(self.source).with_hint(
                "name a Linux source tree, or its directory tools/perf/pmu-events/arch, or install \
                 the package collector-pmu-events",
            )
        })
    }
}

/// The error for a file of the tables that cannot be used.
pub fn damaged(file: &Path, why: impl std::fmt::Display) -> Failure {
    let why = escape_os(why.to_string());
    Failure::event(format!("cannot use the event table {}: {why}", escape_os(file)))
        .with_hint("restore it from the Linux source, or name other tables with --event-tables")
}

fn read(file: &Path) -> Result<String> {
    // A pipe or a device would never end.
    if !file.is_file() {
        return Err(damaged(file, "it is missing, or is not a regular file"));
    }
    text_file::read_text(file, MAX_FILE_MIB).map_err(|error| damaged(file, error.summary()))
}

/// The directory of a CPU's tables, if `mapfile.csv` in `architecture` has one for it.
pub fn directory_of(cpu: &CpuId, architecture: &Path) -> Result<Option<PathBuf>> {
    let mapfile = architecture.join(MAPFILE);
    let text = read(&mapfile)?;
    if text.lines().count() > MAX_MAPFILE_LINES {
        return Err(damaged(&mapfile, format_args!("it has over {MAX_MAPFILE_LINES} lines")));
    }
    for (line, number) in text.lines().map(str::trim).zip(1..) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let refuse = |why: &str| damaged(&mapfile, format_args!("line {number}: {why}"));
        let fields: Vec<_> = line.split(',').map(|field| field.trim().trim_matches('"')).collect();
        let [pattern, _version, directory, _kind, ..] = fields[..] else {
            return Err(refuse("expected a CPU, a version, a directory and a type"));
        };
        if !cpu.matches(pattern).map_err(|error| refuse(&error.summary()))? {
            continue;
        }
        if !Path::new(directory).components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(refuse("the directory is outside the tables"));
        }
        let directory = architecture.join(directory);
        if !directory.is_dir() {
            return Err(refuse(&format!("there is no directory {}", directory.display())));
        }
        return Ok(Some(directory));
    }
    Ok(None)
}

/// Gives each entry of the JSON files in `directory` to `visit`, which may say what is wrong with it.
pub fn for_each_entry(
    directory: &Path,
    mut visit: impl FnMut(Object) -> Result<(), String>,
) -> Result<()> {
    let mut names = names_in(directory);
    // The descriptions of the metric groups are an object, not a list of entries.
    names.retain(|name| {
        name.ends_with(".json") && !name.ends_with("metricgroups.json") && !name.starts_with('.')
    });
    if names.len() > MAX_FILES {
        return Err(damaged(directory, format_args!("it has over {MAX_FILES} JSON files")));
    }
    let mut total = 0;
    for file in names.iter().map(|name| directory.join(name)) {
        let text = read(&file)?;
        total += text.len();
        if total > MAX_TOTAL_MIB << 20 {
            return Err(damaged(directory, format_args!("it is larger than {MAX_TOTAL_MIB} MiB")));
        }
        let entries: Vec<Object> =
            serde_json::from_str(&text).map_err(|error| damaged(&file, error))?;
        for (entry, number) in entries.into_iter().zip(1..) {
            visit(entry).map_err(|why| damaged(&file, format_args!("entry {number}: {why}")))?;
        }
    }
    Ok(())
}
