//! CPU numbers and the kernel's lists of them.

use std::{collections::BTreeSet, fmt, str::FromStr};

use crate::error::{Error, Failure, Result};

/// Above any kernel's limit; it keeps a typo such as `0-4000000000` from filling memory.
const CPU_LIMIT: u32 = 65_536;

/// A CPU's number.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize,
)]
pub struct Cpu(pub u32);

impl fmt::Display for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A set of CPUs, written as the kernel writes it: `0-3,8`.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct CpuSet(BTreeSet<Cpu>);

impl CpuSet {
    /// The CPUs, in ascending order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Cpu> + '_ {
        self.0.iter().copied()
    }

    /// Whether `cpu` is in the set.
    pub fn contains(&self, cpu: Cpu) -> bool {
        self.0.contains(&cpu)
    }

    /// How many CPUs there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn and(&self, other: &Self) -> Self {
        Self(&self.0 & &other.0)
    }

    pub(crate) fn without(&self, other: &Self) -> Self {
        Self(&self.0 - &other.0)
    }

    /// The CPUs that can ever come online.
    pub(crate) fn possible() -> Result<Self> {
        Self::listed("possible")
    }

    /// One more than the highest possible number: the length of a table by CPU.
    pub(crate) fn limit() -> Result<u32> {
        Ok(Self::possible()?.iter().next_back().map_or(1, |last| last.0 + 1))
    }

    pub(crate) fn online() -> Result<Self> {
        Self::listed("online")
    }

    /// The CPUs that run without a tick, and that an interrupt from us would disturb.
    pub(crate) fn isolated() -> Self {
        Self::listed("nohz_full").unwrap_or_default()
    }

    fn listed(state: &str) -> Result<Self> {
        let path = format!("/sys/devices/system/cpu/{state}");
        let text = super::read_mounted(&path, "mount sysfs with `mount -t sysfs sysfs /sys`")?;
        String::from_utf8_lossy(&text).parse().map_err(|error: Error| {
            Failure::unsupported(format!("cannot read {path}")).with_cause(Failure::from(error))
        })
    }
}

impl FromIterator<Cpu> for CpuSet {
    fn from_iter<I: IntoIterator<Item = Cpu>>(cpus: I) -> Self {
        Self(cpus.into_iter().collect())
    }
}

impl FromStr for CpuSet {
    type Err = Error;

    fn from_str(list: &str) -> Result<Self, Error> {
        let mut ranges = BTreeSet::new();
        for part in list.split(',').map(str::trim) {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            match (first.trim().parse::<u32>(), last.trim().parse::<u32>()) {
                (Ok(first), Ok(last)) if first <= last && last < CPU_LIMIT => {
                    ranges.insert((first, last));
                }
                _ => {
                    let what = format!(
                        "{part:?} is not a CPU number below {CPU_LIMIT}, or an ascending range of \
                         them"
                    );
                    return Err(Failure::usage(what)
                        .with_hint("write a list such as 0-3,8")
                        .into());
                }
            }
        }
        // Each CPU is visited once, so that a list of many overlapping ranges stays cheap.
        let mut cpus = BTreeSet::new();
        let mut next = 0;
        for (first, last) in ranges {
            cpus.extend((first.max(next)..=last).map(Cpu));
            next = next.max(last + 1);
        }
        Ok(Self(cpus))
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cpus: Vec<_> = self.iter().collect();
        for (index, run) in cpus.chunk_by(|a, b| a.0 + 1 == b.0).enumerate() {
            f.write_str(if index == 0 { "" } else { "," })?;
            match run {
                [first, .., last] => write!(f, "{first}-{last}")?,
                _ => write!(f, "{}", run[0])?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_list_may_have_gaps_and_spaces() {
        let set: CpuSet = "8, 0-2,64-65\n".parse().unwrap();
        assert_eq!(set.iter().map(|cpu| cpu.0).collect::<Vec<_>>(), [0, 1, 2, 8, 64, 65]);
        assert_eq!(set.to_string(), "0-2,8,64-65");
    }

    #[test]
    fn a_malformed_or_absurd_list_is_refused() {
        for list in ["", "3-1", "a", "1,,2", "0-4000000000", "-1"] {
            assert!(list.parse::<CpuSet>().is_err(), "{list}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_set_survives_print_and_parse(cpus in prop::collection::vec(0..300u32, 1..200)) {
            let set: CpuSet = cpus.into_iter().map(Cpu).collect();
            prop_assert_eq!(set.to_string().parse::<CpuSet>().unwrap(), set);
        }
    }
}
