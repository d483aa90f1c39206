//! The metrics that have the same name and meaning on every CPU. Each family's table says how to
//! count the quantities in their formulas.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Portable {
    pub name: &'static str,
    pub group: Option<&'static str>,
    pub heading: &'static str,
    pub unit: &'static str,
    pub formula: &'static str,
    /// What it is a share or a rate of. Unlike the metric itself, that can be summed over time.
    pub amount: Option<&'static str>,
    pub description: &'static str,
}

pub const TOPDOWN: &str = "topdown";
pub const MEMORY: &str = "memory";

/// The only member of `topdown` that is left out where the CPU cannot give it.
pub const SMT_CONTENTION: &str = "smt-contention";

pub const GROUPS: [(&str, &str); 4] = [
    (TOPDOWN, "where the pipeline's slots go"),
    ("cache", "cache misses per 1000 instructions"),
    ("tlb", "page walks per 1000 instructions"),
    (MEMORY, "reads from DRAM"),
];

macro_rules! share {
    ($name:literal, $heading:literal, $description:literal) => {
        Portable {
            name: $name,
            group: Some(TOPDOWN),
            heading: $heading,
            unit: "%",
            // The events are not read at one instant, so a difference can be just below 0.
            formula: concat!("100 * max(", $name, "-slots, 0) / slots"),
            amount: Some(concat!($name, "-slots")),
            description: $description,
        }
    };
}

macro_rules! mpki {
    ($name:literal, $group:expr, $heading:literal, $quantity:literal, $what:literal) => {
        Portable {
            name: $name,
            group: $group,
            heading: $heading,
            unit: "misses/1000 instructions",
            formula: concat!("1000 * ", $quantity, " / instructions"),
            amount: None,
            description: concat!($what, " per 1000 instructions"),
        }
    };
}

pub const PORTABLE: [Portable; 14] = [
    share!("retiring", "retiring%", "slots that did useful work"),
    share!("bad-speculation", "bad-spec%", "slots lost to mispredictions and pipeline flushes"),
    share!("frontend-bound", "frontend%", "slots that waited for instructions"),
    share!("backend-bound", "backend%", "slots that waited for data or an execution unit"),
    share!("smt-contention", "smt%", "slots that went to the other thread of the core"),
    mpki!("l1d-mpki", Some("cache"), "L1d-MPKI", "l1d-misses", "level 1 data cache misses"),
    mpki!("l1i-mpki", Some("cache"), "L1i-MPKI", "l1i-misses", "instruction cache misses"),
    mpki!("l2-mpki", Some("cache"), "L2-MPKI", "l2-misses", "level 2 cache misses"),
    mpki!("llc-mpki", Some("cache"), "LLC-MPKI", "llc-misses", "last-level cache misses"),
    mpki!("dtlb-mpki", Some("tlb"), "dTLB-MPKI", "dtlb-walks", "page walks for data"),
    mpki!("itlb-mpki", Some("tlb"), "iTLB-MPKI", "itlb-walks", "page walks for instructions"),
    mpki!("branch-mpki", None, "branch-MPKI", "branch-mispredictions", "mispredicted branches"),
    Portable {
        name: "dram-read-bandwidth",
        group: Some(MEMORY),
        heading: "DRAM-B/s",
        unit: "B/s",
        formula: "64e9 * dram-reads / duration_ns",
        amount: Some("64 * dram-reads"),
        description: "bytes that the cores read from DRAM per second, without writes or DMA",
    },
    Portable {
        name: "remote-dram-share",
        group: Some(MEMORY),
        heading: "remote-DRAM%",
        unit: "%",
        formula: "100 * remote-dram-reads / dram-reads",
        amount: None,
        description: "the share of reads from DRAM that went to another NUMA node",
    },
];

impl Portable {
    /// The metric of that name, or the members of the group.
    pub fn named(name: &str) -> impl Iterator<Item = Self> {
        PORTABLE.into_iter().filter(move |own| own.name == name || own.group == Some(name))
    }
}
