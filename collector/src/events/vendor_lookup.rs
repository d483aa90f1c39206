//! From a vendor's name for an event to its encodings: by the tables, or else by libpfm4.

use super::{
    Catalog, Modifiers, ParseError,
    definition::Definition,
    event::{Limitation, Scope},
    lookup::Meaning,
    pfm::{self, EncodeError},
    pmu::{Encoded, IGNORED_TERMS, Pmu},
    syntax::{Span, Term, parse_terms},
};

impl Catalog {
    fn definitions(&self, name: Span<'_>) -> Result<Vec<Definition>, ParseError> {
        self.vendor.definitions(name.text).map_err(|failure| name.failure(failure))
    }

    /// The event of that name in the tables, on every PMU that counts it.
    pub(super) fn in_tables(
        &self,
        name: Span<'_>,
        terms: &[Term<'_>],
    ) -> Result<Option<Vec<Encoded>>, ParseError> {
        let definitions = self.definitions(name)?;
        let Some(first) = definitions.first() else { return Ok(None) };
        if let Some(family) = first.pmu.as_deref().filter(|pmu| !pmu.starts_with("cpu_")) {
            let instances = self.pmus_named(family);
            if instances.is_empty() {
                return Ok(Some(vec![absent(family)]));
            }
            let encode = |pmu| self.encode_definition(pmu, first, terms);
            return instances.into_iter().map(encode).collect::<Result<_, _>>().map(Some);
        }
        if self.cores().next().is_none() {
            let cpu = self.vendor.cpu().map_err(|failure| name.failure(failure))?;
            return Ok(Some(vec![self.encode_definition(&Pmu::assumed(cpu), first, terms)?]));
        }
        let encode = |pmu| match self.definition_on(pmu, &definitions) {
            Some(definition) => self.encode_definition(pmu, definition, terms),
            None => Err(self.on_some_cores_only(name, first.pmu.as_deref())),
        };
        self.cores().map(encode).collect::<Result<_, _>>().map(Some)
    }

    fn on_some_cores_only(&self, name: Span<'_>, pmu: Option<&str>) -> ParseError {
        let pmu = pmu.unwrap_or("PMU");
        let hint = format!("write {pmu}/{}/ to count it only on the cores that have it", name.text);
        name.error("not every core type has this event").with_hint(hint)
    }

    fn definition_on<'a>(&self, pmu: &Pmu, all: &'a [Definition]) -> Option<&'a Definition> {
        all.iter().find(|definition| match &definition.pmu {
            Some(name) => pmu.is_named(name),
            // The tables are those of one core type, and do not say which.
            None => pmu.is_core() && !self.is_hybrid(),
        })
    }

    /// Encodes the terms of `pmu/terms/`, of which one may be a vendor's name.
    pub(super) fn encode_terms(
        &self,
        pmu: &Pmu,
        terms: &[Term<'_>],
    ) -> Result<Encoded, ParseError> {
        let is_unknown = |term: &Term<'_>| term.value.is_none() && !pmu.knows(term.name.text);
        let Some(index) = terms.iter().position(is_unknown) else {
            return pmu.encode(terms, self.is_hybrid());
        };
        let name = terms[index].name;
        let others = [&terms[..index], &terms[index + 1..]].concat();
        match self.definition_on(pmu, &self.definitions(name)?) {
            Some(definition) => self.encode_definition(pmu, definition, &others),
            None => pmu.encode(terms, self.is_hybrid()),
        }
    }

    /// The user's own `terms` replace the definition's.
    fn encode_definition(
        &self,
        pmu: &Pmu,
        definition: &Definition,
        terms: &[Term<'_>],
    ) -> Result<Encoded, ParseError> {
        let is_field = |term: &&Term<'_>| {
            IGNORED_TERMS.contains(&term.name.text) || pmu.has_field(term.name.text)
        };
        if let Some(term) = terms.iter().find(|term| !is_field(term)) {
            let message = format!("{} has no term {}", pmu.name, term.name.text);
            return Err(term.name.error(message).with_hint("write each event separately"));
        }
        let own = parse_terms(&definition.terms).unwrap_or_default();
        let is_encodable = !own.is_empty()
            && own.iter().all(|term| is_field(&term))
            && pmu.encode(&own, false).is_ok();
        let mut encoded = match is_encodable {
            true => pmu.encode(&[&own, terms].concat(), false)?,
            false => {
                let reason = format!("the PMU ({}) does not take {}", pmu.name, definition.terms);
                Encoded { limitation: Some(Limitation::Unsupported(reason)), ..pmu.unencoded() }
            }
        };
        if pmu.is_known_to_lack(encoded.encoding.configs[0]) {
            let reason = format!("the PMU ({}) does not implement it", pmu.name);
            encoded.limitation = Some(Limitation::Unsupported(reason));
        }
        encoded.unit.clone_from(&definition.unit);
        encoded.scale = definition.scale;
        Ok(encoded)
    }

    /// Looks a name up in libpfm4. That library has modifiers of its own, which are tried before
    /// perf's.
    pub(super) fn in_libpfm4<'a>(
        &self,
        head: Span<'a>,
    ) -> Result<(Meaning, Option<Span<'a>>), ParseError> {
        let (name, letters) = head.split_last(':');
        let letters = letters.filter(|letters| Modifiers::are_letters(letters.text));
        if let Some(meaning) =
            self.instead_of_libpfm4(if letters.is_some() { name } else { head })?
        {
            return Ok((meaning, letters));
        }
        let (attr, letters) = match pfm::encode(head.text) {
            Ok(attr) => (attr, None),
            Err(cause) => match letters.map(|_| pfm::encode(name.text)) {
                Some(Ok(attr)) => (attr, letters),
                _ => return Err(self.unknown(if letters.is_some() { name } else { head }, cause)),
            },
        };
        let encoded = self.numbered(attr.type_, pfm::configs(&attr));
        if encoded.len() < self.cores().count()
            && encoded[0].scope != Scope::Package
            && !encoded[0].encoding.is_software()
            && !head.text.contains("::")
        {
            return Err(head.error("libpfm4 encodes this event for one core type only").with_hint(
                "use perf's name with --event-tables, or write libpfm4's PMU::EVENT to count it \
                 only on the cores of that type",
            ));
        }
        let exclude_user = attr.exclude_user() != 0;
        let exclude_kernel = attr.exclude_kernel() != 0;
        let modifiers = Modifiers {
            exclude_user,
            exclude_kernel,
            exclude_hv: exclude_user || exclude_kernel,
            precise: attr.precise_ip() as u8,
            ..Modifiers::default()
        };
        Ok((Meaning { modifiers, ..encoded.into() }, letters))
    }

    /// libpfm4 takes `EVENT:MASK` for perf's `EVENT.MASK`, and encodes a few such names otherwise.
    /// So the tables answer where they can, and those few are refused where they cannot.
    fn instead_of_libpfm4(&self, name: Span<'_>) -> Result<Option<Meaning>, ParseError> {
        let dotted = name.text.replacen(':', ".", 1).to_lowercase();
        let dotted = Span { text: &dotted, ..name };
        if !name.text.contains("::")
            && let Some(encoded) = self.in_tables(dotted, &[])?
        {
            return Ok(Some(encoded.into()));
        }
        let family = self.vendor.family().map_err(|failure| name.failure(failure))?;
        if family.libpfm4_differs(dotted.split(':').0.text) {
            return Err(self.unknown(name, EncodeError::DiffersFromPerf));
        }
        Ok(None)
    }
}

/// An event of a package-wide PMU that this machine does not have.
fn absent(pmu: &str) -> Encoded {
    let reason = format!("this machine has no PMU named {pmu}");
    let mut encoded = Encoded { scope: Scope::Package, ..Encoded::default() };
    encoded.encoding.pmu = pmu.into();
    encoded.limitation = Some(Limitation::Unsupported(reason));
    encoded
}
