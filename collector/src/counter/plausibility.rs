//! Noticing a hardware event that opens and runs, but counts nothing. A hypervisor that filters an
//! event gives no error.

use crate::{
    events::{Event, Frequency},
    kernel::perf::Delta,
    warning::Warning,
};

/// How much busy time each verdict is based on.
const WINDOW_NS: u64 = 500_000_000;

/// A CPU that runs at all has a thousand times as many cycles, instructions and branches.
const FLOOR_OF_CONSTANT: u64 = 1000;
/// The timer's interrupts alone cause more misses than this.
const FLOOR_OF_USUAL: u64 = 2;

#[derive(Debug)]
struct Watched {
    event: usize,
    name: String,
    is_constant: bool,
    window: Delta,
    /// `None` until a window has been full.
    is_plausible: Option<bool>,
    has_warned: bool,
}

#[derive(Debug, Default)]
pub struct Plausibility(Vec<Watched>);

impl Plausibility {
    /// `is_counted` says whether the event with that index has counters.
    pub fn new(events: &[Event], is_counted: impl Fn(usize) -> bool) -> Self {
        let mut watched = Vec::new();
        for (index, event) in events.iter().enumerate().filter(|(index, _)| is_counted(*index)) {
            let [no_user, no_kernel, _, no_host, _] = event.modifiers.levels();
            if event.frequency == Frequency::Any || no_host || (no_user && no_kernel) {
                continue;
            }
            watched.push(Watched {
                event: index,
                name: event.name.clone(),
                // The busy time may all be in the other mode.
                is_constant: event.frequency == Frequency::Constant && !no_user && !no_kernel,
                window: Delta::default(),
                is_plausible: None,
                has_warned: false,
            });
        }
        Self(watched)
    }

    /// `busy` gives what the event with that index has counted outside the idle task.
    pub fn observe(&mut self, busy: impl Fn(usize) -> Delta) -> Vec<Warning> {
        let mut warnings = Vec::new();
        // An event that has been seen to count may well stop for a while, unless it is constant.
        let is_open = |own: &&mut Watched| own.is_constant || own.is_plausible != Some(true);
        for watched in self.0.iter_mut().filter(is_open) {
            watched.window.add(busy(watched.event));
            if watched.window.running < WINDOW_NS {
                continue;
            }
            let Delta { count, running, .. } = std::mem::take(&mut watched.window);
            let floor = match watched.is_constant {
                true => FLOOR_OF_CONSTANT * (running / WINDOW_NS),
                false => FLOOR_OF_USUAL,
            };
            watched.is_plausible = Some(count >= floor);
            if count < floor && !std::mem::replace(&mut watched.has_warned, true) {
                let event = watched.name.clone();
                warnings.push(Warning::Implausible { event, count, busy_ms: running / 1_000_000 });
            }
        }
        warnings
    }

    pub fn awaits_a_verdict(&self) -> bool {
        self.0.iter().any(|watched| watched.is_plausible.is_none())
    }

    /// Each event that is watched, and whether it is implausible now.
    #[cfg(any(test, feature = "serve"))]
    pub fn verdicts(&self) -> impl Iterator<Item = (&str, bool)> {
        self.0.iter().map(|watched| (watched.name.as_str(), watched.is_plausible == Some(false)))
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::events::{Catalog, EventSet};

    fn watching(list: &str) -> Plausibility {
        let catalog = Catalog::from_directories(Path::new(""), Path::new(""));
        let catalog = catalog.with_cpu_id("AuthenticAMD-25-11-1").unwrap();
        Plausibility::new(EventSet::of(&catalog, list).unwrap().events(), |_| true)
    }

    fn suspects(plausibility: &mut Plausibility, count: u64, ms: u64) -> Vec<String> {
        let running = ms * 1_000_000;
        plausibility.observe(|_| Delta { count, enabled: running, running });
        plausibility.verdicts().filter(|own| own.1).map(|own| own.0.into()).collect()
    }

    #[test]
    fn an_event_is_judged_only_after_enough_busy_time_and_only_if_it_must_occur() {
        let mut plausibility = watching(
            "page-faults,cache-misses,cycles:G,de_no_dispatch_per_slot.smt_contention,ex_ret_brn",
        );
        assert_eq!(suspects(&mut plausibility, 0, 400), [""; 0]);
        assert!(plausibility.awaits_a_verdict());
        assert_eq!(suspects(&mut plausibility, 0, 400), ["cache-misses", "ex_ret_brn"]);
        assert!(!plausibility.awaits_a_verdict());
    }

    #[test]
    fn a_few_hundred_instructions_are_as_bad_as_none_but_a_few_hundred_misses_are_not() {
        let mut plausibility = watching("instructions,ex_ret_instr,cache-misses");
        assert_eq!(suspects(&mut plausibility, 395, 1000), ["instructions", "ex_ret_instr"]);
        assert_eq!(suspects(&mut plausibility, 1_000_000, 1000), [""; 0]);
        assert_eq!(suspects(&mut plausibility, 0, 1000), ["instructions", "ex_ret_instr"]);
    }
}
