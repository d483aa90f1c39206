//! The PMUs that sysfs describes: their CPUs, their aliases, and where each term's bits go.

use std::path::{Path, PathBuf};

use perf_event_open_sys::bindings::PERF_TYPE_SOFTWARE;

use super::{
    Encoding, ParseError,
    generic::Generic,
    syntax::{Span, Term, number, parse_terms},
};
use crate::{
    host::{cpus::CpuSet, names_in, read_line},
    text::{nearest, suggest},
};

pub const DEVICES: &str = "/sys/bus/event_source/devices";

const CONFIGS: [&str; 4] = ["config", "config1", "config2", "config3"];

/// Terms that say nothing about what is counted: the name, and how perf would sample.
pub(super) const IGNORED_TERMS: [&str; 3] = ["name", "period", "freq"];

#[derive(Clone, Debug)]
pub struct Pmu {
    pub name: String,
    pub kind: u32,
    /// The CPUs of its core type, if it names them.
    pub cpus: Option<CpuSet>,
    /// It counts for a whole package, die or device, and is opened on one CPU of each.
    pub is_package_wide: bool,
    directory: PathBuf,
}

/// An encoding, and what sysfs says about its unit.
#[derive(Debug, Default)]
pub(super) struct Encoded {
    pub encoding: Encoding,
    pub unit: Option<String>,
    pub scale: Option<f64>,
    pub generic: Option<Generic>,
}

impl Pmu {
    pub fn all(devices: &Path) -> Vec<Self> {
        let read = |name: String| {
            let directory = devices.join(&name);
            let cpus =
                read_line(directory.join("cpus")).map(|list| list.parse().unwrap_or_default());
            Some(Self {
                kind: read_line(directory.join("type"))?.parse().ok()?,
                is_package_wide: cpus.is_none() && directory.join("cpumask").exists(),
                name,
                cpus,
                directory,
            })
        };
        names_in(devices).into_iter().filter_map(read).collect()
    }

    /// Whether it is the PMU of a CPU core, which counts the generic hardware events.
    pub fn is_core(&self) -> bool {
        self.name == "cpu" || self.cpus.is_some()
    }

    pub fn aliases(&self) -> Vec<String> {
        let describes_another = |name: &str| {
            [".unit", ".scale", ".per-pkg", ".snapshot"].iter().any(|ending| name.ends_with(ending))
        };
        let mut names = names_in(self.directory.join("events"));
        names.retain(|name| !describes_another(name));
        names
    }

    /// The alias's name as sysfs spells it.
    pub fn alias(&self, name: &str) -> Option<String> {
        self.aliases().into_iter().find(|alias| alias.eq_ignore_ascii_case(name))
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

    /// A generic event. On a hybrid CPU the upper half of `config` says which PMU is meant.
    pub(super) fn generic(&self, generic: Generic, hybrid: bool) -> Encoding {
        let config = generic.config | if hybrid { u64::from(self.kind) << 32 } else { 0 };
        Encoding { kind: generic.kind, configs: [config, 0, 0, 0], ..self.blank() }
    }

    /// Encodes `terms`. Aliases go first, so that the user's own terms replace theirs.
    pub(super) fn encode(&self, terms: &[Term<'_>], hybrid: bool) -> Result<Encoded, ParseError> {
        let mut encoded = Encoded { encoding: self.blank(), ..Encoded::default() };
        let formats = names_in(self.directory.join("format"));
        let is_field =
            |name: &str| formats.iter().any(|known| known == name) || CONFIGS.contains(&name);
        let terms = terms.iter().filter(|term| !IGNORED_TERMS.contains(&term.name.text));
        let (fields, names): (Vec<_>, Vec<_>) = terms.partition(|term| is_field(term.name.text));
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
                (None, Some(alias), ..) => self.expand(&alias, *name, &fields, &mut encoded)?,
                (None, _, Some(generic), _) => encoded.encoding = self.generic(generic, hybrid),
                (None, _, _, Some(config)) => encoded.encoding.configs[0] = config,
                _ => {
                    let known = formats.iter().cloned().chain(self.aliases());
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
            self.set_field(term, &mut encoded.encoding.configs)?;
        }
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
        if file(".per-pkg").is_some() || file(".snapshot").is_some() {
            return Err(package_wide(span, alias));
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
            self.set_field(&term, &mut encoded.encoding.configs).map_err(in_sysfs)?;
        }
        encoded.unit = file(".unit");
        encoded.scale = file(".scale").and_then(|scale| scale.parse().ok());
        Ok(())
    }

    /// Puts a term's value into the bits that its format file names, such as `config:0-7,32-35`.
    fn set_field(&self, term: &Term<'_>, configs: &mut [u64; 4]) -> Result<(), ParseError> {
        let name = term.name.text;
        let span = term.value.unwrap_or(term.name);
        let value = term.value.map_or(Some(1), |value| number(value.text));
        let mut value = value.ok_or_else(|| {
            span.error(format!("{name} needs a number of at most 64 bits, such as 50 or 0xa8"))
        })?;
        let format = read_line(self.directory.join("format").join(name))
            .unwrap_or_else(|| format!("{name}:0-63"));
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

pub(super) fn package_wide(span: Span<'_>, name: &str) -> ParseError {
    let message = format!(
        "{name} counts for a whole CPU package or device, so its counts cannot be attributed to a \
         cgroup"
    );
    span.error(message).with_hint("use Linux's own perf for it")
}
