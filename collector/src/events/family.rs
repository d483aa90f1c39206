//! Our own tables, one for each family of CPUs. They are the files in the crate's `cpus` directory,
//! whose README gives the format.

use std::{collections::BTreeMap, sync::LazyLock};

use serde::Deserialize;

use super::{Frequency, definition::Definition};
use crate::host::cpu_id::CpuId;

/// Each file's name without its ending, and its text.
const FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/cpus.rs"));

/// The table that all others extend. It is all that is known of a CPU that has none of its own.
const BASE: &str = "any";

static PARSED: LazyLock<BTreeMap<&str, File>> = LazyLock::new(|| {
    let parse = |text| toml::from_str(text).expect("a test parses every table");
    FILES.iter().map(|&(name, text)| (name, parse(text))).collect()
});

type Texts = BTreeMap<String, String>;
/// By name: the terms and the description.
type Events = BTreeMap<String, (String, String)>;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct File {
    title: String,
    aliases: Vec<String>,
    cpus: Option<String>,
    example: Option<String>,
    extends: Vec<String>,
    events: Events,
    unlisted_events: Events,
    formulas: Texts,
    unsupported: Texts,
    caveats: Texts,
    libpfm4_differs: Vec<String>,
    never_rare: Vec<String>,
    may_be_zero: Vec<String>,
}

/// A quantity that portable metrics are computed from, such as `slots` or `l2-misses`.
#[derive(Clone, Copy, Debug)]
pub enum Quantity {
    Formula { text: &'static str, caveat: Option<&'static str> },
    Unsupported { reason: &'static str },
}

#[derive(Clone, Debug)]
pub struct Family {
    pub name: &'static str,
    /// Its own file, then those that it extends. The first to define a name decides.
    files: Vec<&'static File>,
}

impl Family {
    fn with_name(name: &'static str) -> Self {
        let mut files = vec![&PARSED[name]];
        let mut next = 0;
        while let Some(&file) = files.get(next) {
            files.extend(file.extends.iter().map(|base| &PARSED[base.as_str()]));
            next += 1;
        }
        files.push(&PARSED[BASE]);
        Self { name, files }
    }

    /// Those that are for CPUs, and not only for other tables to extend.
    pub fn all() -> impl Iterator<Item = Self> {
        let for_cpus = PARSED.iter().filter(|(_, file)| file.cpus.is_some());
        for_cpus.map(|(name, _)| Self::with_name(name))
    }

    pub fn of(cpu: Option<&CpuId>) -> Self {
        let own = Self::all().find(|family| cpu.is_some_and(|cpu| family.has(cpu)));
        own.unwrap_or_else(|| Self::with_name(BASE))
    }

    fn has(&self, cpu: &CpuId) -> bool {
        let pattern = self.files[0].cpus.as_deref();
        pattern.is_some_and(|pattern| cpu.matches_regex(pattern).unwrap_or(false))
    }

    /// Its name for people, such as `AMD Zen 4`.
    pub fn title(&self) -> &'static str {
        &self.files[0].title
    }

    /// The names that `--cpu-model` takes for it.
    #[cfg(any(test, feature = "cli"))]
    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        [self.name].into_iter().chain(self.files[0].aliases.iter().map(String::as_str))
    }

    /// One of its CPUs.
    #[cfg(any(test, feature = "cli"))]
    pub fn example(&self) -> Option<CpuId> {
        self.files[0].example.as_ref()?.parse().ok()
    }

    /// `name` is in lower case.
    pub fn event(&self, name: &str) -> Option<Definition> {
        let (terms, description) = self
            .files
            .iter()
            .find_map(|file| file.events.get(name).or(file.unlisted_events.get(name)))?;
        Some(Definition {
            name: name.into(),
            terms: terms.clone(),
            description: description.clone(),
            ..Definition::default()
        })
    }

    pub fn event_names(&self) -> Vec<&'static str> {
        let all =
            self.files.iter().flat_map(|file| file.events.iter().chain(&file.unlisted_events));
        let mut names: Vec<_> = all.map(|(name, _)| name.as_str()).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    pub fn quantity(&self, name: &str) -> Option<Quantity> {
        self.files.iter().find_map(|file| match file.formulas.get(name) {
            Some(text) => {
                Some(Quantity::Formula { text, caveat: file.caveats.get(name).map(String::as_str) })
            }
            None => file.unsupported.get(name).map(|reason| Quantity::Unsupported { reason }),
        })
    }

    pub fn frequency(&self, event: &str) -> Frequency {
        let has = |names: &[String]| names.iter().any(|own| own == event);
        if self.files.iter().any(|file| has(&file.never_rare)) {
            Frequency::Constant
        } else if self.files.iter().any(|file| has(&file.may_be_zero)) {
            Frequency::Any
        } else {
            Frequency::Usual
        }
    }

    /// Whether libpfm4 is known to give this name another encoding than perf does.
    pub fn libpfm4_differs(&self, name: &str) -> bool {
        self.files.iter().any(|file| file.libpfm4_differs.iter().any(|own| own == name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_familys_example_is_of_that_family_alone() {
        assert!(Family::all().count() >= 17);
        for family in Family::all() {
            let cpu = family.example().unwrap();
            let matching = Family::all().filter(|other| other.has(&cpu));
            assert_eq!(Vec::from_iter(matching.map(|other| other.name)), [family.name]);
            assert!(!family.title().is_empty());
        }
    }

    #[test]
    fn server_cpus_have_their_families() {
        for (id, name) in [
            ("GenuineIntel-6-55-4", "skylakex"),
            ("GenuineIntel-6-55-B", "cascadelakex"),
            ("GenuineIntel-6-6C-1", "icelakex"),
            ("AuthenticAMD-23-1-2", "any"),
            ("AuthenticAMD-23-31-0", "zen2"),
            ("AuthenticAMD-25-1-1", "zen3"),
            ("AuthenticAMD-25-A0-2", "zen4"),
            ("AuthenticAMD-26-11-0", "zen5"),
            ("0x413fd0c1", "neoverse-n1"),
            ("0x410fd492", "neoverse-n2-r0p2"),
            ("0x410fd493", "neoverse-n2"),
            ("0x411fd490", "neoverse-n2"),
            ("0x410fd083", "any"),
        ] {
            assert_eq!(Family::of(Some(&id.parse().unwrap())).name, name, "{id}");
        }
    }
}
