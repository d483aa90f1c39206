//! Counters of package-wide events, such as a memory controller's or the package's energy. Each
//! instance of a PMU is opened on the CPUs of its `cpumask`, which has one for each package or die.

use std::io;

use super::{
    Attr, Counter, Delta,
    unsupported::{is_unsupported, why_unsupported, with_fallbacks},
};
use crate::{
    error::Result,
    events::Event,
    host::{cpus::Cpu, privilege::explain},
    warning::Warning,
};

#[derive(Debug)]
pub struct PackageCounter {
    pub event: usize,
    pub cpu: Cpu,
    counter: Counter,
    last: Delta,
}

impl PackageCounter {
    /// The counters start disabled. An event that cannot be counted everywhere gets none, and a
    /// warning: the sum over some memory controllers would be a wrong number.
    pub fn open_all(events: &[Event], warnings: &mut Vec<Warning>) -> Result<Vec<Self>> {
        let mut all = Vec::new();
        for (index, event) in events.iter().enumerate().filter(|(_, own)| own.is_package_wide()) {
            match Self::open(index, event)? {
                Ok(counters) => all.extend(counters),
                Err(reason) => {
                    warnings.push(Warning::NotSupported { event: event.name.clone(), reason });
                }
            }
        }
        Ok(all)
    }

    fn open(index: usize, event: &Event) -> Result<Result<Vec<Self>, String>> {
        if let Some(limitation) = &event.limitation {
            return Ok(Err(limitation.reason().into()));
        }
        let mut counters = Vec::new();
        for encoding in &event.encodings {
            let Some(cpus) = encoding.cpus.as_ref().filter(|cpus| !cpus.is_empty()) else {
                return Ok(Err(format!("no online CPU can read the PMU {}", encoding.pmu)));
            };
            for cpu in cpus.iter() {
                let open = |attr: &Attr| Counter::on_cpu(attr, cpu, None);
                match with_fallbacks(Attr::of(encoding, event.modifiers), Some(cpu), open) {
                    Ok((counter, _)) => {
                        counters.push(Self { event: index, cpu, counter, last: Delta::default() });
                    }
                    Err(error) if is_unsupported(&error) => {
                        return Ok(Err(why_unsupported(event, encoding, &error).to_string()));
                    }
                    Err(error) => {
                        return Err(explain(
                            format_args!("open a counter for {}", event.name),
                            error,
                        ));
                    }
                }
            }
        }
        Ok(Ok(counters))
    }

    pub fn set_enabled(&self, enabled: bool) -> io::Result<()> {
        self.counter.set_enabled(enabled)
    }

    /// What it has counted since the last call. `None` if it cannot be read.
    pub fn advance(&mut self) -> Option<Delta> {
        self.counter.read_since(&mut self.last).ok()?
    }
}
