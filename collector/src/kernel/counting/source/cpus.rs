//! Running the flush program on the CPUs, which go offline and come back at any moment.

use collector_common::{COUNTERS_ENDED, FlushCommand, TRY_AGAIN};

use super::BpfSource;
use crate::{
    error::{Failure, Result},
    events::pmu::{DEVICES, Pmu},
    host::{
        cpus::{Cpu, CpuSet},
        privilege::explain,
    },
    kernel::{
        bpf::Map,
        counting::{Plan, counters::Counters},
    },
    warning::Warning,
};

/// The kernel's own "not supported", which libc has no name for.
const ENOTSUPP: i32 = 524;

impl BpfSource {
    pub(super) fn begin_on(&mut self, cpu: Cpu) -> Result<bool> {
        self.counters[&cpu].switch(true, || self.command(cpu, FlushCommand::Begin))
    }

    /// Runs `step` for each CPU, always in the same order, so that every CPU's interval has the
    /// same length. A CPU for which it returns false has lost its counters, and is dropped.
    pub(super) fn each_cpu(
        &mut self,
        mut step: impl FnMut(&mut Self, Cpu) -> Result<bool>,
    ) -> Result<()> {
        let mut next = self.counters.keys().next().copied();
        while let Some(cpu) = next {
            if !step(self, cpu)? {
                self.drop_cpu(cpu)?;
            }
            next = self.counters.range(Cpu(cpu.0 + 1)..).next().map(|(&cpu, _)| cpu);
        }
        Ok(())
    }

    /// Returns whether the CPU is online and its counters are alive.
    pub(super) fn command(&self, cpu: Cpu, command: FlushCommand) -> Result<bool> {
        let run = || self.programs.flush.run_on(cpu, &[command as u64, self.epoch.into()]);
        let mut answer = run();
        while matches!(answer, Ok(Some(TRY_AGAIN))) {
            answer = run();
        }
        let answer = answer.map_err(|cause| match cause.raw_os_error() {
            Some(libc::EINVAL | ENOTSUPP) => {
                Failure::unsupported("this kernel cannot run a BPF program on a chosen CPU")
                    .with_hint("use Linux 5.10 or later")
            }
            _ => explain(format_args!("flush CPU {cpu}"), cause),
        })?;
        Ok(answer.is_some_and(|answer| answer != COUNTERS_ENDED))
    }

    /// Stops counting a CPU that has been offline. Its rows stay until their epochs are drained.
    fn drop_cpu(&mut self, cpu: Cpu) -> Result<()> {
        self.tables.stop_counting(cpu);
        // If it has come back meanwhile, this waits for a hook that has not seen the store.
        let ended = self.command(cpu, FlushCommand::End);
        self.counters.remove(&cpu);
        self.has_lost_a_cpu = true;
        self.dropped_cpus.push((cpu, self.epoch));
        ended.map(drop)
    }

    pub(super) fn open_new_cpus(&mut self) -> Result<()> {
        if !self.is_counting {
            return Ok(());
        }
        if self.counters.len() == self.scope.cpus.len() {
            self.is_reopening = false;
            return Ok(());
        }
        let counted = self.counters.keys().copied().collect();
        let new = self.scope.cpus.and(&CpuSet::online()?).without(&counted);
        let is_worth_a_warning = !std::mem::take(&mut self.is_reopening);
        if !new.is_empty() {
            self.plan.widen(&Pmu::all(DEVICES.as_ref()));
        }
        for cpu in new.iter() {
            match open_cpu(cpu, &self.plan, &self.counters_map) {
                Ok(None) => {}
                Ok(Some(counters)) => {
                    self.tables.forget_readings(cpu);
                    self.counters.insert(cpu, counters);
                    let begun = self.begin_on(cpu);
                    if !matches!(begun, Ok(true)) {
                        // So that the next drain tries it again.
                        self.drop_cpu(cpu)?;
                    }
                    if begun? && is_worth_a_warning {
                        self.warnings.push(Warning::CpuCameOnline(cpu));
                    }
                }
                Err(error) => {
                    self.warnings.push(Warning::CpuNotCounted { cpu, reason: error.to_string() })
                }
            }
        }
        Ok(())
    }
}

/// `None` if the CPU is offline after all.
pub(super) fn open_cpu(cpu: Cpu, plan: &Plan, map: &Map) -> Result<Option<Counters>> {
    match Counters::open(cpu, &plan.groups, plan.shape, map) {
        Ok(counters) => Ok(Some(counters)),
        Err(cause) if cause.raw_os_error() == Some(libc::ENODEV) => Ok(None),
        Err(cause) => Err(explain(format_args!("open the counters of CPU {cpu}"), cause)),
    }
}
