//! The events and metrics of one run.

use super::{
    Catalog, Event, Modifiers, ParseError,
    expression::Expression,
    metrics::{BUILTIN_METRICS, BuiltinMetric, Metric, position},
    syntax::{self, Span},
};
use crate::{
    error::{Error, Failure, Result},
    text::{escape_cell, nearest, suggest},
};

/// The most events in one run. Each is read at every switch between cgroups.
pub const MAX_EVENTS: usize = 128;
const MAX_METRICS: usize = 128;

/// The events of a run, in the order of their rows, and the metrics derived from them.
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

    /// The metrics that were asked for, then every built-in one whose events are counted anyway.
    pub(crate) fn all_metrics(&self) -> Vec<Metric> {
        let mut metrics = self.metrics.clone();
        for builtin in BUILTIN_METRICS.iter().filter_map(|builtin| builtin.among(&self.events)) {
            if !metrics.iter().any(|metric| metric.heading == builtin.heading) {
                metrics.push(builtin);
            }
        }
        metrics
    }

    /// Adds the events of a list in perf's syntax, such as `{cycles,instructions}:u,page-faults`.
    /// Returns the index of each, in the list's order; an event named twice is counted once.
    pub fn add_events(&mut self, catalog: &Catalog, list: &str) -> Result<Vec<usize>, Error> {
        Ok(self.parse_events(catalog, list)?)
    }

    pub(crate) fn parse_events(&mut self, catalog: &Catalog, list: &str) -> Result<Vec<usize>> {
        self.add_list(catalog, list).map_err(|error| error.within(list))
    }

    pub(super) fn add_list(
        &mut self,
        catalog: &Catalog,
        list: &str,
    ) -> Result<Vec<usize>, ParseError> {
        let mut indices = Vec::new();
        for item in syntax::parse(list)? {
            self.groups += 1;
            let group = item.braced.then_some(self.groups);
            for spec in &item.specs {
                let events = catalog.resolve(spec, item.modifiers)?;
                let matches = events.len();
                for mut event in events {
                    event.group = group;
                    indices.push(self.add(event, spec.whole, item.modifiers, matches)?);
                }
            }
        }
        Ok(indices)
    }

    /// `outer` is the modifiers of the event's group. `matches` is how many events `written` names.
    fn add(
        &mut self,
        mut event: Event,
        written: Span<'_>,
        outer: Option<Span<'_>>,
        matches: usize,
    ) -> Result<usize, ParseError> {
        let same = |a: &Event, b: &Event| a.encodings == b.encodings && a.modifiers == b.modifiers;
        let same_name =
            |event: &Event| self.events.iter().position(|other| other.name == event.name);
        // In `{cycles}:u,{cycles}:k` only the groups' modifiers tell the two apart.
        if let (Some(index), Some(outer)) = (same_name(&event), outer)
            && !same(&self.events[index], &event)
        {
            event.name = format!("{}:{}", event.name, outer.text);
        }
        match same_name(&event) {
            Some(index) if same(&self.events[index], &event) => {
                if let Some(group) = event.group {
                    self.merge_groups(index, group);
                }
                Ok(index)
            }
            None if self.metrics.iter().any(|metric| metric.name == event.name) => Err(written
                .error("a metric already has this event's name")
                .with_hint("rename the metric")),
            Some(_) => Err(written
                .error(format!("another event is already reported as {}", event.name))
                .with_hint("give each a different name with the term name=")),
            None if self.events.len() == MAX_EVENTS => {
                let mut message = format!("a run counts at most {MAX_EVENTS} events");
                if matches > 1 {
                    message += &format!(", and this glob matches {matches}");
                }
                Err(written.error(message).with_hint("choose fewer, or start a second collector"))
            }
            None => {
                self.events.push(event);
                Ok(self.events.len() - 1)
            }
        }
    }

    /// An event is counted once, so if it is named in a second group, its first group joins that.
    fn merge_groups(&mut self, index: usize, group: usize) {
        let earlier = self.events[index].group;
        for (at, other) in self.events.iter_mut().enumerate() {
            if at == index || (earlier.is_some() && other.group == earlier) {
                other.group = Some(group);
            }
        }
    }

    /// Adds metrics, and the events that they need. `list` holds built-in names and definitions:
    /// `ipc,faults-per-s=page-faults*1e9/duration_ns`.
    pub fn add_metrics(&mut self, catalog: &Catalog, list: &str) -> Result<(), Error> {
        Ok(self.parse_metrics(catalog, list)?)
    }

    pub(crate) fn parse_metrics(&mut self, catalog: &Catalog, list: &str) -> Result<()> {
        let mut quote = None;
        let mut at = 0;
        let is_separator = |mark: char| {
            quote = match (quote, mark) {
                (None, '\'' | '"') => Some(mark),
                (Some(open), _) if open == mark => None,
                _ => quote,
            };
            mark == ',' && quote.is_none()
        };
        for text in list.split(is_separator) {
            self.add_metric(catalog, Span { at, text }).map_err(|error| error.within(list))?;
            at += text.len() + 1;
        }
        Ok(())
    }

    fn add_metric(&mut self, catalog: &Catalog, text: Span<'_>) -> Result<(), ParseError> {
        let (written, formula) = text.split('=');
        let name = escape_cell(written.text.trim().as_bytes());
        let mut event = |name: Span<'_>| self.operand(catalog, name);
        let metric = match (formula, BuiltinMetric::named(written.text.trim())) {
            _ if name.is_empty() => return Err(written.error("expected the name of a metric")),
            (Some(formula), _) => Metric {
                heading: name.clone(),
                name,
                unit: "",
                expression: Expression::parse(formula, &mut event)?,
            },
            (None, Some(builtin)) => builtin
                .metric(name, &mut event)
                .map_err(|inner| ParseError { at: written.at, ..inner })?,
            (None, None) => {
                let names = BUILTIN_METRICS.map(|builtin| builtin.name);
                let hint = suggest(
                    nearest(&name, names),
                    &format!("use one of {}, or define one as NAME=EXPRESSION", names.join(", ")),
                );
                let message = format!("unknown metric {}", written.text.trim());
                return Err(written.error(message).with_hint(hint));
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
            return Err(written
                .error("an event or a metric already has this name")
                .with_hint("choose another"));
        }
        if self.metrics.len() == MAX_METRICS {
            return Err(written
                .error(format!("a run has at most {MAX_METRICS} metrics"))
                .with_hint("choose fewer"));
        }
        self.metrics.push(metric);
        Ok(())
    }

    /// The event that a name in a formula stands for, which is added if it is not there.
    fn operand(&mut self, catalog: &Catalog, name: Span<'_>) -> Result<usize, ParseError> {
        let escaped = escape_cell(name.text.as_bytes());
        let named = self.events.iter().position(|event| event.name == escaped);
        if let Some(index) =
            named.or_else(|| position(&self.events, name.text, Modifiers::default().levels()))
        {
            return Ok(index);
        }
        let indices = self
            .add_list(catalog, name.text)
            .map_err(|inner| ParseError { at: name.at + inner.at, ..inner })?;
        match indices[..] {
            [index] => Ok(index),
            _ => Err(name.error("this matches several events").with_hint("name only one")),
        }
    }

    /// Makes each event that names no privilege level count user mode only, and renames it so.
    /// Returns whether there was one.
    #[cfg(feature = "cli")]
    pub(crate) fn keep_to_user_mode(&mut self) -> bool {
        let mut has_changed = false;
        for Event { name, modifiers, .. } in &mut self.events {
            if !(modifiers.exclude_user || modifiers.exclude_kernel || modifiers.exclude_hv) {
                modifiers.exclude_kernel = true;
                modifiers.exclude_hv = true;
                has_changed = true;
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
            event.modifiers.exclude_user = to_kernel;
            event.modifiers.exclude_kernel = !to_kernel;
        }
    }

    pub(crate) fn require_events(self) -> Result<Self> {
        if self.events.is_empty() {
            return Err(Failure::event(
                "there is nothing to count, because the metrics use no event",
            )
            .with_hint("add an event with -e"));
        }
        Ok(self)
    }
}
