//! What a name without a PMU means. It is tried as a generic event, a raw one, a sysfs alias, a
//! pair of numbers, a tracepoint, a name in the tables and one of libpfm4's, in that order.

use globset::GlobBuilder;
use perf_event_open_sys::bindings::{
    PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE, PERF_TYPE_RAW, PERF_TYPE_SOFTWARE,
};

use super::{
    Catalog, Encoding, Modifiers, ParseError, ToolTime,
    generic::{self, Generic},
    metrics::BuiltinMetric,
    pfm::EncodeError,
    pmu::{Encoded, IGNORED_TERMS, Pmu, raw_config},
    portable::Portable,
    syntax::{Span, Term, number},
};
use crate::text::{nearest, suggest};

const SEE_LIST: &str = "`collector list` shows this machine's events";

/// What a name means, before modifiers and `name=`.
#[derive(Default)]
pub(super) struct Meaning {
    /// For a tracepoint that a glob matched: its own name.
    pub matched: Option<String>,
    /// One for each PMU.
    pub encoded: Vec<Encoded>,
    pub modifiers: Modifiers,
}

impl From<Vec<Encoded>> for Meaning {
    fn from(encoded: Vec<Encoded>) -> Self {
        Self { encoded, ..Self::default() }
    }
}

impl Catalog {
    /// The meanings of a name, and the modifiers that follow its colon.
    pub(super) fn look_up<'a>(
        &self,
        head: Span<'a>,
        terms: &[Term<'a>],
    ) -> Result<(Vec<Meaning>, Option<Span<'a>>), ParseError> {
        let (first, rest) = head.split(':');
        if let Some(encoded) = self.generic(first.text).or_else(|| self.raw(first.text)) {
            if let Some(term) = terms.iter().find(|term| !IGNORED_TERMS.contains(&term.name.text)) {
                return Err(term
                    .name
                    .error(format!("{} accepts only the term name=", first.text))
                    .with_hint("to use other terms, name a PMU, as in cpu/event=0x3c,cmask=1/"));
            }
            return Ok((vec![encoded.into()], rest));
        }
        if let Some(encoded) = self.alias(first, terms)? {
            return Ok((vec![encoded.into()], rest));
        }
        if let Some((second, letters)) = rest.map(|rest| rest.split(':')) {
            if let (Some(Ok(kind)), Some(config)) =
                (number(first.text).map(u32::try_from), number(second.text))
            {
                return Ok((vec![self.numbered(kind, [config, 0, 0, 0]).into()], letters));
            }
            if let Some(tracepoints) = self.tracepoints(first, second)? {
                return Ok((tracepoints, letters));
            }
        }
        if rest.is_none_or(|rest| Modifiers::are_letters(rest.text))
            && let Some(encoded) = self.in_tables(first, terms)?
        {
            return Ok((vec![encoded.into()], rest));
        }
        if terms.iter().any(|term| !IGNORED_TERMS.contains(&term.name.text)) {
            return Err(self.no_pmu(head));
        }
        self.in_libpfm4(head).map(|(meaning, letters)| (vec![meaning], letters))
    }

    fn generic(&self, name: &str) -> Option<Vec<Encoded>> {
        Generic::named(name).map(|generic| self.encode_generic(generic))
    }

    fn encode_generic(&self, generic: Generic) -> Vec<Encoded> {
        let anywhere = |pmu: &str| Encoding {
            kind: generic.kind,
            configs: [generic.config, 0, 0, 0],
            pmu: pmu.into(),
            cpus: None,
        };
        let encodings = match generic.kind {
            PERF_TYPE_SOFTWARE => vec![anywhere("software")],
            generic::TYPE_LOST_TIME => vec![anywhere("collector")],
            _ if self.is_hybrid() => self.cores().map(|pmu| pmu.generic(generic, true)).collect(),
            _ => vec![anywhere(self.cores().next().map_or("cpu", |pmu| &pmu.name))],
        };
        encodings
            .into_iter()
            .map(|encoding| Encoded { encoding, generic: Some(generic), ..Encoded::default() })
            .collect()
    }

