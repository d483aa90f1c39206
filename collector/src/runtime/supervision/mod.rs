//! How a command and whoever started it communicate: signals, descriptors and processes.

mod control;
mod descriptors;
mod ending;
mod parent;
mod ready;
mod signals;
mod workload;

pub use control::Control;
pub use descriptors::{Access, copy_descriptor};
pub use ending::Ending;
pub use parent::Parent;
pub use ready::Ready;
pub use signals::Signals;
pub use workload::{CommandSpec, NotStarted, Workload, take_signals};

/// What `--ready-fd`, `--exit-with-parent` and `--control` have opened.
pub struct Supervision {
    pub ready: Option<Ready>,
    pub parent: Option<Parent>,
    pub control: Option<Control>,
}

impl Supervision {
    pub fn signal_ready(&mut self) {
        let had_reader = self.ready.take().is_none_or(Ready::signal);
        if !had_reader && let Some(parent) = &mut self.parent {
            parent.assume_gone_unless_named();
        }
    }

    pub fn is_orphaned(&self) -> bool {
        self.parent.as_ref().is_some_and(Parent::is_gone)
    }

    /// Starts the workload, if there is one and the supervisor has not gone.
    pub fn start_workload(
        &self,
        command: Option<&CommandSpec>,
        signals: &Signals,
    ) -> Result<Option<Workload>, NotStarted> {
        match command {
            Some(command) if !self.is_orphaned() => command.start(signals.inherited).map(Some),
            _ => Ok(None),
        }
    }
}
