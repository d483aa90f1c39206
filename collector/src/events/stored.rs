//! Events that were counted elsewhere, of which only the names and units are known, and the
//! metrics that were stored with them.

use std::path::Path;

use super::{
    Catalog, Event, EventSet, Frequency, Metric, Modifiers, ParseError,
    event::Scope,
    expression::{Dialect, Formula, Name, parse},
    metric_list::{bind, split_list},
    metrics::{BUILTIN_METRICS, BuiltinMetric, Source},
    portable::Portable,
    syntax::{self, Span},
};
use crate::{
    error::{Failure, Result},
    text::{escape_cell, nearest, suggest, unescape},
};

/// A catalog of only the names that mean the same on every machine.
fn portable_catalog() -> Catalog {
    Catalog::from_directories(Path::new(""), Path::new(""))
}

impl Event {
    /// For a stored event that is found in the row `(host)`.
    pub(crate) fn mark_package_wide(&mut self) {
        self.scope = Scope::Package;
    }

    /// Whether `name` is a spelling of this generic event, as `cs` is of `context-switches`.
    pub(crate) fn is_also_called(&self, name: &str) -> bool {
        let other = Self::from_stored(name, "", None);
        other.generic.is_some()
            && (self.generic, self.modifiers.levels()) == (other.generic, other.modifiers.levels())
    }

    /// `name` and `unit` are as a row spells them.
    pub(crate) fn from_stored(name: &str, unit: &str, scale: Option<f64>) -> Self {
        let written = plain(name);
        let bare = written.strip_prefix("cpu/").map(|rest| rest.replacen('/', ":", 1));
        let set = EventSet::of(
            &portable_catalog(),
            bare.as_deref().unwrap_or(&written).trim_end_matches(':'),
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
            scope: Scope::Thread,
            limitation: None,
            is_operand: false,
            follows_slots: false,
            frequency: Frequency::Any,
            tool_time: None,
            is_per_core: false,
            filter: None,
        }
    }
}

/// A metric as the rows store it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredMetric {
    pub name: String,
    pub unit: String,
    /// Over the names of the rows' events, made safe to print. A built-in metric needs none.
    pub formula: Option<String>,
}

fn plain(cell: &str) -> String {
    String::from_utf8_lossy(&unescape(cell.as_bytes())).into_owned()
}

impl StoredMetric {
    /// Whether an item of `-M` asks for it, by its name or by that of its group.
    fn is_named(&self, item: &str) -> bool {
        let portable = item.to_lowercase().replace(['_', ' '], "-");
        self.name.eq_ignore_ascii_case(&escape_cell(item.as_bytes()))
            || Portable::named(&portable).any(|own| own.name == self.name)
    }
}

impl EventSet {
    /// The formula that is stored with a metric's rows.
    pub(crate) fn stored_formula(&self, metric: &Metric) -> Option<String> {
        let render = || metric.expression.render(|&event| plain(&self.events[event].name));
        // A spreadsheet's cell holds no more.
        const MAX_BYTES: usize = 32_000;
        let text = (metric.source != Source::Builtin).then(|| escape_cell(render().as_bytes()))?;
        Some(if text.len() > MAX_BYTES { "(too long to store)".into() } else { text })
    }

    pub(crate) fn has_stored_formulas(&self) -> bool {
        self.metrics.iter().any(|metric| metric.source != Source::Builtin)
    }

    pub(crate) fn to_stored(&self, metric: &Metric) -> StoredMetric {
        let formula = self.stored_formula(metric);
        StoredMetric { name: metric.name.clone(), unit: metric.unit.into(), formula }
    }

    /// `None` if its formula is unknown or damaged, or names an event that is not there.
    fn restored(&self, stored: &StoredMetric) -> Option<Metric> {
        let StoredMetric { name, unit, formula } = stored;
        let Some(formula) = formula else {
            let builtin = BuiltinMetric::named(&plain(name))?.among(&self.events)?;
            return Some(Metric { name: name.clone(), is_stored: true, ..builtin });
        };
        let formula = parse(Span { at: 0, text: &plain(formula) }, Dialect::Own).ok()?;
        let index_of = |name: &Name| {
            let escaped = escape_cell(name.text.as_bytes());
            self.events.iter().position(|own| own.name == escaped).ok_or(name.span().error(""))
        };
        let expression = bind(&formula, index_of).ok()?;
        let portable = Portable::named(name).find(|own| own.name == name && own.unit == unit);
        let mut metric = match portable {
            Some(portable) => Metric::portable(portable),
            None => Metric::new(name.clone(), Source::User).with_unit(unit),
        };
        if expression == Formula::undefined() {
            metric.unsupported = Some("the machine that counted could not give it".into());
        }
        Some(Metric { expression, is_stored: true, ..metric })
    }

