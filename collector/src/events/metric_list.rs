//! Adding the metrics of a list to a run, with the events that they need.

use rustc_hash::FxHashMap;

use super::{
    Catalog, Coverage, Event, EventSet, Frequency, Metric, Modifiers, ParseError, constants,
    event::{Limitation, Scope},
    expansion::Expanded,
    expression::{Dialect, Expression, Formula, Name, Role, parse},
    metrics::{BUILTIN_METRICS, BuiltinMetric, Source, position},
    portable::{GROUPS, PORTABLE},
    syntax::Span,
};
use crate::{
    error::{Error, Result},
    text::{escape_cell, nearest, suggest},
};

const MAX_METRICS: usize = 128;

/// The items of a list. A comma in quotes or brackets is part of an item.
pub(super) fn split_list(list: &str) -> Vec<Span<'_>> {
    let mut quote = None;
    let mut depth = 0usize;
    let is_separator = |mark: char| {
        match (quote, mark) {
            (None, '\'' | '"') => quote = Some(mark),
            (Some(open), _) if open == mark => quote = None,
            (None, '(') => depth += 1,
            (None, ')') => depth = depth.saturating_sub(1),
            _ => {}
        }
        mark == ',' && quote.is_none() && depth == 0
    };
    let mut items = Vec::new();
    let mut at = 0;
    for text in list.split(is_separator) {
        items.push(Span { at, text });
        at += text.len() + 1;
    }
    items
}

impl EventSet {
    /// Adds metrics, and the events that they need. `list` holds names and definitions:
    /// `ipc,topdown,faults-per-s=page-faults*1e9/duration_ns`.
    pub fn add_metrics(&mut self, catalog: &Catalog, list: &str) -> Result<(), Error> {
        Ok(self.parse_metrics(catalog, list)?)
    }

    pub(crate) fn parse_metrics(&mut self, catalog: &Catalog, list: &str) -> Result<()> {
        for item in split_list(list) {
            self.add_item(catalog, item).map_err(|error| error.within(list))?;
        }
        Ok(())
    }

    pub(super) fn add_item(&mut self, catalog: &Catalog, item: Span<'_>) -> Result<(), ParseError> {
        let (written, formula) = item.split('=');
        let written = Span { text: written.text.trim(), ..written };
        if written.text.is_empty() {
            return Err(written.error("expected the name of a metric"));
        }
        let name = escape_cell(written.text.as_bytes());
        let at_name = |inner: ParseError| ParseError { at: written.at, ..inner };
        let metric = match (formula, BuiltinMetric::named(written.text)) {
            (Some(formula), _) => {
                let parsed = parse(formula, Dialect::Own)?;
                let parsed = parsed.substitute(|name| Ok::<_, ParseError>(catalog.answer(name)))?;
                let expression = bind(&parsed, |name| self.operand(catalog, name.span()))?;
                Metric { expression, ..Metric::new(name, Source::User) }
            }
            (None, Some(builtin)) => {
                builtin.metric(name, |name| self.operand(catalog, name)).map_err(at_name)?
            }
            (None, None) => return self.add_named(catalog, written).map_err(at_name),
        };
        if let Some(reason) = self.package_wide_refusal(catalog, &metric) {
            return Err(refusal(written, &metric, &reason));
        }
        self.push_metric(metric, written)
    }

    /// A metric of the user's is refused only if no row could have a value for it.
    fn package_wide_refusal(&self, catalog: &Catalog, metric: &Metric) -> Option<String> {
        let events = Vec::from_iter(metric.expression.events().map(|index| &self.events[index]));
        let is_mixed = !events.iter().all(|event| event.is_package_wide());
        let wide = events.iter().find(|event| event.is_package_wide())?;
        (is_mixed && catalog.coverage != Coverage::Machine).then(|| why_not_for_a_cgroup(wide))
    }

