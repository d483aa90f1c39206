//! The findings as a table, and as JSON Lines.

use serde_json::json;

use super::finding::Finding;
use crate::output::layout::{ColumnLayout, TableLayout};

pub fn table(findings: &[Finding]) -> String {
    let layout = TableLayout::new([
        ColumnLayout::LEFT.fixed_width("skipped".len()),
        ColumnLayout::LEFT.fixed_width("perf_event_paranoid".len()),
        ColumnLayout::LEFT,
    ]);
    let mut text = String::new();
    for finding in findings {
        layout.push_line(&mut text, &[finding.verdict.as_str(), finding.check, &finding.detail]);
        if let Some(hint) = &finding.hint {
            layout.push_line(&mut text, &["", "", &format!("fix: {hint}")]);
        }
    }
    text
}

/// The keys are a released interface, which is why two of them differ from the fields' names.
pub fn json_lines(findings: &[Finding]) -> String {
    let mut text = String::new();
    for finding in findings {
        let object = json!({
            "check": finding.check,
            "status": finding.verdict.as_str(),
            "detail": finding.detail,
            "mend": finding.hint,
            "figures": finding.metrics,
        });
        text.push_str(&object.to_string());
        text.push('\n');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::doctor::finding::Verdict;

    #[test]
    fn the_fix_is_shown_under_the_detail() {
        let finding = Finding::ok("cpus", "0-1 online").mark(Verdict::Note, "add -C 0");
        assert_eq!(
            Vec::from_iter(table(&[finding]).lines()),
            [
                "note     cpus                 0-1 online",
                "                              fix: add -C 0"
            ]
        );
    }
}
