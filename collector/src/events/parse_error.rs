//! An error in a list of events or metrics, with its position in the list.

use unicode_width::UnicodeWidthStr as _;

use crate::{error::Failure, text::escape_os};

#[derive(Debug, PartialEq, Eq)]
pub struct ParseError {
    /// A byte offset in what the user wrote.
    pub at: usize,
    pub message: String,
    pub hint: Option<String>,
}

impl ParseError {
    pub fn new(at: usize, message: impl Into<String>) -> Self {
        Self { at, message: message.into(), hint: None }
    }

    pub fn with_hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// The message and the hint, made safe to print.
    pub fn without_position(self) -> Failure {
        let failure = Failure::event(escape_os(self.message));
        match self.hint {
            Some(hint) => failure.with_hint(escape_os(hint)),
            None => failure,
        }
    }

    /// Also quotes the part of `text` around the error, with a caret under the position.
    pub fn within(self, text: &str) -> Failure {
        const CONTEXT_BYTES: usize = 60;
        let at = text.floor_char_boundary(self.at);
        let from = text.floor_char_boundary(at.saturating_sub(CONTEXT_BYTES));
        let to = text.floor_char_boundary(at + CONTEXT_BYTES);
        let before = escape_os(&text[from..at]);
        let excerpt = format!("{before}{}", escape_os(&text[at..to]));
        let caret = format!("{}^", " ".repeat(before.width()));
        self.without_position().with_detail([excerpt.as_str(), caret.as_str()])
    }
}
