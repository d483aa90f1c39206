//! The findings for a person at a terminal.

use super::{
    finding::Finding,
    wording::{Wording, time},
};
use crate::output::layout::{ColumnLayout, TableLayout};

/// A list explains this many in full, and then has a line for each of at most that many more.
const IN_FULL: usize = 3;
const IN_BRIEF: usize = 10;

pub const NO_TROUBLE: &str = "No cgroup lost much time.";

pub fn render(findings: &[Finding], wording: &Wording, is_list: bool) -> String {
    let troubled = findings.partition_point(|finding| finding.trouble.is_some());
    let in_full = if is_list { troubled.min(IN_FULL) } else { findings.len() };
    let mut blocks = Vec::from_iter(findings[..in_full].iter().map(|own| in_detail(own, wording)));
    if is_list && troubled == 0 {
        let is_known = |finding: &Finding| finding.verdict == crate::model::Verdict::Healthy;
        blocks.push(match findings.iter().find(|finding| !is_known(finding)) {
            Some(unknown) => in_detail(unknown, wording),
            None => format!("{NO_TROUBLE} These lost most:\n{}", in_brief(findings, wording)),
        });
    } else if troubled > in_full {
        let rest = &findings[in_full..troubled];
        let mut block = format!("These also lost much time:\n{}", in_brief(rest, wording));
        if rest.len() > IN_BRIEF {
            block += &format!("and {} more, which --format json lists\n", rest.len() - IN_BRIEF);
        }
        blocks.push(block);
    }
    blocks.join("\n")
}

fn in_detail(finding: &Finding, wording: &Wording) -> String {
    let advice = wording.advice(finding);
    let mut details = wording.details(finding);
    details.extend([("advice", advice.sentence), ("run next", advice.command)]);
    let rows =
        Vec::from_iter(details.into_iter().map(|(heading, text)| [format!("  {heading}"), text]));
    let table = TableLayout::new([ColumnLayout::LEFT; 2]).render(&rows);
    format!("{}\n{table}", wording.verdict(finding))
}

fn in_brief(findings: &[Finding], wording: &Wording) -> String {
    let mut rows = vec![["ran", "lost", "cause", "cgroup"].map(String::from)];
    for finding in findings.iter().take(IN_BRIEF) {
        let losses = &finding.explained().losses;
        let cause = finding.verdict.as_str().into();
        rows.push([time(losses.running_ns), time(losses.lost_ns()), cause, wording.name(finding)]);
    }
    let number = ColumnLayout::RIGHT.min_width(8);
    TableLayout::new([number, number, ColumnLayout::LEFT, ColumnLayout::LEFT]).render(&rows)
}
