//! The layouts of the overhead cap. `collector-ebpf/src/budget.rs` has the method.

plain! {
    /// One CPU's overhead budget. In its map it is followed by two arrays with one element for each
    /// word of a row: [`Budget::GAP_ESTIMATES`] and [`Budget::UNMEASURED`].
    ///
    /// A *price* is a cost divided by the limit: the wall time that it takes to earn it.
    pub struct Budget {
        /// The price of a nanosecond, in units of `1 / Budget::WHOLE`. User space sets it.
        pub price_of_ns: u64,
        /// The price of the reads that have not been earned yet.
        pub debt: u64,
        /// The part of the budget that is left for reads, in units of `1 / Budget::WHOLE`.
        pub read_share: u64,
        /// The price of reading all counters once.
        pub read_price: u64,
        /// A time slice of this many nanoseconds earns its own reads.
        pub long_slice_ns: u64,
        /// The current slice was picked with a probability of one in this many.
        pub weight: u64,
        /// 1 if the counters were read at the start of the current slice.
        pub is_measured: u64,
        /// The state of the random number generator.
        pub random: u64,
        /// When `read_share` was last set, on the monotonic clock.
        pub window_start: u64,
        /// The hook's runs since then.
        pub window_runs: u64,
        /// The hook's runs until it times itself again.
        pub untimed_runs: u64,
        /// The moving average of a run without reads, in sixteenths of a nanosecond.
        pub run_cost: u64,
        /// The same for reading all counters once.
        pub read_cost: u64,
        /// What has happened so far.
        pub totals: OverheadTotals,
    }
}

impl Budget {
    /// The denominator of its fractions.
    pub const WHOLE: u64 = 256;
    /// For each word, the estimate of what the slices since the last read have counted.
    pub const GAP_ESTIMATES: u64 = 0;
    /// For each word, all that has been counted in slices that were not measured.
    pub const UNMEASURED: u64 = 1;
    /// How many such arrays there are.
    pub const ARRAYS: u64 = 2;
}

plain! {
    /// Nanoseconds, which only rise.
    pub struct OverheadTotals {
        /// For how long the CPU has been counted.
        pub counted_ns: u64,
        /// The part of that in slices which were left to chance, whether picked or not.
        pub sampled_ns: u64,
        /// The part of it in which the fixed cost alone exceeded the limit.
        pub over_limit_ns: u64,
        /// Spent in the hook, without its reads.
        pub fixed_ns: u64,
        /// Spent reading counters.
        pub reading_ns: u64,
    }
}

plain! {
    /// How often and for how long a cgroup has lately run on a CPU. Cgroups whose ids collide share
    /// one.
    pub struct Pace {
        /// When its last slice began, on the monotonic clock.
        pub last_start: u64,
        /// The moving average of the time from one slice's start to the next one's.
        pub period_ns: u32,
        /// The moving average of a slice's length.
        pub length_ns: u32,
    }
}

impl Pace {
    /// How many there are for each CPU: a power of two.
    pub const PER_CPU: u64 = 1024;
}
