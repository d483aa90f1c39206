//! One side of a comparison: each figure's value, and its noise.

use super::{
    figure::Figure,
    statistics::{Estimate, Noise},
};
use crate::{
    cgroups::IDLE,
    model::Status,
    report::{
        options::Basis,
        samples::{Run, Sample},
        totals::{Summary, Total},
    },
};

/// The smallest standard error of a time, as a share of it. The machine's speed drifts between one
/// side and the other by more than the runs of a steady program differ among themselves.
const TIME_DRIFT: f64 = 0.005;

pub struct Side<'a> {
    /// The input, as the user gave it.
    pub name: &'a str,
    pub summary: &'a Summary,
    basis: Basis,
    /// Its runs if totals rank the comparison, and else its periods.
    pub samples: Vec<&'a Sample>,
    /// For each event of the summary, its index in the samples.
    columns: Vec<usize>,
}

/// A figure's events in one sample, or their sum over several.
#[derive(Clone)]
struct Amounts {
    duration_ns: f64,
    values: Vec<f64>,
}

impl<'a> Side<'a> {
    pub fn new(name: &'a str, summary: &'a Summary, basis: Basis) -> Self {
        let all = &summary.samples;
        let has_finished = all.runs.iter().any(Run::is_finished);
        let runs = all.runs.iter().filter(|run| run.is_finished() || !has_finished);
        let samples = match basis {
            Basis::Totals => runs.map(|run| &run.sample).collect(),
            Basis::Rates => all.periods().collect(),
        };
        let events = summary.events.events().iter();
        let columns =
            events.filter_map(|event| all.events.iter().position(|own| *own == event.name));
        Self { name, summary, basis, samples, columns: columns.collect() }
    }

    /// What a group's counts are divided by to be comparable: its seconds, or the number of runs.
    fn divisor(&self, total: Option<&Total>) -> f64 {
        match self.basis {
            Basis::Totals => self.summary.samples.runs.len() as f64,
            Basis::Rates => self.duration_ns(total) / 1e9,
        }
    }

    fn duration_ns(&self, total: Option<&Total>) -> f64 {
        total
            .map_or_else(|| self.summary.span().duration(), |total| total.row().duration())
            .as_nanos() as f64
    }

    /// The group's own part of the figure's first event, per run or per second.
    pub fn own_part(&self, figure: Figure<'_>, total: Option<&Total>) -> f64 {
        let Some(row) = total.map(Total::row).filter(|row| row.cgroup() != IDLE) else {
            return 0.0;
        };
        let own = figure.events().first().and_then(|&event| row.counts()[event].self_value);
        own.unwrap_or(0) as f64 / self.divisor(total)
    }

    /// The sum of [`Self::own_part`] over the groups. `baseline` events are added to it.
    pub fn whole(&self, figure: Figure<'_>, baseline: f64) -> f64 {
        let parts = self.summary.totals.iter().map(|total| self.own_part(figure, Some(total)));
        parts.sum::<f64>() + baseline / self.divisor(None)
    }

    pub fn is_scaled(figure: Figure<'_>, total: Option<&Total>) -> bool {
        let is_scaled =
            |total: &Total, event: usize| total.row().counts()[event].status == Status::Scaled;
        total.is_some_and(|total| figure.events().into_iter().any(|event| is_scaled(total, event)))
    }

    /// Leaves out the samples in which one of `events` was not counted.
    fn amounts(&self, events: &[usize], total: Option<&Total>) -> Vec<Amounts> {
        let group = total.and_then(|total| self.summary.samples.number_of(&total.group));
        let of = |sample: &&Sample| {
            let values = events.iter().map(|&event| sample.value(group, self.columns[event]));
            Some(Amounts {
                duration_ns: sample.duration_ns(),
                values: values.collect::<Option<_>>()?,
            })
        };
        self.samples.iter().filter_map(of).collect()
    }

