//! What a name without a PMU means. It is tried as a generic event, a raw one, a sysfs alias, a
//! pair of numbers, a tracepoint and a vendor's event, in that order.

use globset::GlobBuilder;
use perf_event_open_sys::bindings::{
    PERF_TYPE_HARDWARE, PERF_TYPE_HW_CACHE, PERF_TYPE_RAW, PERF_TYPE_SOFTWARE,
};

use super::{
    Catalog, Encoding, Mistake, Modifiers,
    generic::{self, Generic},
    pfm::{self, Refusal},
    pmu::{Encoded, NEUTRAL_TERMS, Pmu, package_wide, raw_config},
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
    ) -> Result<(Vec<Meaning>, Option<Span<'a>>), Mistake> {
        let (first, rest) = head.split(':');
        if let Some(encoded) = self.generic(first.text).or_else(|| self.raw(first.text)) {
            if let Some(term) = terms.iter().find(|term| !NEUTRAL_TERMS.contains(&term.name.text)) {
                return Err(term.name.mistake(format!("{} takes no term but name=; name a PMU to use others, as in cpu/event=0x3c,cmask=1/", first.text)));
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
                return Ok((vec![self.numbered(kind, [config, 0, 0, 0], head)?.into()], letters));
            }
            if let Some(tracepoints) = self.tracepoints(first, second)? {
                return Ok((tracepoints, letters));
            }
        }
        self.vendor(head).map(|(meaning, letters)| (vec![meaning], letters))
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
            generic::TYPE_OWN => vec![anywhere("collector")],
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
        let (config, kinds) = (raw_config(name)?, self.cores().map(|pmu| pmu.kind));
        for (one, kind) in encoded.iter_mut().zip(kinds).filter(|_| self.is_hybrid()) {
            one.encoding.kind = kind;
        }
        encoded.iter_mut().for_each(|one| one.encoding.configs[0] = config);
        Some(encoded)
    }

    /// A sysfs alias without its PMU: on every core PMU, or else on the one other that has it.
    fn alias(&self, name: Span<'_>, terms: &[Term<'_>]) -> Result<Option<Vec<Encoded>>, Mistake> {
        let mut owners: Vec<_> =
            self.pmus.iter().filter(|pmu| pmu.alias(name.text).is_some()).collect();
        if owners.iter().any(|pmu| pmu.is_core()) {
            owners.retain(|pmu| pmu.is_core());
            if owners.len() < self.cores().count() {
                return Err(name.mistake(format!("not every core type has this event; write {}/{}/ to count it on those cores alone", owners[0].name, name.text)));
            }
        } else if owners.iter().any(|pmu| pmu.is_package_wide) {
            return Err(name.mistake(package_wide(name.text)));
        } else if let [first, second, ..] = owners[..] {
            return Err(name.mistake(format!(
                "{0} and {1} both have this event; write {0}/{2}/",
                first.name, second.name, name.text
            )));
        }
        let mut all = vec![Term { name, value: None }];
        all.extend(terms.iter().map(|term| Term { ..*term }));
        let encoded: Vec<_> = owners
            .iter()
            .map(|pmu| pmu.encode(&all, self.is_hybrid()))
            .collect::<Result<_, _>>()?;
        Ok(Some(encoded).filter(|encoded| !encoded.is_empty()))
    }

    /// An event given by its type and configs.
    fn numbered(
        &self,
        kind: u32,
        configs: [u64; 4],
        place: Span<'_>,
    ) -> Result<Vec<Encoded>, Mistake> {
        if matches!(kind, PERF_TYPE_HARDWARE | PERF_TYPE_HW_CACHE | PERF_TYPE_SOFTWARE) {
            return Ok(self.encode_generic(Generic { kind, config: configs[0] }));
        }
        let encoding = match self.pmus.iter().find(|pmu| pmu.kind == kind) {
            Some(pmu) if pmu.is_package_wide => return Err(place.mistake(package_wide(place.text))),
            Some(pmu) => pmu.blank(),
            None => Encoding {
                pmu: self.cores().next().map_or("cpu", |pmu| &pmu.name).into(),
                ..Encoding::default()
            },
        };
        Ok(vec![Encoded { encoding: Encoding { kind, configs, ..encoding }, ..Encoded::default() }])
    }

    /// `None` if no system of tracepoints has that name, so that it may be a vendor's.
    fn tracepoints(
        &self,
        system: Span<'_>,
        event: Span<'_>,
    ) -> Result<Option<Vec<Meaning>>, Mistake> {
        let glob = |pattern: Span<'_>| {
            let glob = GlobBuilder::new(pattern.text).case_insensitive(true).build();
            glob.map(|glob| glob.compile_matcher())
                .map_err(|error| pattern.mistake(format!("this is not a glob: {}", error.kind())))
        };
        const LONGEST: usize = 256;
        let (Ok(tracefs), true) = (self.tracefs(), system.text.len() + event.text.len() <= LONGEST)
        else {
            return Ok(None);
        };
        let (systems, is_glob) = (glob(system)?, |text: &str| text.contains(['*', '?', '[']));
        let found = tracefs.matching(&systems, &glob(event)?);
        if found.is_empty() {
            let Some(known) = tracefs.systems().into_iter().find(|name| systems.is_match(name))
            else {
                return Ok(None);
            };
            let close = nearest(event.text, tracefs.directories_in(&known))
                .map(|name| format!("{known}:{name}"));
            let hint = suggest(
                close,
                &format!("`collector list '{}:*'` shows those that exist", system.text),
            );
            return Err(event
                .mistake(format!("no tracepoint matches {}:{}; {hint}", system.text, event.text)));
        }
        let meaning = |(name, id): (String, u64)| {
            let encoding = Encoding::tracepoint(id);
            let matched = (is_glob(system.text) || is_glob(event.text)).then_some(name);
            Meaning { matched, ..vec![Encoded { encoding, ..Encoded::default() }].into() }
        };
        Ok(Some(found.into_iter().map(meaning).collect()))
    }

    /// A name for libpfm4. It has modifiers of its own, so perf's are tried second.
    fn vendor<'a>(&self, head: Span<'a>) -> Result<(Meaning, Option<Span<'a>>), Mistake> {
        let (name, letters) = head.split_last(':');
        let letters = letters.filter(|letters| Modifiers::are_letters(letters.text));
        let (attr, letters) = match pfm::encode(head.text) {
            Ok(attr) => (attr, None),
            Err(refusal) => match letters.map(|_| pfm::encode(name.text)) {
                Some(Ok(attr)) => (attr, letters),
                _ => return Err(self.unknown(if letters.is_some() { name } else { head }, refusal)),
            },
        };
        let (exclude_user, exclude_kernel) = (attr.exclude_user() != 0, attr.exclude_kernel() != 0);
        let modifiers = Modifiers {
            exclude_user,
            exclude_kernel,
            exclude_hv: exclude_user || exclude_kernel,
            precise: attr.precise_ip() as u8,
            ..Modifiers::default()
        };
        Ok((
            Meaning { modifiers, ..self.numbered(attr.type_, pfm::configs(&attr), head)?.into() },
            letters,
        ))
    }

    fn unknown(&self, name: Span<'_>, refusal: Refusal) -> Mistake {
        if matches!(name.text, "duration_time" | "user_time" | "system_time") {
            return name.mistake("this is perf's own bookkeeping, not an event; reports give their duration, and cpu-clock gives CPU time");
        }
        let (first, second) = name.split(':');
        let close = match (second, self.tracefs.get()) {
            (Some(second), Some(Ok(tracefs))) => nearest(first.text, tracefs.systems())
                .map(|system| format!("{system}:{}", second.text)),
            _ => None,
        };
        let aliases = self.pmus.iter().filter(|pmu| !pmu.is_package_wide).flat_map(Pmu::aliases);
        let close =
            close.or_else(|| nearest(first.text, generic::all_names().into_iter().chain(aliases)));
        let mut otherwise = match refusal {
            Refusal::Malformed(why) => {
                return name.mistake(format!("libpfm4 refuses {}: {why}", name.text));
            }
            Refusal::NotInstalled => format!(
                "a vendor's name needs libpfm4, which is not installed (apt install libpfm4); {SEE_LIST}"
            ),
            Refusal::Unknown => format!("libpfm4 does not have it for this CPU either; {SEE_LIST}"),
        };
        if let (Some(_), Some(Err(error))) = (second, self.tracefs.get()) {
            otherwise = format!(
                "a tracepoint needs tracefs, which cannot be opened ({error}): run as root, or mount it readable; {otherwise}"
            );
        }
        name.mistake(format!("unknown event {}; {}", name.text, suggest(close, &otherwise)))
    }
}
