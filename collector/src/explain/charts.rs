//! What the page draws for a finding: its losses, and its culprits' activity, over time.

use std::sync::Arc;

use super::{analysis::Reading, finding::Finding, suspects::Resource, wording::CULPRITS};
use crate::{
    model::{Cause, Losses, Report, Row, Verdict, total},
    report::Span,
};

/// Intervals are merged until there are about this many.
const STEPS: i64 = 150;
/// The charts show at least this much on either side of the trouble.
const LEAST_MARGIN_NS: i64 = 300_000_000_000;

pub struct Step {
    pub span: Span,
    pub losses: Losses,
    /// By culprit: nanoseconds on a CPU, or the amount of the resource.
    pub activity: [u64; CULPRITS],
}

pub struct Charts<'a> {
    pub finding: &'a Finding,
    pub start: i64,
    pub end: i64,
    /// What the culprits are suspected of using. `None` is the CPU.
    pub resource: Option<Resource>,
    pub steps: Vec<Step>,
}

impl<'a> Charts<'a> {
    pub fn of(finding: &'a Finding) -> Self {
        let Span { start, end, .. } = finding.explained().span;
        let margin = (end - start).max(LEAST_MARGIN_NS);
        Self {
            finding,
            start: start.saturating_sub(margin).max(finding.whole.span.start),
            end: end.saturating_add(margin).min(finding.whole.span.end),
            resource: match finding.verdict {
                Verdict::Lost(Cause::Io) => Some(Resource::Disk),
                Verdict::Lost(Cause::Memory) => Some(Resource::Memory),
                Verdict::Lost(Cause::SlowerCpu) => Some(Resource::Cache),
                _ => None,
            },
            steps: Vec::new(),
        }
    }

    pub fn add(&mut self, report: &Report, host: &Arc<str>, reading: &Reading) {
        let span = Span::of(report);
        if *host != self.finding.host
            || !(self.start..self.end).contains(&span.start.midpoint(span.end))
        {
            return;
        }
        let width = (self.end - self.start) / STEPS;
        let has_room = |last: &Step| last.span.length < width && last.span.adjoins(span);
        if !self.steps.last().is_some_and(has_room) {
            let span = Span { length: 0, ..span };
            self.steps.push(Step { span, losses: Losses::default(), activity: [0; _] });
        }
        let Some(step) = self.steps.last_mut() else { return };
        step.span.end = span.end;
        step.span.length += span.length;

        let rows_of = |path: &str| -> Vec<Row<'_>> { report.rows_of(path).collect() };
        let rows = rows_of(&self.finding.cgroup);
        if !rows.is_empty() {
            let mut losses = reading.losses.losses(&rows);
            let speed = reading.speed.speed(&rows, losses.running_ns, span.duration());
            if let Some(speed) = speed.filter(|_| self.finding.slowdown.is_some()) {
                let lost = self.finding.usual_speed.lost_ns(speed, losses.running_ns);
                losses.set(Cause::SlowerCpu, lost);
            }
            step.losses.add(&losses);
        }
        for (sum, culprit) in step.activity.iter_mut().zip(&self.finding.culprits) {
            let rows = rows_of(&culprit.cgroup);
            // The root's row has every other cgroup in it.
            let value = |event: Option<usize>| match &*culprit.cgroup {
                "/" => rows.iter().filter_map(|row| row.counts()[event?].self_value).sum(),
                _ => total(&rows, event).unwrap_or(0),
            };
            *sum = sum.saturating_add(match self.resource {
                Some(resource) => reading.uses.amount(resource, value),
                None if reading.losses.clock.is_some() => value(reading.losses.clock),
                None => reading.losses.losses(&rows).running_ns,
            });
        }
    }
}
