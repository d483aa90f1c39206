//! The periods in which a cgroup lost much time.

use std::time::Duration;

use super::speed::Speeds;
use crate::{
    model::{Cause, Losses, Waits},
    report::Span,
};

/// Trouble that pauses for no longer than both of these is one episode.
const PAUSE_INTERVALS: i64 = 2;
const PAUSE_NS: i64 = 3_000_000_000;
/// An episode neither begins nor ends with intervals that lose this many times less than it does.
const WEAK_FACTOR: f64 = 4.0;
/// An episode that has lost less is not worth a verdict of its own.
const LEAST_LOST_NS: u64 = 500_000_000;

/// The sums of one cgroup over one or more intervals.
#[derive(Clone, Debug)]
pub struct Stretch {
    pub span: Span,
    pub losses: Losses,
    pub waits: Waits,
    /// Of the intervals in which the IPC had fallen.
    pub slow: Speeds,
    /// Some task had to reclaim at its own cgroup's memory limit.
    pub has_hit_its_limit: bool,
}

impl Stretch {
    pub fn add(&mut self, other: &Self) {
        self.span = Span {
            start: self.span.start.min(other.span.start),
            end: self.span.end.max(other.span.end),
            length: self.span.length.saturating_add(other.span.length),
        };
        self.losses.add(&other.losses);
        self.waits.add(&other.waits);
        self.slow.add(&other.slow);
        self.has_hit_its_limit |= other.has_hit_its_limit;
    }

    /// Drops a fall of the IPC that may be chance. Without `has_history`, it could not be seen.
    pub fn confirm_slowdown(&mut self, has_history: bool) {
        let lost = self.losses.measured(Cause::SlowerCpu);
        let confirmed = if self.slow.are_confirmed() { lost } else { 0 };
        self.losses.set(Cause::SlowerCpu, has_history.then_some(confirmed));
    }

    fn is_weak_beside(&self, other: &Self) -> bool {
        let rate = |own: &Self| own.losses.lost_ns() as f64 / own.span.length.max(1) as f64;
        WEAK_FACTOR * rate(self) < rate(other)
    }

    pub fn wall_time(&self) -> Duration {
        Duration::from_nanos(self.span.end.abs_diff(self.span.start))
    }
}

/// Adds `more` to a sum that may not have begun.
pub fn add_to(sum: &mut Option<Stretch>, more: &Stretch) {
    match sum {
        Some(sum) => sum.add(more),
        None => *sum = Some(more.clone()),
    }
}

/// Keeps the worst episode, in memory that does not grow with the time.
#[derive(Default)]
pub struct Episodes {
    current: Option<Stretch>,
    /// The calm intervals since its last bad one.
    pause: Option<Stretch>,
    worst: Option<Stretch>,
    count: usize,
}

impl Episodes {
    pub fn add(&mut self, interval: &Stretch, is_bad: bool) {
        let longest_pause = PAUSE_NS.max(interval.span.length.saturating_mul(PAUSE_INTERVALS));
        let is_over =
            |own: &Stretch| interval.span.start.abs_diff(own.span.end) > longest_pause as u64;
        let is_a_weak_start = |own: &Stretch| {
            is_bad
                && own.is_weak_beside(interval)
                && own.losses.lost_ns() < interval.losses.lost_ns()
        };
        if self.current.as_ref().is_some_and(|own| is_over(own) || is_a_weak_start(own)) {
            self.close();
        }
        if is_bad && !self.current.as_ref().is_some_and(|own| interval.is_weak_beside(own)) {
            for stretch in self.pause.take().iter().chain([interval]) {
                add_to(&mut self.current, stretch);
            }
        } else if self.current.is_some() {
            add_to(&mut self.pause, interval);
        }
    }

    fn close(&mut self) {
        self.pause = None;
        let Some(mut episode) = self.current.take() else { return };
        episode.confirm_slowdown(true);
        let lost_ns = episode.losses.lost_ns();
        if lost_ns >= LEAST_LOST_NS && episode.losses.is_much(episode.wall_time()) {
            self.count += 1;
            if self.worst.as_ref().is_none_or(|worst| lost_ns > worst.losses.lost_ns()) {
                self.worst = Some(episode);
            }
        }
    }

    /// The one that lost most, and how many there were.
    pub fn finish(mut self) -> Option<(Stretch, usize)> {
        self.close();
        Some((self.worst?, self.count))
    }
}