    /// Adds a stored metric, unless it has one of that name. Returns whether it can be computed.
    pub(crate) fn add_stored_metric(&mut self, stored: &StoredMetric) -> bool {
        let Some(metric) = self.restored(stored) else { return false };
        if self.metrics.iter().all(|other| other.name != metric.name) {
            self.metrics.push(metric);
        }
        true
    }

    /// Which events nobody named is not stored. They are taken to be the vendor's events in the
    /// metrics that have a unit, as those of the user do not.
    pub(crate) fn mark_stored_operands(&mut self) {
        for metric in self.metrics.iter().filter(|metric| !metric.unit.is_empty()) {
            for index in metric.expression.events() {
                self.events[index].is_operand = self.events[index].generic.is_none();
            }
        }
    }

    /// The same set, with the formulas in `used` for its stored metrics. Also returns the names
    /// that have several there. Those metrics get no value.
    pub(crate) fn with_stored_formulas(&self, used: &[&StoredMetric]) -> (Self, Vec<String>) {
        let mut set = self.clone();
        let mut conflicts = Vec::new();
        for metric in set.metrics.iter_mut().filter(|metric| metric.is_stored) {
            let own = Vec::from_iter(used.iter().filter(|stored| stored.name == metric.name));
            match own[..] {
                [] => {}
                [only] if let Some(restored) = self.restored(only) => *metric = restored,
                _ => {
                    conflicts.push(metric.name.clone());
                    metric.expression = Formula::undefined();
                    metric.unsupported = None;
                }
            }
        }
        (set, conflicts)
    }

    /// The events that the lists of `-e` name, then those that the lists of `-M` need. A name in
    /// `-M` is one of `stored`, or else a built-in one.
    pub(crate) fn narrowed(
        &self,
        events: &[String],
        metrics: &[String],
        stored: &[StoredMetric],
    ) -> Result<Self> {
        let mut chosen = Vec::new();
        for list in events {
            for item in syntax::parse(list).map_err(|error| error.within(list))? {
                for spec in &item.specs {
                    chosen.push(self.named(&escape_cell(spec.whole.text.as_bytes()))?);
                }
            }
        }
        let named = chosen.clone();
        let all = Self::from_stored(self.events().to_vec()).with_chosen_metrics(metrics, stored)?;
        for metric in all.metrics() {
            let is_variant = |own: &&StoredMetric| metric.is_stored && own.name == metric.name;
            let variants = stored.iter().filter(is_variant).filter_map(|own| all.restored(own));
            for variant in variants.chain([metric.clone()]) {
                for index in variant.expression.events() {
                    let event = self.named(&all.events()[index].name)?;
                    if !chosen.contains(&event) {
                        chosen.push(event);
                    }
                }
            }
        }
        let mut distinct = Vec::new();
        for event in chosen {
            if !distinct.contains(event) {
                distinct.push(event.clone());
            }
        }
        for event in &mut distinct {
            event.is_operand &= !named.contains(&&*event);
        }
        // Metrics that the CPU could not give have no events, and a row needs one.
        if distinct.is_empty() && all.metrics().iter().any(|metric| metric.is_stored) {
            distinct.extend(self.events().first().cloned());
        }
        Self::from_stored(distinct).with_chosen_metrics(metrics, stored)?.require_events()
    }

    fn with_chosen_metrics(mut self, lists: &[String], stored: &[StoredMetric]) -> Result<Self> {
        for list in lists {
            for item in split_list(list) {
                let name = item.text.trim();
                let named = Vec::from_iter(stored.iter().filter(|own| own.is_named(name)));
                for metric in &named {
                    self.add_stored_metric(metric);
                }
                if !named.is_empty() {
                    continue;
                }
                if !name.is_empty() && !name.contains('=') && BuiltinMetric::named(name).is_none() {
                    return Err(no_stored_metric(item, stored).within(list));
                }
                self.add_item(&portable_catalog(), item).map_err(|error| error.within(list))?;
            }
        }
        Ok(self)
    }

    /// Finds an event by its name, or by another spelling of it.
    fn named(&self, name: &str) -> Result<&Event> {
        let is_same = |event: &&Event| event.is_also_called(name);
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

fn no_stored_metric(item: Span<'_>, stored: &[StoredMetric]) -> ParseError {
    let name = item.text.trim();
    let mut names = Vec::from(BUILTIN_METRICS.map(|builtin| builtin.name));
    for metric in stored {
        if !names.contains(&metric.name.as_str()) {
            names.push(&metric.name);
        }
    }
    let otherwise = format!(
        "use one of {}, or define one as NAME=EXPRESSION; a metric that depends on the CPU is \
         stored only by a run that has it in -M",
        names.join(", ")
    );
    let similar = nearest(name, names).filter(|_| Portable::named(name).next().is_none());
    item.error(format!("unknown metric {name}")).with_hint(suggest(similar, &otherwise))
}
