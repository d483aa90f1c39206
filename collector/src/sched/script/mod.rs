//! The readable, editable program of what each task does. `docs/sched.md` has its grammar.

mod build;
mod parse;
mod plan;
mod select;

use std::fmt;

pub use plan::Plan;

use crate::text::escape_all;

/// A place in [`Script::tasks`].
pub type Index = u32;

/// Times are nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Statement {
    /// CPU time.
    Burn(u64),
    Sleep(u64),
    /// Takes one wake-up from that task, now or when it comes. The time is how long that once took.
    Wait(Index, u64),
    Wake(Index),
    Fork(Index),
    Exit(u8),
    /// Does nothing: for this long, the recording does not say what the task did.
    Lost(u64),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Task {
    /// These are safe to print.
    pub name: String,
    pub id: String,
    /// The id that its process's tasks share.
    pub process: String,
    /// Empty if it has none.
    pub cgroup: String,
    /// When it starts, unless another task forks it.
    pub start: u64,
    pub statements: Vec<Statement>,
    /// For one that has been parsed: the line of its heading, and that of each statement.
    lines: (usize, Vec<u32>),
    /// For one from a recording: its wait for a CPU, and when it last did something.
    pub recorded: Option<[u64; 2]>,
}

impl Task {
    pub fn burn(&self) -> u64 {
        let burn =
            |statement: &Statement| if let &Statement::Burn(time) = statement { time } else { 0 };
        self.statements.iter().map(burn).fold(0, u64::saturating_add)
    }

    /// Joins up burns and sleeps that follow one another, and drops those of no length.
    fn tidy(&mut self) {
        use Statement::{Burn, Sleep};
        self.lines.1.clear();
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

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Script {
    pub tasks: Vec<Task>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Mistake {
    /// 0 if the script was not read from text.
    pub line: usize,
    pub message: String,
}

/// Spaces at its ends would be lost.
fn with_its_spaces(text: &str) -> String {
    let (front, rest) = text.split_at(text.len() - text.trim_start().len());
    let (middle, back) = rest.split_at(rest.trim_end().len());
    escape_all(front) + middle + &escape_all(back)
}

impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = |index: Index| &self.tasks[index as usize].id;
        for (index, task) in self.tasks.iter().enumerate() {
            writeln!(
                f,
                "{}[{}/{}]",
                if index > 0 { "\n" } else { "" },
                with_its_spaces(&task.name),
                task.id
            )?;
            if task.process != task.id {
                writeln!(f, "    process {}", task.process)?;
            }
            if !task.cgroup.is_empty() {
                writeln!(f, "    cgroup {}", with_its_spaces(&task.cgroup).replace('#', "%23"))?;
            }
            if task.start > 0 {
                writeln!(f, "    start {}", task.start)?;
            }
            for &statement in &task.statements {
                match statement {
                    Statement::Burn(time) => writeln!(f, "    burn {time}"),
                    Statement::Sleep(time) => writeln!(f, "    sleep {time}"),
                    Statement::Wait(other, 0) => writeln!(f, "    wait {}", id(other)),
                    Statement::Wait(other, time) => writeln!(f, "    wait {} {time}", id(other)),
                    Statement::Wake(other) => writeln!(f, "    wake {}", id(other)),
                    Statement::Fork(other) => writeln!(f, "    fork {}", id(other)),
                    Statement::Exit(code) => writeln!(f, "    exit {code}"),
                    Statement::Lost(time) => writeln!(f, "    lost {time}"),
                }?;
            }
            writeln!(f, "    end")?;
        }
        Ok(())
    }
}
