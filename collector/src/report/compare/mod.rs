//! What changed between two sides, and whether that is more than noise.
//!
//! Within a figure, changes are ranked by how much of its total they move. So a cgroup that went
//! from one page fault to three does not come before a database that became a third slower. Only a
//! cgroup's own counts enter its rank, so the cgroup that changed comes before its ancestors.

mod change;
mod figure;
pub mod gate;
pub mod page;
mod side;
mod statistics;
pub mod wording;

use std::collections::BTreeMap;

use change::Change;
use figure::{Figure, Importance};
use side::Side;
use statistics::{ERROR_RATE, Interval};

use super::{
    options::{Basis, Options},
    samples::Run,
    totals::{Summary, Total},
};
use crate::{events::Metric, stored::Period};

/// This is added to every total, so that an event which hardly occurs does not rank high.
const BASELINE_EVENTS: f64 = 100.0;
/// CPU time and instructions get this share of the error rate, so that their intervals are narrow.
const MAIN_SHARE: f64 = 0.7;

pub struct Comparison<'a> {
    basis: Basis,
    sides: [Side<'a>; 2],
    /// The figures of `basis`, and the metrics. The most important come first.
    leading: Vec<Change<'a>>,
    /// The rates if the totals lead, and the other way round.
    others: Vec<Change<'a>>,
    /// The leading figures that both sides have values for, changed or not.
    compared: Vec<Figure<'a>>,
    notes: Vec<String>,
}

/// Only the rows of `--repeat` say what they measured. Otherwise a store, a time range and a run of
/// whole seconds are taken for a part of something that goes on.
fn usual_basis(summaries: [&Summary; 2], options: &Options) -> Basis {
    let samples = summaries.map(|summary| &summary.samples);
    let runs = || samples.iter().flat_map(|own| &own.runs);
    let is_of_a_service = has_time_range(options)
        || samples.iter().any(|own| own.is_of_a_store)
        || runs().all(Run::is_timed);
    if is_of_a_service && !runs().all(Run::is_repeated) { Basis::Rates } else { Basis::Totals }
}

fn has_time_range(options: &Options) -> bool {
    options.inputs.iter().any(|input| input.period != Period::ALL)
}

impl<'a> Comparison<'a> {
    /// `metrics` has all the metrics of each summary.
    pub fn new(
        summaries: [&'a Summary; 2],
        metrics: &'a [Vec<Metric>; 2],
        options: &'a Options,
    ) -> Self {
        let basis = options.basis.unwrap_or_else(|| usual_basis(summaries, options));
        let mut this = Self {
            basis,
            sides: [0, 1].map(|side| Side::new(&options.inputs[side].name, summaries[side], basis)),
            leading: Vec::new(),
            others: Vec::new(),
            compared: Vec::new(),
            notes: Vec::new(),
        };
        let mut groups = BTreeMap::<_, [Option<&Total>; 2]>::new();
        for (side, summary) in summaries.into_iter().enumerate() {
            for total in &summary.totals {
                groups.entry(&total.group).or_default()[side] = Some(total);
            }
        }
        let figures = [0, 1].map(|side| Figure::all(summaries[side], &metrics[side]));
        let find = |side: usize, figure: Figure<'_>| {
            figures[side].iter().copied().find(|other| other.name() == figure.name())
        };
        for (side, label) in ["A", "B"].into_iter().enumerate() {
            for &figure in &figures[side] {
                match find(1 - side, figure) {
                    Some(other) if side == 0 => this.add([figure, other], groups.values().copied()),
                    None if !matches!(figure, Figure::Rate(..)) => {
                        this.notes.push(format!("only {label} has {}", figure.name()));
                    }
                    _ => {}
                }
            }
        }
        if basis == Basis::Totals {
            this.add([Figure::Elapsed; 2], [[None; 2]]);
            if has_time_range(options) {
                this.notes
                    .push("a run that the time range cuts short counts as a whole run".into());
            }
        }

        this.add_intervals();
        rank(&mut this.leading);
        rank(&mut this.others);
        this
    }

    /// The figures divide the error rate among them, as in a weighted Bonferroni correction.
    fn add_intervals(&mut self) {
        let is_main =
            |change: &Change<'_>| change.figures[0].importance() <= Importance::Instructions;
        let (main, mut rest): (Vec<_>, Vec<_>) =
            self.leading.iter_mut().partition(|own| is_main(own));
        rest.extend(&mut self.others);
        let main_share = if main.is_empty() { 0.0 } else { MAIN_SHARE };
        for (changes, share) in [(main, main_share), (rest, 1.0 - main_share)] {
            let error_rate = ERROR_RATE * share / changes.len() as f64;
            for change in changes {
                let [a, b] = change.estimates;
                change.interval = Interval::of_change(a, b, error_rate);
            }
        }
    }

    fn add(
        &mut self,
        figures: [Figure<'a>; 2],
        groups: impl IntoIterator<Item = [Option<&'a Total>; 2]>,
    ) {
        let is_leading = !matches!(
            (self.basis, figures[0]),
            (Basis::Totals, Figure::Rate(..)) | (Basis::Rates, Figure::Total(..))
        );
        let [whole_a, whole_b] =
            [0, 1].map(|side| self.sides[side].whole(figures[side], BASELINE_EVENTS));
        let mut has_values = false;
        for totals in groups {
            let estimates =
                [0, 1].map(|side| self.sides[side].estimate(figures[side], totals[side]));
            let [Some(a), Some(b)] = estimates else { continue };
            has_values = true;
            if a.value == 0.0 && b.value == 0.0 {
                continue;
            }
            let [own_a, own_b] =
                [0, 1].map(|side| self.sides[side].own_part(figures[side], totals[side]));
            let moved = match figures[0] {
                Figure::Metric(_) => {
                    own_a.max(own_b) * (b.value - a.value).abs() / a.value.abs().max(b.value.abs())
                }
                _ => (own_b - own_a).abs(),
            };
            let whole = whole_a.max(whole_b);
            let change = Change {
                figures,
                totals,
                estimates: [a, b],
                interval: None,
                moved: moved / whole,
                size: own_a.max(own_b) / whole,
            };
            if is_leading { self.leading.push(change) } else { self.others.push(change) }
        }
        if is_leading && has_values {
            self.compared.push(figures[0]);
        }
    }
}

/// Clear changes come before the others. But the first line for CPU time, for instructions and for
/// the elapsed time come before all, since they are what a reader looks for.
fn rank(changes: &mut [Change<'_>]) {
    let class = |change: &Change<'_>| {
        (
            change.is_idle(),
            !change.is_clear(),
            change.percent() == Some(0.0),
            change.figures[0].importance(),
        )
    };
    // The size of what is only noise says nothing.
    let weight = |change: &Change<'_>| match change.interval {
        Some(_) if !change.is_clear() => change.size,
        _ => change.moved,
    };
    changes.sort_by(|a, b| {
        class(a)
            .cmp(&class(b))
            .then(weight(b).total_cmp(&weight(a)))
            .then(b.size.total_cmp(&a.size))
    });
    for importance in [Importance::Elapsed, Importance::Instructions, Importance::CpuTime] {
        let is_it =
            |change: &Change<'_>| change.figures[0].importance() == importance && !change.is_idle();
        if let Some(first) = changes.iter().position(is_it) {
            changes[..=first].rotate_right(1);
        }
    }
}
