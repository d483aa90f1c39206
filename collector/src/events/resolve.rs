//! From one event of a list, with its PMU, terms and modifiers, to the events of a report.

use perf_event_open_sys::bindings::{PERF_TYPE_HARDWARE, PERF_TYPE_SOFTWARE};

use super::{
    Catalog, Encoding, Event, Frequency, Modifiers, ParseError, ToolTime,
    generic::Generic,
    lookup::Meaning,
    pmu::Encoded,
    syntax::{self, Span, Spec, Term},
};
use crate::text::escape_cell;

impl Catalog {
    /// The events that `spec` names: one, or more for a glob. `outer` is its group's modifiers.
    pub(super) fn resolve(
        &self,
        spec: &Spec<'_>,
        outer: Option<Span<'_>>,
    ) -> Result<Vec<Event>, ParseError> {
        let is_percore = |term: &Term<'_>| self.has_stat_names && term.name.text == "percore";
        let percore = spec.terms.iter().flatten().rfind(|term| is_percore(term));
        let is_per_core = percore.is_some_and(|term| term.value.is_none_or(|own| own.text != "0"));
        let mut spec = Spec { terms: spec.terms.clone(), ..*spec };
        if let Some(terms) = &mut spec.terms {
            terms.retain(|term| !is_percore(term));
        }
        let spec = &spec;

        let terms = spec.terms.as_deref().unwrap_or_default();
        let (first, rest) = spec.head.split(':');
        let tool_time = ToolTime::named(first.text).filter(|_| self.has_stat_names);
        let (meanings, letters) = match self.on_named_pmu(spec)? {
            Some(encoded) => (vec![encoded.into()], None),
            None if tool_time.is_some() => {
                (self.look_up(Span { text: "dummy", ..first }, terms)?.0, rest)
            }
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
            let mut event = assemble(&name, encoded, modifiers);
            if tool_time.is_some() {
                event.unit = "ns".into();
            }
            Ok(Event { frequency: self.frequency(&event, spec), tool_time, is_per_core, ..event })
        };
        meanings.into_iter().map(event).collect()
    }

    fn frequency(&self, event: &Event, spec: &Spec<'_>) -> Frequency {
        let is_on_a_core = |encoding: &Encoding| {
            encoding.pmu == "cpu" || self.cores().any(|pmu| pmu.name == encoding.pmu)
        };
        match event.generic {
            _ if !event.encodings.iter().all(is_on_a_core) => Frequency::Any,
            Some("cycles" | "instructions" | "branches" | "ref-cycles") => Frequency::Constant,
            Some(_) => Frequency::Usual,
            None => {
                let name = spec.head.split(':').0.text.to_lowercase();
                self.vendor.family().map_or(Frequency::Usual, |family| family.frequency(&name))
            }
        }
    }

    /// The one event that a name in a formula stands for.
    pub(super) fn resolve_one(&self, name: Span<'_>) -> Result<Event, ParseError> {
        let resolve = || {
            let mut events = Vec::new();
            for item in syntax::parse(name.text)? {
                for spec in &item.specs {
                    events.extend(self.resolve(spec, item.modifiers)?);
                }
            }
            events.pop().filter(|_| events.is_empty()).ok_or_else(|| {
                ParseError::new(0, "this matches several events").with_hint("name only one")
            })
        };
        resolve().map_err(|inner| ParseError { at: name.at + inner.at, ..inner })
    }

    /// What an event's counters are set to, however it is spelled: sysfs tells which of a core's
    /// events a generic one is.
    pub(super) fn raw_selector(&self, event: &Event) -> Vec<(u32, [u64; 4])> {
        let raw = |encoding: &Encoding| {
            let pmu = self.cores().find(|pmu| pmu.name == encoding.pmu)?;
            let generic =
                Generic::named(event.generic?).filter(|own| own.kind == PERF_TYPE_HARDWARE)?;
            let text = generic.names().iter().find(|name| pmu.alias(name).is_some())?;
            let alias = Term { name: Span { at: 0, text }, value: None };
            Some(pmu.encode(&[alias], false).ok()?.encoding)
        };
        let selector = |own: &Encoding| (own.kind, own.configs);
        event.encodings.iter().map(|own| selector(raw(own).as_ref().unwrap_or(own))).collect()
    }

    /// The encodings of `pmu/terms/`; `None` if the head is no PMU, as in `cycles/name=c/`.
    fn on_named_pmu(&self, spec: &Spec<'_>) -> Result<Option<Vec<Encoded>>, ParseError> {
        let name = spec.head.text;
        if name.starts_with("mem:") {
            let message =
                "breakpoints are not supported, because an address is valid in only one process";
            return Err(spec.head.error(message).with_hint("use Linux's own perf"));
        }
        let Some(terms) = &spec.terms else { return Ok(None) };
        let encode = |pmu| self.encode_terms(pmu, terms);
        let encoded: Vec<_> =
            self.pmus_named(name).into_iter().map(encode).collect::<Result<_, _>>()?;
        Ok(Some(encoded).filter(|encoded| !encoded.is_empty()))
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
        Some("io-wait" | "memory-stall" | "paging-wait" | "steal-time") => Some("ns"),
        Some("io-bytes") => Some("B"),
        _ => first.and_then(|one| one.unit.as_deref()),
    };
    Event {
        name: escape_cell(name.as_bytes()),
        unit: escape_cell(unit.unwrap_or_default().as_bytes()),
        scale: first.and_then(|one| one.scale),
        scope: first.map(|one| one.scope).unwrap_or_default(),
        limitation: encoded.iter().find_map(|one| one.limitation.clone()),
        is_operand: false,
        frequency: Frequency::Any,
        follows_slots: encoded.iter().any(|one| one.follows_slots),
        encodings: encoded.into_iter().map(|one| one.encoding).collect(),
        modifiers,
        generic,
        group: None,
        tool_time: None,
        is_per_core: false,
        filter: None,
    }
}
