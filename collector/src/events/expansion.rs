//! From the name of a portable metric, or of one in the kernel's tables, to a formula over events.

use rustc_hash::FxHashMap;

use super::{
    Catalog, Metric, ParseError,
    expression::{Dialect, Formula, Name, Role, parse},
    family::{Family, Quantity},
    metrics::Source,
    portable::{Portable, SMT_CONTENTION},
    syntax::Span,
    tables::{TableMetric, Tables},
};
use crate::text::escape_cell;

/// How deep metrics may name each other.
const MAX_NESTING: usize = 40;
/// For all the metrics that one name leads to.
const MAX_TOTAL_STEPS: usize = 3_000_000;

/// A metric whose events are still names.
#[derive(Debug)]
pub struct Expanded {
    /// It has no expression yet. If it is not supported, the formulas below have no operands.
    pub metric: Metric,
    pub formula: Formula<Name>,
    pub amount: Option<Formula<Name>>,
}

#[derive(Debug)]
pub struct Found {
    pub members: Vec<Expanded>,
    pub is_group: bool,
}

impl Catalog {
    /// A portable name wins if it is spelled exactly. Otherwise the tables do: AMD's have a
    /// `frontend_bound` of their own.
    pub(super) fn metrics_named(&self, name: Span<'_>) -> Result<Option<Found>, ParseError> {
        let family = self.vendor.family().map_err(|failure| name.failure(failure))?;
        if let Some(found) = self.portable(family, name.text) {
            return Ok(Some(found));
        }
        if let Some(tables) = self.vendor.tables().map_err(|failure| name.failure(failure))? {
            let mut metrics = Vec::from_iter(tables.metric(name.text));
            let is_group = metrics.is_empty();
            if is_group {
                metrics = tables.group(name.text);
            }
            if !metrics.is_empty() {
                let mut expansion = TableExpansion::new(self, tables);
                let members = metrics.into_iter().map(|metric| expansion.expanded(metric));
                let members = members.collect::<Result<_, _>>();
                let members = members.map_err(|error| ParseError { at: name.at, ..error })?;
                return Ok(Some(Found { members, is_group }));
            }
        }
        Ok(self.portable(family, &name.text.to_lowercase().replace(['_', ' '], "-")))
    }

    fn portable(&self, family: &Family, name: &str) -> Option<Found> {
        let mut members = Vec::from_iter(Portable::named(name).map(|own| self.expand(family, own)));
        let is_group = members.first()?.metric.name != name;
        if is_group {
            members.retain(|Expanded { metric, .. }| {
                metric.name != SMT_CONTENTION || metric.unsupported.is_none()
            });
        }
        Some(Found { members, is_group })
    }

    pub(super) fn expand(&self, family: &Family, portable: Portable) -> Expanded {
        let mut metric = Metric::portable(portable);
        let mut expand = |text| self.expand_quantities(family, text, &mut metric.caveat);
        match (expand(portable.formula), portable.amount.map(expand).transpose()) {
            (Ok(formula), Ok(amount)) => Expanded { metric, formula, amount },
            (Err(error), _) | (_, Err(error)) => {
                metric.unsupported = Some(error.message);
                Expanded { metric, formula: Formula::undefined(), amount: None }
            }
        }
    }

    fn expand_quantities(
        &self,
        family: &Family,
        text: &str,
        caveat: &mut Option<&'static str>,
    ) -> Result<Formula<Name>, ParseError> {
        parse(Span { at: 0, text }, Dialect::Own)?.substitute(|name| {
            match family.quantity(&name.text) {
                Some(Quantity::Formula { text, caveat: own }) => {
                    *caveat = caveat.or(own);
                    self.expand_quantities(family, text, caveat)
                }
                Some(Quantity::Unsupported { reason }) => {
                    Err(ParseError::new(0, format!("on {}, {reason}", family.title())))
                }
                None => Ok(self.answer(name)),
            }
        })
    }
}

struct TableExpansion<'a> {
    catalog: &'a Catalog,
    tables: &'a Tables,
    /// The metrics that are being expanded, the outermost first.
    path: Vec<&'a str>,
    /// By name and PMU.
    done: FxHashMap<(&'a str, Option<&'a str>), Formula<Name>>,
    total_steps: usize,
}

impl<'a> TableExpansion<'a> {
    fn new(catalog: &'a Catalog, tables: &'a Tables) -> Self {
        Self { catalog, tables, path: Vec::new(), done: FxHashMap::default(), total_steps: 0 }
    }

    fn expanded(&mut self, metric: &'a TableMetric) -> Result<Expanded, ParseError> {
        let formula = self.formula(metric).map_err(|error| {
            let name = self.path.last().copied().unwrap_or(&metric.name);
            let message = format!("cannot use the event tables' metric {name}: {}", error.message);
            ParseError::new(0, message).with_hint(
                "restore the tables from the Linux source, or name others with --event-tables",
            )
        })?;
        let name = match &metric.pmu {
            Some(pmu) => format!("{pmu}/{}", metric.name),
            None => metric.name.clone(),
        };
        Ok(Expanded {
            metric: Metric::new(escape_cell(name.as_bytes()), Source::Tables)
                .with_unit(&metric.unit),
            formula: formula.times(metric.scale),
            amount: None,
        })
    }

    fn formula(&mut self, metric: &'a TableMetric) -> Result<Formula<Name>, ParseError> {
        let key = (metric.name.as_str(), metric.pmu.as_deref());
        if !self.done.contains_key(&key) {
            if self.path.contains(&key.0) {
                return Err(ParseError::new(0, "it is defined by way of itself"));
            }
            if self.path.len() == MAX_NESTING {
                return Err(ParseError::new(0, format!("it is over {MAX_NESTING} metrics deep")));
            }
            self.path.push(key.0);
            let parsed = parse(Span { at: 0, text: &metric.formula }, Dialect::Perf)?;
            let formula = parsed.substitute(|name| self.operand(name, metric))?;
            self.path.pop();
            self.done.insert(key, formula);
        }
        self.total_steps += self.done[&key].size();
        if self.total_steps > MAX_TOTAL_STEPS {
            return Err(ParseError::new(0, "it is too large, with the metrics that it names"));
        }
        Ok(self.done[&key].clone())
    }

    fn operand(&mut self, name: &Name, user: &TableMetric) -> Result<Formula<Name>, ParseError> {
        if name.role != Role::Value {
            return Ok(self.catalog.answer(name));
        }
        let events = self.tables.event(&name.text);
        let is_named = |metric: &&TableMetric| {
            // A metric may be named after its own event.
            metric.pmu == user.pmu && (events.is_empty() || metric.name != user.name)
        };
        if let Some(metric) = self.tables.metric(&name.text).iter().find(is_named) {
            return self.formula(metric);
        }
        let mut name = name.clone();
        if let Some(pmu) = &user.pmu
            && events.iter().any(|event| event.pmu == user.pmu)
        {
            name.text = format!("{pmu}/{}/", name.text);
        }
        Ok(Formula::operand(name))
    }
}
