//! The figures that are compared: each event's total and rate, the metrics, and the elapsed time.

use crate::{
    events::{Computed, Event, Metric},
    output::{
        numbers::{decimal, magnitude, shown, time},
        table::Column,
    },
    report::totals::Summary,
};

const ELAPSED: &str = "elapsed-time";

#[derive(Clone, Copy)]
pub enum Figure<'a> {
    Elapsed,
    /// With the event's index in its summary.
    Total(usize, &'a Event),
    Rate(usize, &'a Event),
    Metric(&'a Metric),
}

/// The most important first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Importance {
    CpuTime,
    Instructions,
    Elapsed,
    Other,
}

impl<'a> Figure<'a> {
    pub fn all(summary: &'a Summary, metrics: &'a [Metric]) -> Vec<Self> {
        let mut figures = Vec::new();
        for column in Column::of_numbers(summary.events.events(), metrics) {
            match column {
                Column::Event(index, event) => {
                    figures.extend([Self::Total(index, event), Self::Rate(index, event)]);
                }
                // A metric in CPUs only repeats an event's rate.
                Column::Metric(metric) if metric.unit != "CPUs" => {
                    figures.push(Self::Metric(metric))
                }
                _ => {}
            }
        }
        figures
    }

    pub fn column(self) -> Option<Column<'a>> {
        match self {
            Self::Elapsed => None,
            Self::Total(index, event) | Self::Rate(index, event) => {
                Some(Column::Event(index, event))
            }
            Self::Metric(metric) => Some(Column::Metric(metric)),
        }
    }

    /// The indices of the events that it is computed from.
    pub fn events(self) -> Vec<usize> {
        match self {
            Self::Elapsed => Vec::new(),
            Self::Total(index, _) | Self::Rate(index, _) => vec![index],
            Self::Metric(metric) => metric.expression.events().collect(),
        }
    }

    pub fn name(self) -> String {
        let heading = self.column().map_or(ELAPSED.into(), |column| column.heading());
        match self {
            Self::Rate(_, event) if event.is_time() => format!("{heading} s/s"),
            Self::Rate(..) => format!("{heading}/s"),
            _ => heading,
        }
    }

    /// Whether a user who writes `name` means this figure.
    pub fn is_named(self, name: &str) -> bool {
        match self.column() {
            Some(column) => column.is_named(name) || self.name().eq_ignore_ascii_case(name),
            None => [ELAPSED, "duration_time"].iter().any(|own| own.eq_ignore_ascii_case(name)),
        }
    }

    /// `value` gives an event's amount, in its unit, over this time.
    pub fn evaluate(self, duration_ns: f64, value: impl Fn(usize) -> Option<f64>) -> Option<f64> {
        let result = match self {
            Self::Elapsed => duration_ns,
            Self::Total(index, _) => value(index)?,
            Self::Rate(index, event) if event.is_time() => value(index)? / duration_ns,
            Self::Rate(index, _) => value(index)? / duration_ns * 1e9,
            Self::Metric(metric) => metric.expression.evaluate(duration_ns as u64, value)?,
        };
        result.is_finite().then_some(result)
    }

    pub fn show(self, value: f64) -> String {
        match self {
            Self::Elapsed => shown(time, value as u64),
            Self::Total(_, event) if event.is_time() => shown(time, value as u64),
            Self::Total(..) if value >= 100.0 || (value - value.round()).abs() < 1e-6 => {
                shown(magnitude, value.round() as u64)
            }
            _ => shown(decimal, value),
        }
    }

    /// Whether it is an amount of time, or the rate of one.
    pub fn is_time(self) -> bool {
        match self {
            Self::Elapsed => true,
            Self::Total(_, event) | Self::Rate(_, event) => event.is_time(),
            Self::Metric(_) => false,
        }
    }

    pub fn importance(self) -> Importance {
        match self {
            Self::Elapsed => Importance::Elapsed,
            Self::Total(_, event) | Self::Rate(_, event) => match event.generic {
                _ if event.computed() == Some(Computed::Time) => Importance::CpuTime,
                Some("instructions") => Importance::Instructions,
                _ => Importance::Other,
            },
            Self::Metric(_) => Importance::Other,
        }
    }

    /// `None` for a metric whose meaning is not known.
    pub fn is_better_if_higher(self) -> Option<bool> {
        let Self::Metric(metric) = self else { return Some(false) };
        let is_gain =
            ["IPC", "GHz", "retiring"].iter().any(|name| Column::Metric(metric).is_named(name));
        (is_gain || metric.is_ours()).then_some(is_gain)
    }
}
