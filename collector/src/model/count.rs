//! The value of one event, and how far it can be trusted.

/// How far a [`Count`] can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// The counter ran whenever the cgroup did.
    Counted,
    /// The value is an estimate, because the counter was multiplexed with others, or time slices
    /// were sampled.
    Scaled,
    /// The cgroup ran, and the counter never did, or too briefly to estimate by.
    NotCounted,
    /// This machine cannot count the event.
    NotSupported,
}

impl Status {
    /// As the `status` field spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Counted => "counted",
            Self::Scaled => "scaled",
            Self::NotCounted => "not-counted",
            Self::NotSupported => "not-supported",
        }
    }
}

/// One event, for one cgroup and all its descendants, in one interval.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Count {
    /// The best estimate: `count`, scaled for the time that the counter was off the hardware.
    pub value: Option<u64>,
    /// The part of `value` that is in no other row of the report.
    pub self_value: Option<u64>,
    /// What the counter really counted. If time slices were sampled, it is an estimate of that.
    pub count: u64,
    /// How long the cgroup ran.
    pub enabled_ns: u64,
    /// For how much of that the counter was counting.
    pub running_ns: u64,
    /// How far `value` can be trusted.
    pub status: Status,
    /// Under [`crate::Builder::max_overhead`], the half-width of the 95% confidence interval of
    /// `value`. It is 0 for an exact value, and without that option.
    pub error: u64,
}

impl Count {
    pub(crate) const ZERO: Self = Self {
        value: Some(0),
        self_value: Some(0),
        count: 0,
        enabled_ns: 0,
        running_ns: 0,
        status: Status::Counted,
        error: 0,
    };
    pub(crate) const NOT_SUPPORTED: Self =
        Self { value: None, self_value: None, status: Status::NotSupported, ..Self::ZERO };

    /// Whether the cgroup did not run, as far as this event can tell.
    pub(crate) fn is_blank(self) -> bool {
        self == Self::ZERO || self.status == Status::NotSupported
    }
}
