//! `collector doctor`: checks this machine and suggests fixes.

mod checks;
mod cost;
mod finding;
mod measurements;
mod output;
mod workload;

pub use finding::Finding;
use finding::Verdict;
pub use output::{json_lines, table};
pub use workload::run_test_workload;

/// Inspects the machine and, if nothing stands in the way, counts a test workload.
pub fn check_machine() -> Vec<Finding> {
    let mut findings = checks::run();
    if findings.iter().any(Finding::has_failed) {
        for check in ["count", "cost"] {
            let finding = Finding::ok(check, "not tried");
            findings.push(finding.mark(Verdict::Skipped, "resolve the failures above first"));
        }
    } else {
        findings.extend(measurements::run());
    }
    findings
}
