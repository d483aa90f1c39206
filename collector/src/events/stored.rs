//! Events that were counted elsewhere, of which only the names and units are known.

use std::path::Path;

use super::{Catalog, Event, EventSet, Modifiers, syntax};
use crate::{
    error::{Failure, Result},
    text::{escape_cell, nearest, suggest, unescape},
};

/// A catalog of only the names that mean the same on every machine.
fn portable_catalog() -> Catalog {
    Catalog::from_directories(Path::new(""), Path::new(""))
}

impl Event {
    /// `name` and `unit` are as a row spells them.
    pub(crate) fn from_stored(name: &str, unit: &str, scale: Option<f64>) -> Self {
        let written = String::from_utf8_lossy(&unescape(name.as_bytes())).into_owned();
        let plain = written.strip_prefix("cpu/").map(|rest| rest.replacen('/', ":", 1));
        let set = EventSet::of(
            &portable_catalog(),
            plain.as_deref().unwrap_or(&written).trim_end_matches(':'),
        );
        let (generic, modifiers) = match set.as_ref().map(EventSet::events) {
            Ok([known]) => (known.generic, known.modifiers),
            _ => (None, Modifiers::default()),
        };
        Self {
            name: name.into(),
            unit: unit.into(),
            scale,
            encodings: Vec::new(),
            modifiers,
            generic,
            group: None,
        }
    }
}

impl EventSet {
    /// Adds a built-in metric, if its events are there. Returns whether they are.
    pub(crate) fn stored_metric(&mut self, name: &str) -> bool {
        let mut extended = self.clone();
        let is_there = extended.parse_metrics(&portable_catalog(), name).is_ok()
            && extended.events().len() == self.events().len();
        if is_there {
            *self = extended;
        }
        is_there
    }

    /// The events that the lists of `-e` name, then those that the lists of `-M` need.
    pub(crate) fn narrowed(&self, events: &[String], metrics: &[String]) -> Result<Self> {
        let mut chosen = Vec::new();
        for list in events {
            for item in syntax::parse(list).map_err(|error| error.within(list))? {
                for spec in &item.specs {
                    chosen.push(self.named(&escape_cell(spec.whole.text.as_bytes()))?);
                }
            }
        }
        let with_metrics = |mut set: Self| {
            for list in metrics {
                set.parse_metrics(&portable_catalog(), list)?;
            }
            Ok::<_, Failure>(set)
        };
        let all = with_metrics(Self::from_stored(self.events().to_vec()))?;
        for index in all.metrics().iter().flat_map(|metric| metric.expression.events()) {
            chosen.push(self.named(&all.events()[index].name)?);
        }
        let mut distinct = Vec::new();
        for event in chosen {
            if !distinct.contains(event) {
                distinct.push(event.clone());
            }
        }
        with_metrics(Self::from_stored(distinct))?.require_events()
    }

    /// Finds an event by its name, or by another spelling of it.
    fn named(&self, name: &str) -> Result<&Event> {
        let wanted = Event::from_stored(name, "", None);
        let is_same = |event: &&Event| {
            wanted.generic.is_some()
                && (event.generic, event.modifiers.levels())
                    == (wanted.generic, wanted.modifiers.levels())
        };
        let events = self.events();
        let exact = events.iter().find(|event| event.name == name);
        if let Some(event) = exact.or_else(|| events.iter().find(is_same)) {
            return Ok(event);
        }
        let names: Vec<_> = events.iter().map(|event| event.name.as_str()).collect();
        let hint = suggest(nearest(name, &names), &format!("they have {}", names.join(", ")));
        Err(Failure::event(format!("the stored rows have no event {name}")).with_hint(hint))
    }
}
