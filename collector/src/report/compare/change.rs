//! One figure of one group, on both sides.

use super::{
    figure::Figure,
    statistics::{Estimate, Interval},
};
use crate::{cgroups::IDLE, report::totals::Total};

pub struct Change<'a> {
    pub figures: [Figure<'a>; 2],
    /// `None` on a side that lacks the group. The elapsed time has no group.
    pub totals: [Option<&'a Total>; 2],
    pub estimates: [Estimate; 2],
    /// `None` if the noise cannot be judged.
    pub interval: Option<Interval>,
    /// The share of all groups' total that it moves.
    pub moved: f64,
    /// The group's share of that total.
    pub size: f64,
}

impl Change<'_> {
    pub fn total(&self) -> Option<&Total> {
        self.totals[1].or(self.totals[0])
    }

    /// The only side that has its group, unless both have.
    pub fn only_side(&self) -> Option<&'static str> {
        match self.totals {
            [Some(_), None] => Some("A"),
            [None, Some(_)] => Some("B"),
            _ => None,
        }
    }

    /// `None` for a change from 0.
    pub fn percent(&self) -> Option<f64> {
        let [a, b] = self.estimates.map(|estimate| estimate.value);
        Some(100.0 * (b - a) / a.abs()).filter(|percent| percent.is_finite())
    }

    pub fn is_clear(&self) -> bool {
        self.interval.is_some_and(Interval::is_clear)
    }

    pub fn has_risen(&self) -> bool {
        self.estimates[1].value > self.estimates[0].value
    }

    /// More idle time is neither a cost nor a gain.
    pub fn is_idle(&self) -> bool {
        self.total().is_some_and(|total| *total.group.cgroup == *IDLE)
    }

    /// `None` unless the change is clear, and it is known which direction is the better one.
    pub fn is_worse(&self) -> Option<bool> {
        let is_better_if_higher = self.figures[0].is_better_if_higher()?;
        (self.is_clear() && !self.is_idle()).then(|| self.has_risen() != is_better_if_higher)
    }
}
