//! The fields before a line's count: its time, and the CPUs or the thread that it is about.

use std::time::Duration;

use super::format::json_text;
use crate::{
    perf_stat::{
        aggregate::{Aggregate, Aggregation},
        finder::escape_separator,
        options::Options,
    },
    runtime::perf_version::PerfVersion,
};

/// In each of the three formats.
#[derive(Default)]
pub struct Prefix {
    pub human: String,
    pub csv: Vec<String>,
    pub json: Vec<(&'static str, String)>,
}

/// Of a name such as `S0-D0-C1`, in the output for people.
pub fn width_in_6_12(aggregation: Aggregation) -> usize {
    match aggregation {
        Aggregation::Cache(_) => 22,
        Aggregation::Cluster => 20,
        Aggregation::Core => 18,
        Aggregation::Die => 12,
        _ => 6,
    }
}

impl Prefix {
    /// `time` is the end of an interval, and `None` for a whole run.
    pub fn at(options: &Options, time: Option<Duration>) -> Self {
        let csv_width = if options.version == PerfVersion::V6_1 { 16 } else { 0 };
        let Some(time) = time else {
            let mut prefix = Self::default();
            if options.marks_summary {
                prefix.csv.push(format!("{:>csv_width$}", "summary"));
            }
            return prefix;
        };
        let time = format!("{}.{:09}", time.as_secs(), time.subsec_nanos());
        Self {
            human: format!("{time:>16} "),
            csv: vec![format!("{time:>csv_width$}")],
            json: vec![("interval", time)],
        }
    }

    /// `cpus` is how many CPUs the line adds up. `thread` is a thread's name, and else empty.
    pub fn about(
        mut self,
        options: &Options,
        aggregate: Aggregate,
        cpus: usize,
        thread: &str,
    ) -> Self {
        let Some((start, number)) = aggregate.name() else { return self };
        let name = format!("{thread}{start}{number}");
        let aggregation = options.aggregation;
        // With -A, an event that has the term `percore` has lines for cores.
        let is_lone_core =
            matches!((aggregation, aggregate), (Aggregation::Cpu, Aggregate::Core(..)));
        self.human += &match (options.version, aggregation) {
            (PerfVersion::V6_1, _) if is_lone_core => format!("{start}{number:<3} "),
            (PerfVersion::V6_1, Aggregation::Cpu) => format!("{start}{number:<7} "),
            (PerfVersion::V6_1, Aggregation::Core | Aggregation::Die) => {
                format!("{start}{number:<8} ")
            }
            (PerfVersion::V6_1, Aggregation::Thread) => format!("{thread:>16}-{number:<8} "),
            (PerfVersion::V6_12, _) if is_lone_core => format!("{name:18} "),
            (PerfVersion::V6_12, Aggregation::Thread) => format!("{thread:>16}-{number:<7} "),
            _ => format!("{name:0$} ", width_in_6_12(aggregation)),
        };
        let thread = escape_separator(options.field_separator.as_deref(), thread.into());
        self.csv.push(format!("{thread}{start}{number}"));
        self.json.push(match aggregate {
            Aggregate::Cpu(cpu) => ("cpu", json_text(&cpu.to_string())),
            Aggregate::Core(..) => ("core", json_text(&name)),
            _ => (aggregation.heading(), json_text(&name)),
        });
        if aggregation.is_by_topology() {
            self.human += &format!("{cpus:4} ");
            self.csv.push(cpus.to_string());
            self.json.push(("aggregate-number", cpus.to_string()));
        }
        self
    }
}
