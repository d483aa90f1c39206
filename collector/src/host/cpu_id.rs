//! The CPU's model, spelled as perf spells it in `PERF_CPUID` and in its event tables.

use std::{env, fmt, str::FromStr};

use regex_automata::{nfa::thompson, nfa::thompson::pikevm::PikeVM, util::syntax};

use super::{read_field, read_line};
use crate::{
    error::{Failure, Result},
    text::escape_os,
};

const OVERRIDE: &str = "COLLECTOR_CPUID";
const MAX_PATTERN_BYTES: usize = 1 << 16;

/// The bits of an arm64 MIDR that give a part's variant, and its revision.
const ARM_VERSION: u32 = 0x00f0_000f;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CpuId {
    X86 { vendor: String, family: u32, model: u32, stepping: u32 },
    Arm { midr: u32 },
}

impl CpuId {
    /// `None` on a CPU that does not say what it is.
    pub fn of_this_machine() -> Result<Option<Self>> {
        match env::var_os(OVERRIDE).filter(|id| !id.is_empty()) {
            Some(id) => {
                let parsed = id.to_string_lossy().parse();
                parsed.map(Some).map_err(|error: Failure| error.within(OVERRIDE))
            }
            None => Ok(Self::detect()),
        }
    }

    fn detect() -> Option<Self> {
        if let Some(midr) = read_line("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1") {
            return midr.parse().ok();
        }
        let field = |key| read_field("/proc/cpuinfo", key);
        Some(Self::X86 {
            vendor: field("vendor_id")?,
            family: field("cpu family")?.parse().ok()?,
            model: field("model")?.parse().ok()?,
            stepping: field("stepping")?.parse().unwrap_or(0),
        })
    }

    /// The directory of its event tables.
    pub fn architecture(&self) -> &'static str {
        match self {
            Self::X86 { .. } => "x86",
            Self::Arm { .. } => "arm64",
        }
    }

    /// Whether a regular expression matches the whole id, or the id without its stepping.
    pub fn matches_regex(&self, pattern: &str) -> Result<bool> {
        let regex = PikeVM::builder()
            .syntax(syntax::Config::new().unicode(false).utf8(false).case_insensitive(true))
            .thompson(thompson::Config::new().utf8(false).nfa_size_limit(Some(MAX_PATTERN_BYTES)))
            .build(&format!("^(?:{pattern})$"))
            .map_err(|_| {
                Failure::event(format!("{} is not a valid pattern of CPUs", escape_os(pattern)))
            })?;
        let id = self.to_string();
        let without_stepping = id.rsplit_once('-').map_or(id.as_str(), |(model, _)| model);
        let mut cache = regex.create_cache();
        Ok(regex.is_match(&mut cache, &id) || regex.is_match(&mut cache, without_stepping))
    }

    /// Whether a pattern of the kernel's tables matches. On arm64 it is a MIDR, which stands for
    /// that version of a part and all later ones.
    pub fn matches(&self, pattern: &str) -> Result<bool> {
        match (self, pattern.parse()) {
            (&Self::Arm { midr }, Ok(Self::Arm { midr: first })) => {
                Ok(midr & !ARM_VERSION == first & !ARM_VERSION && midr >= first)
            }
            _ => self.matches_regex(pattern),
        }
    }
}

impl FromStr for CpuId {
    type Err = Failure;

    fn from_str(text: &str) -> Result<Self> {
        let hex = |digits: &str| u32::from_str_radix(digits, 16).ok();
        let x86 = |vendor: &str, family: &str, model: &str, stepping: &str| {
            Some(Self::X86 {
                vendor: Some(vendor).filter(|name| name.chars().all(char::is_alphanumeric))?.into(),
                family: family.parse().ok()?,
                model: hex(model)?,
                stepping: hex(stepping)?,
            })
        };
        let id = match text.trim().split('-').collect::<Vec<_>>()[..] {
            [midr] => {
                midr.to_lowercase().strip_prefix("0x").and_then(hex).map(|midr| Self::Arm { midr })
            }
            [vendor, family, model] => x86(vendor, family, model, "0"),
            [vendor, family, model, stepping] => x86(vendor, family, model, stepping),
            _ => None,
        };
        id.ok_or_else(|| {
            Failure::usage(format!("{} is not a CPU id", escape_os(text))).with_hint(
                "write VENDOR-FAMILY-MODEL-STEPPING, as in GenuineIntel-6-8F-8 or \
                 AuthenticAMD-25-11-1, or an arm64 MIDR, as in 0x410fd4f0",
            )
        })
    }
}

impl fmt::Display for CpuId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::X86 { vendor, family, model, stepping } => {
                write!(f, "{vendor}-{family}-{model:X}-{stepping:X}")
            }
            Self::Arm { midr } => write!(f, "{midr:#010x}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(id: &str, pattern: &str) -> bool {
        id.parse::<CpuId>().unwrap().matches(pattern).unwrap()
    }

    #[test]
    fn a_pattern_matches_the_whole_id_and_the_stepping_only_if_it_has_one() {
        assert!(matches("GenuineIntel-6-55-4", "GenuineIntel-6-55-[01234]"));
        assert!(!matches("GenuineIntel-6-55-7", "GenuineIntel-6-55-[01234]"));
        assert!(matches("genuineintel-6-8f-8", "GenuineIntel-6-8F"));
        assert!(!matches(
            "AuthenticAMD-25-11-1",
            "AuthenticAMD-25-([245][[:xdigit:]]|[[:xdigit:]])"
        ));
        assert!(matches(
            "AuthenticAMD-25-01-1",
            "AuthenticAMD-25-([245][[:xdigit:]]|[[:xdigit:]])"
        ));
    }

    #[test]
    fn a_midr_matches_its_part_from_that_version_on() {
        assert!(matches("0x00000000411fd490", "0x410fd493"));
        assert!(!matches("0x410fd492", "0x410fd493"));
        assert!(!matches("0x410fd4f0", "0x00000000410fd490"));
    }

    #[test]
    fn what_is_not_an_id_is_refused_with_examples() {
        for text in ["", "zen4", "GenuineIntel-6", "A-6-8F-8-1", "0x1410fd4900", "\u{1b}-6-1"] {
            assert!(text.parse::<CpuId>().unwrap_err().to_string().contains("GenuineIntel-6-8F-8"));
        }
    }
}
