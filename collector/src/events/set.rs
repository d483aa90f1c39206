//! The events and metrics of one run.

use super::{
    Catalog, Event, Modifiers, ParseError,
    metrics::{BUILTIN_METRICS, Metric},
    syntax::{self, Span},
};
use crate::{
    error::{Error, Failure, Result},
    text::escape_os,
    warning::Warning,
};

/// The group of `slots` and the events that it must lead, whichever braces they are written in.
const SLOTS_GROUP: usize = 0;

/// The events of a run, in the order of their rows, and the metrics derived from them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct EventSet {
    pub(super) events: Vec<Event>,
    pub(super) metrics: Vec<Metric>,
    groups: usize,
    has_errors: bool,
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

    /// Whether the counts were taken under an overhead cap, so that their rows have the field
    /// `error`.
    pub(crate) fn has_errors(&self) -> bool {
        self.has_errors
    }

    pub(crate) fn with_errors(self, has_errors: bool) -> Self {
        Self { has_errors, ..self }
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
        self.parse_adapted(catalog, list, |event| vec![event])
    }

    /// The same, but each event of the list is replaced by those that `adapt` makes of it.
    pub(crate) fn parse_adapted(
        &mut self,
        catalog: &Catalog,
        list: &str,
        adapt: impl Fn(Event) -> Vec<Event>,
    ) -> Result<Vec<usize>> {
        self.add_list(catalog, list, adapt).map_err(|error| error.within(list))
    }

    pub(super) fn add_list(
        &mut self,
        catalog: &Catalog,
        list: &str,
        adapt: impl Fn(Event) -> Vec<Event>,
    ) -> Result<Vec<usize>, ParseError> {
        let mut indices = Vec::new();
        for item in syntax::parse(list)? {
            self.groups += 1;
            let group = item.braced.then_some(self.groups);
            for spec in &item.specs {
                let events = catalog.resolve(spec, item.modifiers)?;
                let matches = events.len();
                for mut event in events.into_iter().flat_map(&adapt) {
                    event.group = group;
                    indices.push(self.add(catalog, event, spec.whole, item.modifiers, matches)?);
                }
            }
        }
        Ok(indices)
    }

    /// `outer` is the modifiers of the event's group. `matches` is how many events `written` names.
    pub(super) fn add(
        &mut self,
        catalog: &Catalog,
        mut event: Event,
        written: Span<'_>,
        outer: Option<Span<'_>>,
        matches: usize,
    ) -> Result<usize, ParseError> {
        if event.follows_slots {
            self.add_slots_leader(catalog, &event, written)?;
            event.group = Some(SLOTS_GROUP);
        }
        let same = |a: &Event, b: &Event| a.encodings == b.encodings && a.modifiers == b.modifiers;
        // As in perf, a tracepoint keeps its name under each of several filters.
        let same_name = |event: &Event| {
            let is_it = |other: &Event| other.name == event.name && other.filter == event.filter;
            self.events.iter().position(is_it)
        };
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
                self.events[index].is_operand &= event.is_operand;
                Ok(index)
            }
            None if self.metrics.iter().any(|metric| metric.name == event.name) => Err(written
                .error("a metric already has this event's name")
                .with_hint("rename the metric")),
            Some(_) => Err(written
                .error(format!("another event is already reported as {}", event.name))
                .with_hint("give each a different name with the term name=")),
            None if self.events.len() == catalog.max_events => {
                let mut message = format!("a run counts at most {} events", catalog.max_events);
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
        if earlier == Some(SLOTS_GROUP) {
            return;
        }
        for (at, other) in self.events.iter_mut().enumerate() {
            if at == index || (earlier.is_some() && other.group == earlier) {
                other.group = Some(group);
            }
        }
    }

    /// Adds the `slots` event that `follower` needs for a leader.
    fn add_slots_leader(
        &mut self,
        catalog: &Catalog,
        follower: &Event,
        written: Span<'_>,
    ) -> Result<(), ParseError> {
        let text = match catalog.is_hybrid() {
            true => format!("{}/slots/", follower.encodings[0].pmu),
            false => "slots".into(),
        };
        let mut slots = catalog.resolve_one(Span { text: &text, ..written })?;
        slots.modifiers = follower.modifiers;
        let is_slots = |own: &Event| own.encodings == slots.encodings;
        let index = match self.events.iter().position(is_slots) {
            Some(index) => index,
            None => self.add(catalog, Event { is_operand: true, ..slots }, written, None, 1)?,
        };
        self.events[index].group = Some(SLOTS_GROUP);
        Ok(())
    }

    /// Makes each event that names no privilege level count user mode only, and renames it so.
    /// Returns whether there was one.
    #[cfg(feature = "cli")]
    pub(crate) fn keep_to_user_mode(&mut self) -> bool {
        let mut has_changed = false;
        for Event { name, modifiers, .. } in
            self.events.iter_mut().filter(|own| !own.is_package_wide())
        {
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
        for event in self.events.iter_mut().filter(|event| !event.is_package_wide()) {
            event.modifiers.exclude_user = to_kernel;
            event.modifiers.exclude_kernel = !to_kernel;
        }
    }

    /// What the user should know about the metrics before any is computed.
    pub(crate) fn warnings(&self) -> Vec<Warning> {
        let warning = |metric: &Metric| match (&metric.unsupported, metric.caveat) {
            (Some(reason), _) => Some(Warning::NotSupported {
                event: metric.name.clone(),
                reason: escape_os(reason),
            }),
            (None, Some(caveat)) => {
                Some(Warning::MetricCaveat { metric: metric.name.clone(), caveat: caveat.into() })
            }
            (None, None) => None,
        };
        self.metrics.iter().filter_map(warning).collect()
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