    fn add_named(&mut self, catalog: &Catalog, written: Span<'_>) -> Result<(), ParseError> {
        let found = catalog.metrics_named(written)?.ok_or_else(|| unknown(catalog, written))?;
        let mut resolved = FxHashMap::default();
        for Expanded { mut metric, formula, amount } in found.members {
            let operands = catalog.resolve_operands(&formula, &mut resolved);
            let refused = operands.as_ref().ok().and_then(|own| catalog.coverage.refusal(own));
            if let Some(reason) = refused.as_ref().filter(|_| !found.is_group) {
                return Err(refusal(written, &metric, reason));
            }
            match (operands, refused) {
                (Ok(operands), None) => {
                    let mut indices = FxHashMap::default();
                    for (name, mut event) in operands {
                        // The tables' metrics have a term for everything that might happen.
                        if metric.source == Source::Tables && event.frequency == Frequency::Usual {
                            event.frequency = Frequency::Any;
                        }
                        indices.insert(name, self.add_operand(catalog, event, written)?);
                    }
                    let index_of = |name: &Name| Ok(indices[name.text.as_str()]);
                    metric.expression = bind(&formula, index_of)?;
                    metric.amount = amount.map(|amount| bind(&amount, index_of)).transpose()?;
                }
                (Err(reason), _) | (_, Some(reason)) => metric.unsupported = Some(reason),
            }
            self.make_way_for_portable(&mut metric);
            self.push_metric(metric, written)?;
        }
        Ok(())
    }

    /// AMD's group PipelineL1 has a `retiring`, as `topdown` does. The portable one keeps the name.
    fn make_way_for_portable(&mut self, new: &mut Metric) {
        let Some(old) = self.metrics.iter_mut().find(|old| old.name == new.name) else { return };
        let renamed = match (old.source, new.source) {
            (Source::Tables, Source::Portable(_)) => old,
            (Source::Portable(_), Source::Tables) => new,
            _ => return,
        };
        renamed.name.insert_str(0, "tables/");
        renamed.heading.clone_from(&renamed.name);
    }

    fn has_name(&self, name: &str) -> bool {
        self.events.iter().any(|event| event.name == name)
            || self.metrics.iter().any(|metric| metric.name == name)
    }