    fn raw(&self, name: &str) -> Option<Vec<Encoded>> {
        let mut encoded = self.encode_generic(Generic { kind: PERF_TYPE_RAW, config: 0 });
        let config = raw_config(name)?;
        for one in &mut encoded {
            one.encoding.configs[0] = config;
        }
        if self.is_hybrid() {
            for (one, pmu) in encoded.iter_mut().zip(self.cores()) {
                one.encoding.kind = pmu.kind;
            }
        }
        Some(encoded)
    }

    /// A sysfs alias without its PMU: on every core PMU, or else on the one other that has it,
    /// with all its instances.
    fn alias(
        &self,
        name: Span<'_>,
        terms: &[Term<'_>],
    ) -> Result<Option<Vec<Encoded>>, ParseError> {
        let mut pmus: Vec<_> =
            self.pmus.iter().filter(|pmu| pmu.alias(name.text).is_some()).collect();
        if pmus.iter().any(|pmu| pmu.is_core()) {
            pmus.retain(|pmu| pmu.is_core());
            if pmus.len() < self.cores().count() {
                let hint = format!(
                    "write {}/{}/ to count it only on the cores that have it",
                    pmus[0].name, name.text
                );
                return Err(name.error("not every core type has this event").with_hint(hint));
            }
        } else if let Some(second) = pmus.iter().find(|pmu| pmu.family() != pmus[0].family()) {
            let first = pmus[0];
            let message =
                format!("the PMUs {} and {} both have this event", first.family(), second.family());
            let hint = format!("name the PMU, as in {}/{}/", first.family(), name.text);
            return Err(name.error(message).with_hint(hint));
        }
        let mut all = vec![Term { name, value: None }];
        all.extend(terms);
        let encoded: Vec<_> =
            pmus.iter().map(|pmu| pmu.encode(&all, self.is_hybrid())).collect::<Result<_, _>>()?;
        Ok(Some(encoded).filter(|encoded| !encoded.is_empty()))
    }

    /// An event given by its type and configs.
    pub(super) fn numbered(&self, kind: u32, configs: [u64; 4]) -> Vec<Encoded> {
        if matches!(kind, PERF_TYPE_HARDWARE | PERF_TYPE_HW_CACHE | PERF_TYPE_SOFTWARE) {
            return self.encode_generic(Generic { kind, config: configs[0] });
        }
        let mut encoded = Encoded::default();
        match self.pmus.iter().find(|pmu| pmu.kind == kind) {
            Some(pmu) => encoded = pmu.unencoded(),
            None => {
                encoded.encoding.pmu = self.cores().next().map_or("cpu", |pmu| &pmu.name).into()
            }
        }
        encoded.encoding.kind = kind;
        encoded.encoding.configs = configs;
        vec![encoded]
    }

    /// `None` if no tracepoint subsystem has that name. It may then be a vendor event.
    fn tracepoints(
        &self,
        system: Span<'_>,
        event: Span<'_>,
    ) -> Result<Option<Vec<Meaning>>, ParseError> {
        let glob = |pattern: Span<'_>| {
            let glob = GlobBuilder::new(pattern.text).case_insensitive(true).build();
            glob.map(|glob| glob.compile_matcher()).map_err(|error| {
                pattern.error(format!("this is not a valid glob: {}", error.kind()))
            })
        };
        const MAX_NAME_BYTES: usize = 256;
        let Ok(tracefs) = self.tracefs() else { return Ok(None) };
        if system.text.len() + event.text.len() > MAX_NAME_BYTES {
            return Ok(None);
        }
        let systems = glob(system)?;
        let is_glob = |text: &str| text.contains(['*', '?', '[']);
        let found = tracefs.matching(&systems, &glob(event)?);
        if found.is_empty() {
            let Some(known) = tracefs.systems().into_iter().find(|name| systems.is_match(name))
            else {
                return Ok(None);
            };
            let similar = nearest(event.text, tracefs.directories_in(&known))
                .map(|name| format!("{known}:{name}"));
            let hint = suggest(
                similar,
                &format!("`collector list '{}:*'` shows those that exist", system.text),
            );
            let message = format!("no tracepoint matches {}:{}", system.text, event.text);
            return Err(event.error(message).with_hint(hint));
        }
        let meaning = |(name, id): (String, u64)| {
            let encoding = Encoding::tracepoint(id);
            let matched = (is_glob(system.text) || is_glob(event.text)).then_some(name);
            Meaning { matched, ..vec![Encoded { encoding, ..Encoded::default() }].into() }
        };
        Ok(Some(found.into_iter().map(meaning).collect()))
    }

