//! From one event of a list, with its PMU, terms and modifiers, to the events of a report.

use perf_event_open_sys::bindings::PERF_TYPE_SOFTWARE;

use super::{
    Catalog, Event, Modifiers, ParseError,
    generic::Generic,
    lookup::Meaning,
    pmu::{Encoded, IGNORED_TERMS, Pmu, package_wide},
    syntax::{Span, Spec},
};
use crate::text::{escape_cell, nearest, suggest};

impl Catalog {
    /// The events that `spec` names: one, or more for a glob. `outer` is its group's modifiers.
    pub(super) fn resolve(
        &self,
        spec: &Spec<'_>,
        outer: Option<Span<'_>>,
    ) -> Result<Vec<Event>, ParseError> {
        let terms = spec.terms.as_deref().unwrap_or_default();
        let (meanings, letters) = match self.pmu_named(spec)? {
            Some(pmu) => (vec![vec![pmu.encode(terms, self.is_hybrid())?].into()], None),
            None => self.look_up(spec.head, terms)?,
        };
        let given = terms.iter().rfind(|term| term.name.text == "name");
        let given = given
            .map(|term| {
                term.value.ok_or_else(|| {
                    term.name.error("the term name needs a value").with_hint("write name=NAME")
                })
            })
            .transpose()?;
        if let (Some(given), [_, _, ..]) = (given, &meanings[..]) {
            return Err(
                given.error("name= cannot be used with a glob that matches several tracepoints")
            );
        }
        let event = |Meaning { matched, encoded, mut modifiers }: Meaning| {
            for letters in [letters, spec.modifiers, outer].into_iter().flatten() {
                modifiers.apply(letters)?;
            }
            let name = match (given, matched) {
                (Some(given), _) => given.text.to_owned(),
                (None, Some(name)) => {
                    letters.iter().fold(name, |name, letters| format!("{name}:{}", letters.text))
                }
                (None, None) => spec.whole.text.to_owned(),
            };
            Ok(assemble(&name, encoded, modifiers))
        };
        meanings.into_iter().map(event).collect()
    }

    /// The PMU in `pmu/terms/`; `None` if the head is an event's name, as in `cycles/name=c/`.
    fn pmu_named(&self, spec: &Spec<'_>) -> Result<Option<&Pmu>, ParseError> {
        let name = spec.head.text;
        if name.starts_with("mem:") {
            let message =
                "breakpoints are not supported, because an address is valid in only one process";
            return Err(spec.head.error(message).with_hint("use Linux's own perf"));
        }
        let Some(terms) = &spec.terms else { return Ok(None) };
        // perf takes `uncore_imc` and `imc` for `uncore_imc_0`, `uncore_imc_1` and so on.
        let is_family = |pmu: &&Pmu| {
            let family = pmu.name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '_');
            pmu.is_package_wide && (family == name || family.strip_prefix("uncore_") == Some(name))
        };
        let exact = self.pmus.iter().find(|pmu| pmu.name.eq_ignore_ascii_case(name));
        match exact.or_else(|| self.pmus.iter().find(is_family)) {
            Some(pmu) if pmu.is_package_wide => Err(package_wide(spec.head, name)),
            Some(pmu) => Ok(Some(pmu)),
            None if terms.iter().all(|term| IGNORED_TERMS.contains(&term.name.text)) => Ok(None),
            None if Generic::named(name).is_some()
                || self.pmus.iter().any(|pmu| pmu.alias(name).is_some()) =>
            {
                Ok(None)
            }
            None => {
                let names: Vec<_> = self.pmus.iter().map(|pmu| pmu.name.as_str()).collect();
                let hint =
                    suggest(nearest(name, &names), &format!("its PMUs are {}", names.join(", ")));
                Err(spec
                    .head
                    .error(format!("this machine has no PMU named {name}"))
                    .with_hint(hint))
            }
        }
    }
}

fn assemble(name: &str, encoded: Vec<Encoded>, modifiers: Modifiers) -> Event {
    let first = encoded.first();
    let software = first.map(|one| &one.encoding).filter(|one| one.kind == PERF_TYPE_SOFTWARE);
    let generic = first
        .and_then(|one| one.generic)
        .or(software.map(|one| Generic { kind: one.kind, config: one.configs[0] }));
    let generic = generic.and_then(|generic| generic.names().first().copied());
    let unit = match generic {
        Some("cpu-clock" | "task-clock" | "runqueue-wait" | "throttled-time") => Some("ns"),
        _ => first.and_then(|one| one.unit.as_deref()),
    };
    Event {
        name: escape_cell(name.as_bytes()),
        unit: escape_cell(unit.unwrap_or_default().as_bytes()),
        scale: first.and_then(|one| one.scale),
        encodings: encoded.into_iter().map(|one| one.encoding).collect(),
        modifiers,
        generic,
        group: None,
    }
}
