//! The value of one event, and how far it can be trusted.

/// How far a [`Count`] can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// The counter ran whenever the cgroup did.
    Counted,
    /// The counter was multiplexed with others, and the value is an estimate.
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
    /// What the counter really counted.
    pub count: u64,
    /// How long the cgroup ran.
    pub enabled_ns: u64,
    /// For how much of that the counter was counting.
    pub running_ns: u64,
    /// How far `value` can be trusted.
    pub status: Status,
}

impl Count {
    pub(crate) const ZERO: Self = Self {
        value: Some(0),
        self_value: Some(0),
        count: 0,
        enabled_ns: 0,
        running_ns: 0,
        status: Status::Counted,
    };
    pub(crate) const NOT_SUPPORTED: Self =
        Self { value: None, self_value: None, status: Status::NotSupported, ..Self::ZERO };

    /// Whether the cgroup did not run, as far as this event can tell.
    pub(crate) fn is_blank(self) -> bool {
        self == Self::ZERO || self.status == Status::NotSupported
    }
}
