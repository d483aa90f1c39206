//! The release of perf whose output `stat` and `list` follow.

use std::env;

use crate::{error::Failure, text::escape_os};

const VARIABLE: &str = "COLLECTOR_PERF_VERSION";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PerfVersion {
    V6_1,
    V6_12,
}

impl PerfVersion {
    /// It is a variable and not a flag, because the scripts that call `perf` have fixed flags.
    pub fn from_environment() -> Result<Self, Failure> {
        match escape_os(env::var_os(VARIABLE).unwrap_or_default()).trim() {
            "" | "6.1" | "6.1.0" => Ok(Self::V6_1),
            "6.12" | "6.12.0" => Ok(Self::V6_12),
            other => Err(Failure::usage(format!("{VARIABLE} is {other}, which is not supported"))
                .with_hint("set it to 6.1 or 6.12")),
        }
    }

    /// The answer to `perf --version`. Callers parse it.
    pub fn line(self) -> &'static str {
        match self {
            Self::V6_1 => "perf version 6.1.0\n",
            Self::V6_12 => "perf version 6.12.0\n",
        }
    }
}