    pub(super) fn push_metric(
        &mut self,
        metric: Metric,
        written: Span<'_>,
    ) -> Result<(), ParseError> {
        if self.metrics.contains(&metric) {
            return Ok(());
        }
        if self.has_name(&metric.name) {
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

    /// The event that counts the same as `event`.
    fn same_counter(&self, catalog: &Catalog, event: &Event) -> Option<usize> {
        let selector = catalog.raw_selector(event);
        self.events.iter().position(|other| {
            other.modifiers.levels() == event.modifiers.levels()
                && (&other.limitation, other.scale) == (&event.limitation, event.scale)
                && catalog.raw_selector(other) == selector
        })
    }

    /// Adds an event for a metric, unless it is counted already under whichever name.
    fn add_operand(
        &mut self,
        catalog: &Catalog,
        event: Event,
        written: Span<'_>,
    ) -> Result<usize, ParseError> {
        match self.same_counter(catalog, &event) {
            Some(index) => Ok(index),
            None => self.add(catalog, Event { is_operand: true, ..event }, written, None, 1),
        }
    }

    /// The event that a name in a formula stands for, which is added if it is not there.
    fn operand(&mut self, catalog: &Catalog, name: Span<'_>) -> Result<usize, ParseError> {
        let escaped = escape_cell(name.text.as_bytes());
        let named = self.events.iter().position(|event| event.name == escaped);
        let levels = Modifiers::default().levels();
        if let Some(index) = named.or_else(|| position(&self.events, name.text, levels)) {
            return Ok(index);
        }
        let event = catalog.resolve_one(name)?;
        match self.same_counter(catalog, &event) {
            // Nobody has chosen the name under which another metric counts it.
            Some(index) if self.events[index].is_operand && !self.has_name(&event.name) => {
                self.events[index] = Event { group: self.events[index].group, ..event };
                Ok(index)
            }
            _ => self.add(catalog, event, name, None, 1),
        }
    }
}

impl Catalog {
    /// Each operand once, with its event, or why the metric is not supported.
    fn resolve_operands<'a>(
        &self,
        formula: &'a Formula<Name>,
        resolved: &mut FxHashMap<String, Result<Event, String>>,
    ) -> Result<Vec<(&'a str, Event)>, String> {
        let mut operands: Vec<(&str, Event)> = Vec::new();
        for name in formula.operands() {
            if name.role != Role::Value {
                return Err(unanswered(name).message);
            }
            if operands.iter().any(|(known, _)| *known == name.text) {
                continue;
            }
            let resolve = || {
                if name.text.contains("topdown-") && self.resolve_one(name.span()).is_err() {
                    return Err(format!(
                        "the PMU has no {}, as is usual in a virtual machine; -M topdown works \
                         without it",
                        name.text
                    ));
                }
                let event = self.resolve_one(name.span()).map_err(|error| error.message);
                let usable = event.and_then(|event| match event.limitation.as_ref() {
                    Some(limitation) => Err(Limitation::reason(limitation).into()),
                    None => Ok(event),
                });
                usable.map_err(|why| format!("it needs {}: {why}", name.text))
            };
            let event = resolved.entry(name.text.clone()).or_insert_with(resolve).clone()?;
            operands.push((&name.text, event));
            if operands.len() > super::MAX_EVENTS {
                return Err(format!("it needs over {} events", super::MAX_EVENTS));
            }
        }
        Ok(operands)
    }
}

impl Coverage {
    /// Why a metric of these events would be wrong for what is counted.
    fn refusal(self, operands: &[(&str, Event)]) -> Option<String> {
        let mut events = operands.iter().map(|(_, event)| event);
        let is_for_the_host = events.clone().all(Event::is_package_wide);
        if self == Self::Machine || (self == Self::AllCgroups && is_for_the_host) {
            return None;
        }
        events.find(|event| event.scope != Scope::Thread).map(why_not_for_a_cgroup)
    }
}

fn why_not_for_a_cgroup(event: &Event) -> String {
    let whole = match event.scope {
        Scope::Package => "a whole CPU package or device",
        _ => "both threads of a core",
    };
    format!(
        "it needs {}, which counts for {whole} and cannot be attributed to a cgroup or a process",
        event.name
    )
}

fn refusal(written: Span<'_>, metric: &Metric, reason: &str) -> ParseError {
    written
        .error(format!("cannot compute {}: {reason}", metric.name))
        .with_hint("compute it for the whole machine with `collector stat -a -M`")
}

fn unanswered(name: &Name) -> ParseError {
    if name.role != Role::Constant {
        return name.span().error(format!("{} is unknown on this machine", name.text));
    }
    let hint = format!("the constants are #{}", constants::NAMES.join(", #"));
    name.span().error(format!("#{} is unknown on this machine", name.text)).with_hint(hint)
}

/// `index_of` gives the index of the event that a name stands for.
pub(super) fn bind(
    formula: &Formula<Name>,
    mut index_of: impl FnMut(&Name) -> Result<usize, ParseError>,
) -> Result<Expression, ParseError> {
    formula.substitute(|name| match name.role {
        Role::Value => index_of(name).map(Formula::operand),
        _ => Err(unanswered(name)),
    })
}

fn unknown(catalog: &Catalog, written: Span<'_>) -> ParseError {
    let mut names = Vec::from(BUILTIN_METRICS.map(|builtin| builtin.name));
    names.extend(GROUPS.map(|(name, _)| name));
    let mut otherwise =
        format!("use one of {}, or define one as NAME=EXPRESSION", names.join(", "));
    otherwise += "; `collector list metrics` shows them all";
    names.extend(PORTABLE.map(|portable| portable.name));
    for metric in catalog.vendor.tables().ok().flatten().into_iter().flat_map(|own| own.metrics()) {
        names.push(&metric.name);
        names.extend(metric.groups.iter().map(String::as_str));
    }
    let hint =
        catalog.with_hint_for_tables(Some(suggest(nearest(written.text, names), &otherwise)));
    ParseError { hint, ..written.error(format!("unknown metric {}", written.text)) }
}
