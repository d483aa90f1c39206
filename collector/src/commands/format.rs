//! The choice of an output format.

use std::path::Path;

use crate::{error::Failure, output};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
    #[cfg(feature = "parquet")]
    Parquet,
}

/// The formats of `list`, `doctor` and `explain`.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Answer {
    Table,
    Json,
}

/// Extensions that promise another format, and so must not get a text table by default.
const OTHER_EXTENSIONS: &str =
    "tsv gz zst xz xlsx parquet html htm svg png pdf folded pprof pftrace sched";

/// In lower case.
pub fn extension(path: Option<&Path>) -> Option<String> {
    path?.extension()?.to_str().map(str::to_lowercase)
}

impl Format {
    /// The one that was asked for, or that the file's extension stands for.
    pub fn choose(asked: Option<Self>, file: Option<&Path>) -> Result<Self, Failure> {
        let format = match (asked, extension(file).as_deref()) {
            (Some(format), _) => format,
            (_, Some("csv")) => Self::Csv,
            (_, Some("json" | "jsonl" | "ndjson")) => Self::Json,
            #[cfg(feature = "parquet")]
            (_, Some("parquet")) => Self::Parquet,
            (_, Some(other)) if OTHER_EXTENSIONS.split(' ').any(|ending| ending == other) => {
                return Err(Failure::usage(format!(
                    "there is no output format for .{other} files"
                ))
                .with_hint("name a .csv or .jsonl file, or give --format"));
            }
            _ => Self::Table,
        };
        let is_to_terminal = file.is_none_or(|file| file == "-")
            && std::io::IsTerminal::is_terminal(&std::io::stdout());
        if format.as_text().is_none() && is_to_terminal {
            return Err(Failure::usage(
                "Parquet is a binary format, and cannot be written to a terminal",
            )
            .with_hint("give -o FILE"));
        }
        Ok(format)
    }

    /// `None` for Parquet.
    pub fn as_text(self) -> Option<output::Format> {
        match self {
            Self::Table => Some(output::Format::Table),
            Self::Csv => Some(output::Format::Csv),
            Self::Json => Some(output::Format::Json),
            #[cfg(feature = "parquet")]
            Self::Parquet => None,
        }
    }
}
