//! Showing where in a list of events or metrics something is wrong.

/// A mistake at a byte offset in what the user wrote.
#[derive(Debug, PartialEq, Eq)]
pub struct Mistake {
    pub at: usize,
    pub message: String,
}

impl Mistake {
    pub fn new(at: usize, message: impl Into<String>) -> Self {
        Self { at, message: message.into() }
    }

    /// The message, then the text around the place, with a caret under it.
    pub fn within(self, text: &str) -> crate::error::Failure {
        const CONTEXT: usize = 60;
        let at = text.floor_char_boundary(self.at);
        let from = text.floor_char_boundary(at.saturating_sub(CONTEXT));
        let to = text.floor_char_boundary(at + CONTEXT);
        let [before, after] = [&text[from..at], &text[at..to]].map(crate::text::escape_os);
        let indent = unicode_width::UnicodeWidthStr::width(before.as_str());
        let message = crate::text::escape_os(&self.message);
        crate::error::Failure::event(format!("{message}\n    {before}{after}\n    {:indent$}^", ""))
    }
}