    /// The figure of `amounts` times `factor`.
    fn evaluate(
        &self,
        figure: Figure<'_>,
        events: &[usize],
        amounts: &Amounts,
        factor: f64,
    ) -> Option<f64> {
        figure.evaluate(amounts.duration_ns * factor, |event| {
            let scale = self.summary.events.events()[event].scale.unwrap_or(1.0);
            Some(amounts.values[events.iter().position(|&own| own == event)?] * scale * factor)
        })
    }

    /// The figure in each sample.
    pub fn series(&self, figure: Figure<'_>, total: Option<&Total>) -> Vec<f64> {
        let figure = own_figure(figure, total);
        let events = figure.events();
        let all = self.amounts(&events, total);
        let factor = if self.basis == Basis::Rates { all.len() as f64 } else { 1.0 };
        all.iter().filter_map(|amounts| self.evaluate(figure, &events, amounts, factor)).collect()
    }

    /// `total` is `None` for a group that this side lacks, and which so did not run in it.
    pub fn estimate(&self, figure: Figure<'_>, total: Option<&Total>) -> Option<Estimate> {
        let figure = own_figure(figure, total);
        let events = figure.events();
        let whole = match (figure, total) {
            (Figure::Metric(_), None) => return None,
            (_, None) => {
                Amounts { duration_ns: self.duration_ns(None), values: vec![0.0; events.len()] }
            }
            (_, Some(total)) => {
                let value = |&event: &usize| Some(total.row().counts()[event].value? as f64);
                let values = events.iter().map(value).collect::<Option<_>>()?;
                Amounts { duration_ns: self.duration_ns(Some(total)), values }
            }
        };
        if self.basis == Basis::Totals {
            return self.jackknife(figure, &events, &self.amounts(&events, total), 1.0);
        }
        if let Figure::Total(index, event) = figure {
            // Periods differ in length, which is no noise.
            let unit_ns = if event.is_time() { 1.0 } else { 1e9 };
            let rate = self.estimate(Figure::Rate(index, event), total)?;
            return Some(rate.times(whole.duration_ns / unit_ns));
        }
        let periods = self.amounts(&events, total);
        let sampled = self.jackknife(figure, &events, &periods, periods.len() as f64);
        let value = self.evaluate(figure, &events, &whole, 1.0)?;
        Some(Estimate { value, noise: sampled.and_then(|sampled| sampled.noise) })
    }

    /// The figure of `size` samples that are each the mean of `all`.
    fn jackknife(
        &self,
        figure: Figure<'_>,
        events: &[usize],
        all: &[Amounts],
        size: f64,
    ) -> Option<Estimate> {
        let count = all.len() as f64;
        let sum = Amounts {
            duration_ns: all.iter().map(|one| one.duration_ns).sum(),
            values: (0..events.len())
                .map(|at| all.iter().map(|one| one.values[at]).sum())
                .collect(),
        };
        let value = self.evaluate(figure, events, &sum, size / count)?;
        let without = |one: &Amounts| {
            let values = sum.values.iter().zip(&one.values).map(|(sum, own)| sum - own).collect();
            let rest = Amounts { duration_ns: sum.duration_ns - one.duration_ns, values };
            self.evaluate(figure, events, &rest, size / (count - 1.0))
        };
        let leaving_one_out = all.iter().map(without).collect::<Option<Vec<_>>>();
        let mut noise = leaving_one_out.and_then(|values| Noise::of(&values));
        if let Figure::Total(..) | Figure::Rate(..) = figure {
            // A small count can be the same in every sample by chance. Each may be off by one.
            let ones = Amounts { values: vec![count], ..sum };
            let one = self.evaluate(figure, events, &ones, size / count)?;
            noise = noise.map(|noise| noise.at_least(one * one / count));
        }
        if figure.is_time() {
            noise = noise.map(|noise| noise.at_least((TIME_DRIFT * value).powi(2)));
        }
        Some(Estimate { value, noise })
    }
}

/// With the formula that the group's own runs have for a metric.
fn own_figure<'a>(figure: Figure<'a>, total: Option<&'a Total>) -> Figure<'a> {
    match (figure, total) {
        (Figure::Metric(metric), Some(total)) => Figure::Metric(total.report.own(metric)),
        _ => figure,
    }
}
