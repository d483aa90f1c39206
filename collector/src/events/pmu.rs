//! The PMUs that sysfs describes: their CPUs, their aliases, and where each term's bits go.

use std::{
    cell::OnceCell,
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use perf_event_open_sys::bindings::{PERF_TYPE_RAW, PERF_TYPE_SOFTWARE};

use super::{
    Encoding, ParseError,
    event::{Limitation, Scope},
    generic::Generic,
    syntax::{Span, Term, number, parse_terms},
};
use crate::{
    host::{cpu_id::CpuId, cpus::CpuSet, names_in, read_line},
    text::{nearest, suggest},
};

pub const DEVICES: &str = "/sys/bus/event_source/devices";

const CONFIGS: [&str; 4] = ["config", "config1", "config2", "config3"];

/// Terms that say nothing about what is counted: the name, and how perf would sample.
pub(super) const IGNORED_TERMS: [&str; 3] = ["name", "period", "freq"];

/// The formats that the kernel gives a core's PMU, for a machine that has none to ask.
const X86_FORMATS: [(&str, &str); 9] = [
    ("event", "config:0-7,32-35"),
    ("umask", "config:8-15"),
    ("edge", "config:18"),
    ("any", "config:21"),
    ("inv", "config:23"),
    ("cmask", "config:24-31"),
    ("offcore_rsp", "config1:0-63"),
    ("ldlat", "config1:0-15"),
    ("frontend", "config1:0-23"),
];
const ARM_FORMATS: [(&str, &str); 1] = [("event", "config:0-15")];

#[derive(Clone, Debug)]
pub struct Pmu {
    pub name: String,
    pub kind: u32,
    /// The CPUs of its core type, if it names them, or those that a package-wide PMU is opened on.
    pub cpus: Option<CpuSet>,
    /// It counts for a whole package, die or device, and is opened on one CPU of each.
    pub is_package_wide: bool,
    directory: PathBuf,
    formats: OnceCell<BTreeMap<String, String>>,
    aliases: OnceCell<Vec<String>>,
}

/// An encoding, and what else its PMU or its table says about it.
#[derive(Debug, Default)]
pub(super) struct Encoded {
    pub encoding: Encoding,
    pub unit: Option<String>,
    pub scale: Option<f64>,
    pub generic: Option<Generic>,
    pub scope: Scope,
    pub limitation: Option<Limitation>,
    pub follows_slots: bool,
}

impl Pmu {
    pub fn all(devices: &Path) -> Vec<Self> {
        let read = |name: String| {
            let directory = devices.join(&name);
            let list = |file| Some(read_line(directory.join(file))?.parse().unwrap_or_default());
            let cpus = list("cpus");
            let cpumask = list("cpumask");
            Some(Self {
                kind: read_line(directory.join("type"))?.parse().ok()?,
                is_package_wide: cpus.is_none() && cpumask.is_some(),
                name,
                cpus: cpus.or(cpumask),
                directory,
                formats: OnceCell::new(),
                aliases: OnceCell::new(),
            })
        };
        names_in(devices).into_iter().filter_map(read).collect()
    }

    /// The PMU that such a CPU would have. On a machine with none, a vendor's event is then not
    /// supported, as a generic one is, rather than unknown.
    pub(super) fn assumed(cpu: Option<&CpuId>) -> Self {
        let formats = match cpu {
            Some(CpuId::Arm { .. }) => &ARM_FORMATS[..],
            _ => &X86_FORMATS,
        };
        let formats = formats.iter().map(|&(name, bits)| (name.into(), bits.into()));
        Self {
            name: "cpu".into(),
            kind: PERF_TYPE_RAW,
            cpus: None,
            is_package_wide: false,
            directory: Path::new(DEVICES).join("cpu"),
            formats: BTreeMap::from_iter(formats).into(),
            aliases: Vec::new().into(),
        }
    }

    /// Its name without the number of its instance: `uncore_imc` for `uncore_imc_0`.
    pub fn family(&self) -> &str {
        match self.name.rsplit_once('_') {
            Some((family, number)) if self.is_package_wide && number.parse::<u32>().is_ok() => {
                family
            }
            _ => &self.name,
        }
    }

    /// perf takes `uncore_imc` and `imc` for `uncore_imc_0`, `uncore_imc_1` and so on.
    pub(super) fn is_named(&self, name: &str) -> bool {
        let family = self.family();
        [&self.name, family, family.trim_start_matches("uncore_")]
            .iter()
            .any(|own| own.eq_ignore_ascii_case(name))
    }

    fn formats(&self) -> &BTreeMap<String, String> {
        self.formats.get_or_init(|| {
            let directory = self.directory.join("format");
            let read = |name: String| Some((name.clone(), read_line(directory.join(name))?));
            names_in(&directory).into_iter().filter_map(read).collect()
        })
    }

    pub(super) fn has_field(&self, name: &str) -> bool {
        self.formats().contains_key(name) || CONFIGS.contains(&name)
    }

    /// Whether a term means something to it without any table.
    pub(super) fn knows(&self, term: &str) -> bool {
        self.has_field(term)
            || IGNORED_TERMS.contains(&term)
            || self.alias(term).is_some()
            || Generic::named(term).is_some()
            || raw_config(term).is_some()
    }

    /// An arm64 PMU opens any event number, and counts 0 for one that it does not implement. Of
    /// the architecture's common events, sysfs has an alias for those that it does.
    pub(super) fn is_known_to_lack(&self, config: u64) -> bool {
        let is_it = |alias: &String| {
            let definition = self.definition(alias).unwrap_or_default();
            definition.strip_prefix("event=").and_then(number) == Some(config)
        };
        // The kernel hides the alias of an event that can only be counted for another.
        const CHAIN: u64 = 0x1e;
        self.name.starts_with("armv")
            && (1..0x40).contains(&config)
            && config != CHAIN
            && !self.aliases().iter().any(is_it)
    }

    /// The width of an arm64 core's pipeline, if the core tells it.
    pub(super) fn slots_per_cycle(&self) -> Option<u64> {
        number(&read_line(self.directory.join("caps/slots"))?).filter(|&slots| slots > 0)
    }

    /// Whether it is the PMU of a CPU core, which counts the generic hardware events.
    pub fn is_core(&self) -> bool {
        self.name == "cpu" || (self.cpus.is_some() && !self.is_package_wide)
    }

    pub fn aliases(&self) -> &[String] {
        let describes_another = |name: &str| {
            [".unit", ".scale", ".per-pkg", ".snapshot"].iter().any(|ending| name.ends_with(ending))
        };
        self.aliases.get_or_init(|| {
            let mut names = names_in(self.directory.join("events"));
            names.retain(|name| !describes_another(name));
            names
        })
    }

    /// The alias's name as sysfs spells it.
    pub fn alias(&self, name: &str) -> Option<&String> {
        self.aliases().iter().find(|alias| alias.eq_ignore_ascii_case(name))
    }

    /// The terms that an alias stands for.
    pub fn definition(&self, alias: &str) -> Option<String> {
        read_line(self.directory.join("events").join(alias))
    }

    pub(super) fn blank(&self) -> Encoding {
        Encoding {
            kind: self.kind,
            configs: [0; 4],
            pmu: self.name.clone(),
            cpus: self.cpus.clone(),
        }
    }

    /// An event of this PMU, before any term.
    pub(super) fn unencoded(&self) -> Encoded {
        let scope = if self.is_package_wide { Scope::Package } else { Scope::Thread };
        Encoded { encoding: self.blank(), scope, ..Encoded::default() }
    }

    /// A generic event. On a hybrid CPU the upper half of `config` says which PMU is meant.
    pub(super) fn generic(&self, generic: Generic, hybrid: bool) -> Encoding {
        let config = generic.config | if hybrid { u64::from(self.kind) << 32 } else { 0 };
        Encoding { kind: generic.kind, configs: [config, 0, 0, 0], ..self.blank() }
    }

    /// Encodes `terms`. Aliases go first, so that the user's own terms replace theirs.
    pub(super) fn encode(&self, terms: &[Term<'_>], hybrid: bool) -> Result<Encoded, ParseError> {
        let mut encoded = self.unencoded();
        let terms = terms.iter().filter(|term| !IGNORED_TERMS.contains(&term.name.text));
        let (fields, names): (Vec<&Term<'_>>, Vec<&Term<'_>>) =
            terms.partition(|term| self.has_field(term.name.text));
        if let Some(second) =
            names.get(1).filter(|_| names.iter().all(|term| self.alias(term.name.text).is_some()))
        {
            return Err(second
                .name
                .error("this is a second event between one pair of slashes")
                .with_hint("write each event separately, as PMU/EVENT/"));
        }
        for Term { name, value } in names {
            let generic = Generic::named(name.text)
                .filter(|generic| self.is_core() && generic.kind != PERF_TYPE_SOFTWARE);
            match (value, self.alias(name.text), generic, raw_config(name.text)) {
                (None, Some(alias), ..) => self.expand(alias, *name, &fields, &mut encoded)?,
                (None, _, Some(generic), _) => encoded.encoding = self.generic(generic, hybrid),
                (None, _, _, Some(config)) => encoded.encoding.configs[0] = config,
                _ => {
                    let formats = Vec::from_iter(self.formats().keys().cloned());
                    let known = formats.iter().chain(self.aliases());
                    let terms = format!(
                        "the terms of this PMU are {}",
                        [&formats[..], &["config".into(), "name".into()]].concat().join(", ")
                    );
                    let hint = suggest(nearest(name.text, known), &terms);
                    let message = format!("{} has no term or event {}", self.name, name.text);
                    return Err(name.error(message).with_hint(hint));
                }
            }
            // With further terms, or on only one of the core types, it is another event.
            encoded.generic = generic.filter(|_| fields.is_empty() && !hybrid);
        }
        for term in fields {
            self.set_field(term, &mut encoded)?;
        }
        // Intel's PERF_METRICS register has pseudo-events with code 0 and a unit mask from 0x80.
        encoded.follows_slots =
            encoded.encoding.configs[0] & 0x80ff == 0x8000 && self.alias("slots").is_some();
        Ok(encoded)
    }

    fn expand(
        &self,
        alias: &str,
        span: Span<'_>,
        given: &[&Term<'_>],
        encoded: &mut Encoded,
    ) -> Result<(), ParseError> {
        let file = |ending: &str| self.definition(&format!("{alias}{ending}"));
        if file(".snapshot").is_some() || (file(".per-pkg").is_some() && !self.is_package_wide) {
            return Err(span
                .error(format!("{alias} is a reading of a whole CPU package, not a count"))
                .with_hint("use Linux's own perf for it"));
        }
        let definition = file("").unwrap_or_default();
        let in_sysfs = |inner: ParseError| ParseError {
            at: span.at,
            message: format!("sysfs defines {alias} as {definition}: {}", inner.message),
            ..inner
        };
        for term in parse_terms(&definition).map_err(in_sysfs)? {
            let name = term.name.text;
            if IGNORED_TERMS.contains(&name) || given.iter().any(|own| own.name.text == name) {
                continue;
            }
            if term.value.is_some_and(|value| value.text == "?") {
                return Err(span
                    .error(format!("{alias} needs a value for {name}"))
                    .with_hint(format!("add the term {name}=N")));
            }
            self.set_field(&term, encoded).map_err(in_sysfs)?;
        }
        encoded.unit = file(".unit");
        encoded.scale = file(".scale").and_then(|scale| scale.parse().ok());
        Ok(())
    }

    /// Puts a term's value into the bits that its format file names, such as `config:0-7,32-35`.
    fn set_field(&self, term: &Term<'_>, encoded: &mut Encoded) -> Result<(), ParseError> {
        let name = term.name.text;
        let span = term.value.unwrap_or(term.name);
        let value = term.value.map_or(Some(1), |value| number(value.text));
        let mut value = value.ok_or_else(|| {
            span.error(format!("{name} needs a number of at most 64 bits, such as 50 or 0xa8"))
        })?;
        match (name, value) {
            ("any", 1..) if self.is_core() => encoded.scope = Scope::Core,
            ("ldlat", 1..) if self.is_core() => encoded.limitation = Some(Limitation::SamplingOnly),
            _ => {}
        }
        let configs = &mut encoded.encoding.configs;
        let format = self.formats().get(name).cloned().unwrap_or_else(|| format!("{name}:0-63"));
        let (config, bits) = bits_of(&format)
            .ok_or_else(|| span.error(format!("cannot read the format of {name}: {format}")))?;
        for &bit in &bits {
            configs[config] = configs[config] & !(1 << bit) | (value & 1) << bit;
            value >>= 1;
        }
        if value != 0 {
            let width = bits.len();
            let message = format!("{} is too large for {name}'s {width} bits", span.text);
            let maximum = (1u64 << width) - 1;
            return Err(span.error(message).with_hint(format!("the maximum is {maximum:#x}")));
        }
        Ok(())
    }
}

fn bits_of(format: &str) -> Option<(usize, Vec<u32>)> {
    let (config, ranges) = format.split_once(':')?;
    // Ranges of bits are written as lists of CPUs are.
    let bits: Vec<_> = ranges.parse::<CpuSet>().ok()?.iter().map(|bit| bit.0).collect();
    let config = CONFIGS.iter().position(|&name| name == config)?;
    bits.iter().all(|&bit| bit < 64).then_some((config, bits))
}

/// The number in `r01a8` or `r0x1a8`.
pub(super) fn raw_config(name: &str) -> Option<u64> {
    let digits = name.strip_prefix('r')?;
    let digits = digits.strip_prefix("0x").unwrap_or(digits);
    digits
        .bytes()
        .all(|byte| byte.is_ascii_hexdigit())
        .then(|| u64::from_str_radix(digits, 16).ok())?
}
