//! Prints a script as text that parses back to the same script.

use std::fmt;

use super::model::{Script, Statement, TaskIndex};
use crate::text::escape_all;

/// The parser would trim them otherwise.
fn escape_outer_spaces(text: &str) -> String {
    let (front, rest) = text.split_at(text.len() - text.trim_start().len());
    let (middle, back) = rest.split_at(rest.trim_end().len());
    escape_all(front) + middle + &escape_all(back)
}

impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let id = |index: TaskIndex| &self.tasks[index as usize].id;
        for (index, task) in self.tasks.iter().enumerate() {
            if index > 0 {
                writeln!(f)?;
            }
            writeln!(f, "[{}/{}]", escape_outer_spaces(&task.name), task.id)?;
            if task.process != task.id {
                writeln!(f, "    process {}", task.process)?;
            }
            if !task.cgroup.is_empty() {
                writeln!(
                    f,
                    "    cgroup {}",
                    escape_outer_spaces(&task.cgroup).replace('#', "%23")
                )?;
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
