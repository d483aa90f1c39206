//! The events and metrics of one run.

use super::{
    Catalog, Event, Mistake, Modifiers,
    expression::Expression,
    metrics::{KNOWN, Known, Metric, position},
    syntax::{self, Span},
};
use crate::{
    error::{Error, Failure, Result},
    text::{escape_cell, nearest, suggest},
};

/// The most events in one run. Each is read at every switch between cgroups.
pub const MAX_EVENTS: usize = 128;
const MAX_METRICS: usize = 128;

/// The events of a run, in the order of their rows, and the figures derived from them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EventSet {
    events: Vec<Event>,
    metrics: Vec<Metric>,
    groups: usize,
}

impl EventSet {
    pub(crate) fn of(catalog: &Catalog, list: &str) -> Result<Self> {
        let mut set = Self::default();
        set.parse_events(catalog, list).map(|_| set)
    }

    /// Each of `events` has a name of its own.
    pub(crate) fn from_stored(events: Vec<Event>) -> Self {
        Self { events, ..Self::default() }
    }

    /// The events, each once.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// The metrics that were asked for.
    pub fn metrics(&self) -> &[Metric] {
        &self.metrics
    }

    /// The metrics that were asked for, then every known one whose events are counted anyway.
    pub(crate) fn figures(&self) -> Vec<Metric> {
        let mut figures = self.metrics.clone();
        for known in KNOWN.iter().filter_map(|known| known.among(&self.events)) {
            if !figures.iter().any(|figure| figure.heading == known.heading) {
                figures.push(known);
            }
        }
        figures
    }

    /// Adds the events of a list in perf's syntax, such as `{cycles,instructions}:u,page-faults`.
    /// Returns the index of each, in the list's order; an event named twice is counted once.
    pub fn add_events(&mut self, catalog: &Catalog, list: &str) -> Result<Vec<usize>, Error> {
        Ok(self.parse_events(catalog, list)?)
    }

    pub(crate) fn parse_events(&mut self, catalog: &Catalog, list: &str) -> Result<Vec<usize>> {
        self.add_list(catalog, list).map_err(|mistake| mistake.within(list))
    }

    pub(super) fn add_list(
        &mut self,
        catalog: &Catalog,
        list: &str,
    ) -> Result<Vec<usize>, Mistake> {
        let mut indices = Vec::new();
        for item in syntax::parse(list)? {
            self.groups += 1;
            let group = item.braced.then_some(self.groups);
            for spec in &item.specs {
                let events = catalog.resolve(spec, item.modifiers)?;
                let matches = events.len();
                for mut event in events {
                    event.group = group;
                    indices.push(
                        self.add(event, item.modifiers, matches)
                            .map_err(|why| spec.whole.mistake(why))?,
                    );
                }
            }
        }
        Ok(indices)
    }

    fn add(
        &mut self,
        mut event: Event,
        outer: Option<Span<'_>>,
        matches: usize,
    ) -> Result<usize, String> {
        let same = |a: &Event, b: &Event| a.encodings == b.encodings && a.modifiers == b.modifiers;
        let namesake =
            |event: &Event| self.events.iter().position(|other| other.name == event.name);
        // In `{cycles}:u,{cycles}:k` only the groups' modifiers tell the two apart.
        if let (Some(index), Some(outer)) = (namesake(&event), outer)
            && !same(&self.events[index], &event)
        {
            event.name = format!("{}:{}", event.name, outer.text);
        }
        match namesake(&event) {
            Some(index) if same(&self.events[index], &event) => {
                // It is counted once, so the groups that it is in become one.
                let earlier = self.events[index].group;
                for (at, other) in
                    self.events.iter_mut().enumerate().filter(|_| event.group.is_some())
                {
                    if at == index || (earlier.is_some() && other.group == earlier) {
                        other.group = event.group;
                    }
                }
                Ok(index)
            }
            None if self.metrics.iter().any(|metric| metric.name == event.name) => {
                Err("a metric already has this event's name; rename the metric".into())
            }
            Some(_) => Err(format!(
                "another event is already reported as {}; give each a name= of its own",
                event.name
            )),
            None if self.events.len() == MAX_EVENTS => {
                let glob = if matches > 1 {
                    format!(", and this glob matches {matches}")
                } else {
                    String::new()
                };
                Err(format!(
                    "a run counts at most {MAX_EVENTS} events{glob}; choose fewer, or start a second collector"
                ))
            }
            None => {
                self.events.push(event);
                Ok(self.events.len() - 1)
            }
        }
    }

