//! A mistake in a script, and how to correct it.

use std::path::Path;

use super::model::Task;
use crate::{error::Failure, text::escape_os};

#[derive(Debug, PartialEq, Eq)]
pub struct ScriptError {
    /// `None` if it concerns the whole script, or the script was not read from text.
    pub line: Option<usize>,
    pub message: String,
    pub hint: String,
}

impl ScriptError {
    pub fn new(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self { line: None, message: message.into(), hint: hint.into() }
    }

    pub fn at_line(self, line: usize) -> Self {
        Self { line: Some(line), ..self }
    }

    /// Makes the task the subject of the message. The line is that of the statement with this
    /// index, or else that of the task's heading.
    pub fn in_task(self, task: &Task, statement: Option<usize>) -> Self {
        let line = statement.and_then(|index| task.lines.statements.get(index));
        Self {
            line: line.map(|&line| line as usize).or(task.lines.heading),
            message: format!("{} {}", task.heading(), self.message),
            hint: self.hint,
        }
    }

    pub fn in_file(self, file: &Path) -> Failure {
        let place = match self.line {
            Some(line) => format!("{}:{line}", escape_os(file)),
            None => escape_os(file),
        };
        Failure::usage(self.message).with_hint(self.hint).within(place)
    }
}
