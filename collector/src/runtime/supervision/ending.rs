//! Why a run stops.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// By a signal, by `--control`, or because the parent or the reader has gone.
    Requested,
    TimeUp,
    /// The processes that were measured have all ended.
    TargetEnded,
    /// The workload has exited, with this code.
    Workload(u8),
}

impl Ending {
    /// Whether the run has done all that it was to do.
    pub fn is_success(self) -> bool {
        matches!(self, Self::TimeUp | Self::Workload(0))
    }

    pub fn exit_code(self) -> u8 {
        if let Self::Workload(code) = self { code } else { 0 }
    }
}