    /// Adds metrics, and the events that they need. `list` holds known names and definitions:
    /// `ipc,faults-per-s=page-faults*1e9/duration_ns`.
    pub fn add_metrics(&mut self, catalog: &Catalog, list: &str) -> Result<(), Error> {
        Ok(self.parse_metrics(catalog, list)?)
    }

    pub(crate) fn parse_metrics(&mut self, catalog: &Catalog, list: &str) -> Result<()> {
        let (mut quote, mut at) = (None, 0);
        let is_separator = |mark: char| {
            quote = match (quote, mark) {
                (None, '\'' | '"') => Some(mark),
                (Some(open), _) if open == mark => None,
                _ => quote,
            };
            mark == ',' && quote.is_none()
        };
        for text in list.split(is_separator) {
            self.add_metric(catalog, Span { at, text }).map_err(|mistake| mistake.within(list))?;
            at += text.len() + 1;
        }
        Ok(())
    }

    fn add_metric(&mut self, catalog: &Catalog, text: Span<'_>) -> Result<(), Mistake> {
        let (written, formula) = text.split('=');
        let name = escape_cell(written.text.trim().as_bytes());
        let mut event = |name: Span<'_>| self.operand(catalog, name);
        let metric = match (formula, Known::named(written.text.trim())) {
            _ if name.is_empty() => return Err(written.mistake("expected the name of a metric")),
            (Some(formula), _) => Metric {
                heading: name.clone(),
                name,
                unit: "",
                expression: Expression::parse(formula, &mut event)?,
            },
            (None, Some(known)) => known
                .metric(name, &mut event)
                .map_err(|mistake| written.mistake(mistake.message))?,
            (None, None) => {
                let names = KNOWN.map(|known| known.name);
                let hint = suggest(
                    nearest(&name, names),
                    &format!("use {}, or name=expression", names.join(", ")),
                );
                return Err(
                    written.mistake(format!("unknown metric {}; {hint}", written.text.trim()))
                );
            }
        };
        if self.metrics.contains(&metric) {
            return Ok(());
        }
        let names = self
            .events
            .iter()
            .map(|event| &event.name)
            .chain(self.metrics.iter().map(|other| &other.name));
        if names.into_iter().any(|other| *other == metric.name) {
            return Err(
                written.mistake("an event or a metric already has this name; choose another")
            );
        }
        if self.metrics.len() == MAX_METRICS {
            return Err(
                written.mistake(format!("a run has at most {MAX_METRICS} metrics; choose fewer"))
            );
        }
        self.metrics.push(metric);
        Ok(())
    }

    /// The event that a name in a formula stands for, which is added if it is not there.
    fn operand(&mut self, catalog: &Catalog, name: Span<'_>) -> Result<usize, Mistake> {
        let escaped = escape_cell(name.text.as_bytes());
        let named = self.events.iter().position(|event| event.name == escaped);
        if let Some(index) =
            named.or_else(|| position(&self.events, name.text, Modifiers::default().levels()))
        {
            return Ok(index);
        }
        match self
            .add_list(catalog, name.text)
            .map_err(|inner| Mistake::new(name.at + inner.at, inner.message))?[..]
        {
            [index] => Ok(index),
            _ => Err(name.mistake("this stands for several events; name one")),
        }
    }

    /// Makes each event that names no privilege level count user mode only, and renames it so.
    /// Returns whether there was one.
    #[cfg(feature = "cli")]
    pub(crate) fn keep_to_user_mode(&mut self) -> bool {
        let mut has_changed = false;
        for Event { name, modifiers, .. } in &mut self.events {
            if !(modifiers.exclude_user || modifiers.exclude_kernel || modifiers.exclude_hv) {
                (modifiers.exclude_kernel, modifiers.exclude_hv, has_changed) = (true, true, true);
                let has_letters = name.ends_with('/')
                    || name
                        .rsplit_once(':')
                        .is_some_and(|(_, letters)| Modifiers::are_letters(letters));
                name.push_str(if has_letters { "u" } else { ":u" });
            }
        }
        has_changed
    }

    /// Makes every event count in the kernel only, or in user mode only.
    #[cfg(feature = "cli")]
    pub(crate) fn confine_all(&mut self, to_kernel: bool) {
        for event in &mut self.events {
            (event.modifiers.exclude_user, event.modifiers.exclude_kernel) =
                (to_kernel, !to_kernel);
        }
    }

    pub(crate) fn require_events(self) -> Result<Self> {
        if self.events.is_empty() {
            return Err(Failure::event("the metrics name no event; add one with -e"));
        }
        Ok(self)
    }
}