    fn no_pmu(&self, name: Span<'_>) -> ParseError {
        let mut names: Vec<_> = self.pmus.iter().map(Pmu::family).collect();
        names.dedup();
        let hint =
            suggest(nearest(name.text, &names), &format!("its PMUs are {}", names.join(", ")));
        name.error(format!("this machine has no PMU named {}", name.text)).with_hint(hint)
    }

    pub(super) fn unknown(&self, name: Span<'_>, cause: EncodeError) -> ParseError {
        if ToolTime::named(name.text).is_some() {
            return name
                .error("this is a time that only `collector stat` measures, not an event")
                .with_hint("every report includes its duration, and cpu-clock gives CPU time");
        }
        if BuiltinMetric::named(name.text).is_some() || Portable::named(name.text).next().is_some()
        {
            return name
                .error(format!("{} is a metric, not an event", name.text))
                .with_hint("name it with -M by itself; a formula can name only events");
        }
        let (first, second) = name.split(':');
        let similar = match (second, self.tracefs.get()) {
            (Some(second), Some(Ok(tracefs))) => nearest(first.text, tracefs.systems())
                .map(|system| format!("{system}:{}", second.text)),
            _ => None,
        };
        let aliases = self.pmus.iter().flat_map(Pmu::aliases).map(String::as_str);
        let generic = generic::all_names();
        let known =
            generic.iter().map(String::as_str).chain(aliases).chain(self.vendor.event_names());
        let similar = similar.or_else(|| nearest(first.text, known).map(String::from));
        let mut otherwise = match cause {
            EncodeError::Malformed(why) => {
                let error = name.error(format!("libpfm4 refuses {}: {why}", name.text));
                let hint = similar.map(|similar| suggest(Some(similar), ""));
                return ParseError { hint: self.with_hint_for_tables(hint), ..error };
            }
            EncodeError::DiffersFromPerf => {
                let message = format!("libpfm4 encodes {} otherwise than perf does", name.text);
                return ParseError { hint: self.with_hint_for_tables(None), ..name.error(message) };
            }
            EncodeError::NotInstalled => format!(
                "libpfm4's own names need libpfm4, which is not installed (apt install libpfm4); \
                 {SEE_LIST}"
            ),
            EncodeError::Unknown => {
                format!("libpfm4 does not know it for this CPU either; {SEE_LIST}")
            }
        };
        if let (Some(_), Some(Err(error))) = (second, self.tracefs.get()) {
            otherwise = format!(
                "tracepoints need tracefs, which cannot be opened ({error}): run as root, or \
                 mount it so that this user can read it; {otherwise}"
            );
        }
        // A near miss of a generic name needs no tables.
        let is_generic = similar.as_ref().is_some_and(|similar| generic.contains(similar));
        let hint = Some(suggest(similar, &otherwise));
        let hint = if is_generic { hint } else { self.with_hint_for_tables(hint) };
        ParseError { hint, ..name.error(format!("unknown event {}", name.text)) }
    }

    /// Adds how to get the kernel's event tables, if they are missing.
    pub(crate) fn with_hint_for_tables(&self, hint: Option<String>) -> Option<String> {
        match (hint, self.vendor.hint_for_tables()) {
            (Some(hint), Some(more)) if hint.ends_with('?') => Some(format!("{hint} Or, {more}")),
            (Some(hint), Some(more)) => Some(format!("{hint}; {more}")),
            (hint, more) => hint.or(more),
        }
    }
}
