//! One run of `collector profile`, from the start of sampling to the written profile.

use std::{
    ops::ControlFlow,
    os::fd::BorrowedFd,
    time::{Duration, Instant},
};

use anyhow::Result;
use tracing::info;

use super::{
    profiler::{Profiler, Request},
    symbols::Progress,
};
use crate::{
    host::processes::Targets,
    runtime::{
        destination::Destination,
        draining::{Buffers, drain_until_stopped},
        logging::warn_all,
        stop::StopConditions,
        supervision::{CommandSpec, Signals, Supervision},
    },
};

/// The longest time between two drains.
const DRAIN_INTERVAL: Duration = Duration::from_millis(100);

pub struct Options {
    pub command_spec: Option<CommandSpec>,
    /// Only the command and its descendants are sampled.
    pub follows_workload: bool,
    pub targets: Targets,
    pub duration: Option<Duration>,
    pub disabled: bool,
}

/// Returns the exit code.
pub fn run(
    request: &Request<'_>,
    options: Options,
    mut destination: Destination,
    mut supervision: Supervision,
) -> Result<u8> {
    let Options { command_spec, follows_workload, targets, duration, disabled } = options;
    let signals = Signals::take_over()?;
    let mut profiler = Profiler::open(request)?;

    warn_all(profiler.take_warnings());
    if command_spec.is_none() && duration.is_none() {
        let names: Vec<_> = profiler.events().into_iter().map(|event| event.name).collect();
        info!("sampling {}; press Ctrl-C to stop and see the profile", names.join(", "));
    }

    profiler.set_enabled(!disabled)?;
    let deadline = duration.map(|duration| Instant::now() + duration);
    let workload = match command_spec.filter(|_| !supervision.is_orphaned()) {
        Some(command_spec) if follows_workload => {
            let follow = profiler.follower();
            let attach = |pid| {
                follow(pid);
                Ok(())
            };
            Some(command_spec.start_after(signals.inherited, attach)?.0)
        }
        command_spec => {
            command_spec.map(|command_spec| command_spec.start(signals.inherited)).transpose()?
        }
    };
    supervision.signal_ready();
    destination.set_parent(supervision.parent.as_ref());
    let mut stop = StopConditions::new(&signals, &supervision)
        .with_workload(workload)
        .with_deadline(deadline)
        .with_targets(Some(targets));
    let code = drain_until_stopped(&mut profiler, &mut stop)?.exit_code();

    let mut has_told = false;
    let progress = |Progress { files, downloads }| {
        // A signal from before the message is an echo of the one that stopped the profile.
        if signals.take().stop && has_told {
            return ControlFlow::Break(());
        }
        has_told = true;
        info!(
            "waiting for the symbols of {files} files and {downloads} downloads; press Ctrl-C to go on without them"
        );
        ControlFlow::Continue(())
    };
    let (profile, warnings, _kernel_objects) = profiler.stop(progress)?;
    let written = destination.answer(|out| Ok(request.view.write(&profile, out)?));
    warn_all(warnings);
    written.map(|()| code)
}

impl Buffers for Profiler {
    fn drain(&mut self) -> Result<Duration> {
        Self::drain(self)?;
        Ok(DRAIN_INTERVAL)
    }

    fn wakeups(&self) -> Vec<BorrowedFd<'_>> {
        self.wakeup_fds().collect()
    }

    fn set_enabled(&mut self, enabled: bool) -> Result<()> {
        Ok(Self::set_enabled(self, enabled)?)
    }
}
