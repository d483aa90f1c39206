//! Why a run stops.

use super::{Signals, Workload, signals::Arrived};

/// What ended a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// A signal, a command, the parent's end, or the reader's.
    Told,
    TimeUp,
    /// The processes that were counted.
    TargetEnded,
    Workload(u8),
}

impl Ending {
    pub fn exit_code(self) -> u8 {
        if let Self::Workload(code) = self { code } else { 0 }
    }
}

impl Signals {
    /// Takes what is waiting, and says whether that or the workload's end stops the run. A workload
    /// that has ended by itself is let go.
    pub fn take_ending(&self, workload: &mut Option<Workload>) -> (Option<Ending>, Arrived) {
        let arrived = self.take();
        let code = workload.as_mut().and_then(Workload::exit_code);
        // Ctrl-C reaches us before the workload can have died of it, but perhaps only just.
        let is_told_late = code.is_some() && self.take().stop;
        if arrived.stop || is_told_late {
            return (Some(Ending::Told), arrived);
        }
        workload.take_if(|_| code.is_some()).into_iter().for_each(Workload::let_go);
        (code.map(Ending::Workload), arrived)
    }
}
