//! Which CPUs or threads are added up in one line: `-A`, `--per-core`, `--per-thread` and the like.

use rustc_hash::FxHashMap;

use crate::{Cpu, events::Event, host::topology};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aggregation {
    Global,
    Cpu,
    Core,
    Cluster,
    /// By the cache of this level, or of the last level.
    Cache(Option<u32>),
    Die,
    Socket,
    Node,
    Thread,
}

impl Aggregation {
    pub fn needs_rows_by_cpu(self) -> bool {
        !matches!(self, Self::Global | Self::Thread)
    }

    /// Whether a line is for several CPUs, and says for how many.
    pub fn is_by_topology(self) -> bool {
        self.needs_rows_by_cpu() && self != Self::Cpu
    }

    /// perf's name for the column.
    pub fn heading(self) -> &'static str {
        match self {
            Self::Global => "",
            Self::Cpu => "cpu",
            Self::Core => "core",
            Self::Cluster => "cluster",
            Self::Cache(_) => "cache",
            Self::Die => "die",
            Self::Socket => "socket",
            Self::Node => "node",
            Self::Thread => "thread",
        }
    }
}

/// As in perf, an id that sysfs does not give is -1.
const UNKNOWN: i32 = -1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Die {
    socket: i32,
    die: i32,
}

/// What one line is about. Their order is that of the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Aggregate {
    All,
    Cpu(Cpu),
    Core(Die, i32),
    Cluster(Die, i32),
    Cache { die: Die, level: u32, first_cpu: i32 },
    Die(Die),
    Socket(i32),
    Node(i32),
    Thread(u32),
}

impl Aggregate {
    fn of_cpu(cpu: Cpu, aggregation: Aggregation) -> Self {
        let id = |file| topology::id(cpu, file).unwrap_or(UNKNOWN);
        let die = || Die { socket: id("physical_package_id"), die: id("die_id").max(0) };
        match aggregation {
            Aggregation::Global | Aggregation::Thread => Self::All,
            Aggregation::Cpu => Self::Cpu(cpu),
            Aggregation::Core => Self::Core(die(), id("core_id")),
            Aggregation::Cluster => Self::Cluster(die(), id("cluster_id").max(0)),
            Aggregation::Cache(level) => match topology::cache(cpu, level) {
                Some((level, first)) => {
                    Self::Cache { die: die(), level, first_cpu: first.0 as i32 }
                }
                None => Self::Cache { die: die(), level: level.unwrap_or(0), first_cpu: UNKNOWN },
            },
            Aggregation::Die => Self::Die(die()),
            Aggregation::Socket => Self::Socket(die().socket),
            Aggregation::Node => Self::Node(topology::node(cpu).unwrap_or(UNKNOWN)),
        }
    }

    /// perf's name for it, as the text before its last number and that number. A thread's name
    /// comes before both.
    pub fn name(self) -> Option<(String, i64)> {
        let within = |Die { socket, die }, kind: &str| format!("S{socket}-D{die}-{kind}");
        Some(match self {
            Self::All => return None,
            Self::Cpu(cpu) => ("CPU".into(), cpu.0.into()),
            Self::Core(die, core) => (within(die, "C"), core.into()),
            Self::Cluster(die, cluster) => (within(die, "CLS"), cluster.into()),
            Self::Cache { die, level, first_cpu } => {
                (within(die, &format!("L{level}-ID")), first_cpu.into())
            }
            Self::Die(Die { socket, die }) => (format!("S{socket}-D"), die.into()),
            Self::Socket(socket) => ("S".into(), socket.into()),
            Self::Node(node) => ("N".into(), node.into()),
            Self::Thread(tid) => ("-".into(), tid.into()),
        })
    }
}

/// Where a count was taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    pub cpu: Option<Cpu>,
    pub task: Option<u32>,
}

pub struct Aggregator {
    pub aggregation: Aggregation,
    /// `--percore-show-thread`
    repeats_cores: bool,
    /// Each counted CPU's aggregate, and its core.
    cpus: FxHashMap<Cpu, [Aggregate; 2]>,
}

impl Aggregator {
    pub fn new(aggregation: Aggregation, repeats_cores: bool) -> Self {
        Self { aggregation, repeats_cores, cpus: FxHashMap::default() }
    }

    /// Looks up the CPUs that are new. One that goes offline loses its topology in sysfs.
    pub fn learn(&mut self, cpus: impl Iterator<Item = Cpu>) {
        for cpu in cpus {
            let kinds = [self.aggregation, Aggregation::Core];
            self.cpus.entry(cpu).or_insert_with(|| kinds.map(|kind| Aggregate::of_cpu(cpu, kind)));
        }
    }

    /// The lines that a count of `event` is added to.
    pub fn of(&self, origin: Origin, event: &Event) -> Vec<Aggregate> {
        if let (Aggregation::Thread, Some(tid)) = (self.aggregation, origin.task) {
            return vec![Aggregate::Thread(tid)];
        }
        let Some(&[own, core]) = origin.cpu.and_then(|cpu| self.cpus.get(&cpu)) else {
            return vec![Aggregate::All];
        };
        if !event.is_per_core || self.aggregation != Aggregation::Cpu {
            return vec![own];
        }
        if !self.repeats_cores {
            return vec![core];
        }
        self.cpus.values().filter(|[_, other]| *other == core).map(|&[cpu, _]| cpu).collect()
    }
}
