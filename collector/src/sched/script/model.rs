//! A script's tasks and their statements.

/// The most tasks that a script or a replay can have.
pub const MAX_TASKS: usize = 200_000;

/// An index into [`Script::tasks`].
pub type TaskIndex = u32;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Script {
    pub tasks: Vec<Task>,
}

/// Times are in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Statement {
    /// Uses this much CPU time.
    Burn(u64),
    Sleep(u64),
    /// Consumes one wake-up from that task, and blocks until there is one. The time is how long the
    /// recorded wait took.
    Wait(TaskIndex, u64),
    Wake(TaskIndex),
    Fork(TaskIndex),
    Exit(u8),
    /// Does nothing. For this long, the recording does not show what the task did.
    Lost(u64),
}

impl Statement {
    /// Takes the place of a removed statement, until [`Task::simplify`] drops it.
    pub(super) const NO_OP: Self = Self::Burn(0);
}

/// Its texts are escaped, and so safe to print.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Task {
    pub name: String,
    pub id: String,
    /// The id that all tasks of its process share.
    pub process: String,
    /// Empty if it has none.
    pub cgroup: String,
    /// When it starts, unless another task forks it.
    pub start: u64,
    pub statements: Vec<Statement>,
    pub(super) lines: SourceLines,
    /// `None` unless the task comes from a recording.
    pub recorded: Option<RecordedTimes>,
}

/// Line numbers for error messages. There are none unless the task was parsed from text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourceLines {
    pub heading: Option<usize>,
    pub statements: Vec<u32>,
}

/// In nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RecordedTimes {
    /// How long the task waited for a CPU.
    pub runqueue: u64,
    /// The time of its last statement.
    pub end: u64,
}

impl Task {
    /// Such as `[worker/1]`.
    pub fn heading(&self) -> String {
        format!("[{}/{}]", self.name, self.id)
    }

    /// Its total CPU time.
    pub fn burn(&self) -> u64 {
        let mut total = 0u64;
        for statement in &self.statements {
            if let Statement::Burn(time) = statement {
                total = total.saturating_add(*time);
            }
        }
        total
    }

    /// Merges consecutive burns and consecutive sleeps, and drops those of length zero.
    pub(super) fn simplify(&mut self) {
        use Statement::{Burn, Sleep};
        self.lines.statements.clear();
        self.statements.retain(|statement| !matches!(statement, Burn(0) | Sleep(0)));
        self.statements.dedup_by(|next, before| match (before, next) {
            (Burn(sum), Burn(time)) | (Sleep(sum), Sleep(time)) => {
                *sum = sum.saturating_add(*time);
                true
            }
            _ => false,
        });
    }
}
