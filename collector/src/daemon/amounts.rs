//! The series that are the same on every CPU: top-down slots, and bytes read from DRAM. They are
//! counters, so that a query can sum them over a mixed fleet before it takes a share.

use crate::{
    events::{EventSet, Metric, portable::TOPDOWN},
    model::{Row, Sum},
};

/// The metrics that have such a series. A cgroup's totals have one for each after its events, and
/// the daemon's state stores them in this order.
const METRICS: [&str; 6] = [
    "retiring",
    "bad-speculation",
    "frontend-bound",
    "backend-bound",
    "smt-contention",
    "dram-read-bandwidth",
];

#[derive(Clone, Copy)]
pub struct Amount<'a> {
    /// Its place among a series' totals.
    pub index: usize,
    pub metric: &'a Metric,
}

/// Those that this machine counts.
pub fn amounts<'a>(events: &'a EventSet, is_supported: &[bool]) -> Vec<Amount<'a>> {
    let amount = |metric: &'a Metric| {
        let place = METRICS.iter().position(|name| *name == metric.name)?;
        let is_counted = metric.amount.as_ref()?.events().all(|event| is_supported[event]);
        is_counted.then_some(Amount { index: events.events().len() + place, metric })
    };
    events.metrics().iter().filter_map(amount).collect()
}

/// How many totals a series has.
pub fn width(events: &EventSet) -> usize {
    let has_amounts = events.metrics().iter().any(|metric| metric.amount.is_some());
    events.events().len() + if has_amounts { METRICS.len() } else { 0 }
}

impl Amount<'_> {
    pub fn is_slots(self) -> bool {
        self.metric.group() == Some(TOPDOWN)
    }

    fn events(self) -> impl Iterator<Item = usize> {
        self.metric.amount.iter().flat_map(|amount| amount.events())
    }
}

/// By event, the counts of one series that are not in its amounts yet.
///
/// A multiplexed event can be without a value for a report. The ledger then estimates that time in
/// a later one. The other events of its formulas wait for it, so that all cover the same time.
#[derive(Debug, Default)]
pub struct Waiting(Vec<u64>);

impl Waiting {
    pub fn add(&mut self, row: Row<'_>, amounts: &[Amount<'_>], totals: &mut [Sum]) {
        if amounts.is_empty() || row.is_host() {
            return;
        }
        let counts = row.counts();
        self.0.resize(counts.len(), 0);
        for (waiting, count) in self.0.iter_mut().zip(counts) {
            *waiting = waiting.saturating_add(count.value.unwrap_or(0));
        }
        for is_slots in [true, false] {
            let related = || amounts.iter().filter(|amount| amount.is_slots() == is_slots);
            let events = || related().flat_map(|amount| amount.events());
            let is_complete = events().all(|event| counts[event].value.is_some());
            for amount in related() {
                let formula = amount.metric.amount.as_ref().filter(|_| is_complete);
                let value =
                    formula.and_then(|own| own.evaluate(0, |event| Some(self.0[event] as f64)));
                totals[amount.index].add(match value {
                    // The cast makes 0 of a difference that is just below it.
                    Some(value) => Sum {
                        value: value.round() as u64,
                        has_counted_part: true,
                        ..Sum::default()
                    },
                    None => Sum { has_uncounted_part: true, ..Sum::default() },
                });
            }
            for event in events().filter(|_| is_complete) {
                self.0[event] = 0;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{path::Path, sync::Arc};

    use super::*;
    use crate::{
        events::Catalog,
        model::{Count, Report, RowKey, Status},
    };

    #[test]
    fn an_event_that_is_estimated_late_meets_the_others_counts_of_the_same_time() {
        let catalog = Catalog::from_directories(Path::new(""), Path::new(""));
        let mut events = EventSet::default();
        events
            .parse_metrics(&catalog.with_cpu_id("AuthenticAMD-25-11-1").unwrap(), "topdown")
            .unwrap();
        let events = Arc::new(events);
        let amounts = amounts(&events, &[true; 5]);
        let mut totals = vec![Sum::default(); width(&events)];
        let mut waiting = Waiting::default();
        // In each report, 600 slots: 100 retire, and 100 go to each kind of stall.
        for retired in [None, Some(200)] {
            let mut counts = vec![Count { value: Some(100), ..Count::ZERO }; 5];
            let status = if retired.is_some() { Status::Scaled } else { Status::NotCounted };
            counts[0] = Count { value: retired, status, ..Count::ZERO };
            let interval = Report::without_rows(events.clone()).interval;
            let rows = vec![(RowKey::default(), counts)];
            let report = Report::of_rows(interval, events.clone(), Arc::default(), rows);
            waiting.add(report.rows().next().unwrap(), &amounts, &mut totals);
        }
        assert_eq!(
            Vec::from_iter(totals[5..10].iter().map(|sum| sum.value)),
            [200, 400, 200, 200, 200]
        );
    }
}
