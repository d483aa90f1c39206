//! Events that were counted elsewhere, of which only the names and units are known.

use std::path::Path;

use super::{Catalog, Event, EventSet, Modifiers, syntax};
use crate::{
    error::{Failure, Result},
    text::{escape_cell, nearest, suggest, unescape},
};

/// It knows the names that mean the same on every machine.
fn no_machine() -> Catalog {
    Catalog::from_directories(Path::new(""), Path::new(""))
}

impl Event {
    /// `name` and `unit` are as a row spells them.
    pub(crate) fn from_stored(name: &str, unit: &str, scale: Option<f64>) -> Self {
        let written = String::from_utf8_lossy(&unescape(name.as_bytes())).into_owned();
        let plain = written.strip_prefix("cpu/").map(|rest| rest.replacen('/', ":", 1));
        let set =
            EventSet::of(&no_machine(), plain.as_deref().unwrap_or(&written).trim_end_matches(':'));
        let (generic, modifiers) = match set.as_ref().map(EventSet::events) {
            Ok([known]) => (known.generic, known.modifiers),
            _ => (None, Modifiers::default()),
        };
        let (name, unit, encodings) = (name.into(), unit.into(), Vec::new());
        Self { name, unit, scale, encodings, modifiers, generic, group: None }
    }
}

impl EventSet {
    /// Adds a known figure, if its events are there. Returns whether they are.
    pub(crate) fn stored_metric(&mut self, name: &str) -> bool {
        let mut with = self.clone();
        let is_there = with.parse_metrics(&no_machine(), name).is_ok()
            && with.events().len() == self.events().len();
        if is_there {
            *self = with;
        }
        is_there
    }

    /// The events that the lists of `-e` name, then those that the lists of `-M` need.
    pub(crate) fn narrowed(&self, events: &[String], metrics: &[String]) -> Result<Self> {
        let mut chosen = Vec::new();
        for list in events {
            for item in syntax::parse(list).map_err(|mistake| mistake.within(list))? {
                let names = item.specs.iter().map(|spec| escape_cell(spec.whole.text.as_bytes()));
                names
                    .map(|name| self.named(&name))
                    .try_for_each(|event| event.map(|event| chosen.push(event)))?;
            }
        }
        let with_metrics = |mut set: Self| {
            for list in metrics {
                set.parse_metrics(&no_machine(), list)?;
            }
            Ok::<_, Failure>(set)
        };
        let all = with_metrics(Self::from_stored(self.events().to_vec()))?;
        for index in all.metrics().iter().flat_map(|metric| metric.expression.events()) {
            chosen.push(self.named(&all.events()[index].name)?);
        }
        let mut once = Vec::new();
        for event in chosen {
            once.extend((!once.contains(event)).then(|| event.clone()));
        }
        with_metrics(Self::from_stored(once))?.require_events()
    }

    /// Under this spelling or another.
    fn named(&self, name: &str) -> Result<&Event> {
        let wanted = Event::from_stored(name, "", None);
        let is_same = |event: &&Event| {
            wanted.generic.is_some()
                && (event.generic, event.modifiers.levels())
                    == (wanted.generic, wanted.modifiers.levels())
        };
        let events = self.events().iter();
        events.clone().find(|event| event.name == name).or(events.clone().find(is_same)).ok_or_else(
            || {
                let names: Vec<_> = events.map(|event| event.name.as_str()).collect();
                let hint =
                    suggest(nearest(name, &names), &format!("they have {}", names.join(", ")));
                Failure::event(format!("the stored rows have no event {name}; {hint}"))
            },
        )
    }
}
