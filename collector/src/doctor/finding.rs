//! The result of one check.

use serde_json::{Map, Value};

use crate::error::Failure;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Ok,
    /// Counting works, with a limitation.
    Note,
    /// Counting does not work, or gives wrong numbers.
    Fail,
    Skipped,
}

impl Verdict {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Note => "note",
            Self::Fail => "fail",
            Self::Skipped => "skipped",
        }
    }
}

pub struct Finding {
    pub check: &'static str,
    pub verdict: Verdict,
    pub detail: String,
    pub hint: Option<String>,
    /// The numbers in `detail`, by name, for programs to read.
    pub metrics: Map<String, Value>,
}

impl Finding {
    pub fn ok(check: &'static str, detail: impl Into<String>) -> Self {
        Self { check, verdict: Verdict::Ok, detail: detail.into(), hint: None, metrics: Map::new() }
    }

    pub fn from_failure(check: &'static str, verdict: Verdict, failure: &Failure) -> Self {
        let detail = failure.summary() + failure.detail().unwrap_or_default();
        Self { verdict, hint: failure.hint().map(String::from), ..Self::ok(check, detail) }
    }

    /// Replaces the verdict and the hint.
    pub fn mark(self, verdict: Verdict, hint: impl Into<String>) -> Self {
        Self { verdict, hint: Some(hint.into()), ..self }
    }

    pub fn mark_if(self, condition: bool, verdict: Verdict, hint: impl Into<String>) -> Self {
        if condition { self.mark(verdict, hint) } else { self }
    }

    pub fn with_metric(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.metrics.insert(name.into(), value.into());
        self
    }

    pub fn has_failed(&self) -> bool {
        self.verdict == Verdict::Fail
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_semicolon_in_a_path_does_not_start_the_hint() {
        let failure = Failure::new("cannot open /a; b").with_hint("mount it; then retry");
        let finding = Finding::from_failure("cgroups", Verdict::Fail, &failure);
        assert_eq!(finding.detail, "cannot open /a; b");
        assert_eq!(finding.hint.as_deref(), Some("mount it; then retry"));
    }
}
