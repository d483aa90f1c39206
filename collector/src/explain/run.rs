//! The steps of `explain`: read the reports, reach the verdicts, and write them.

use anyhow::{Result, ensure};

use super::{
    analysis::{Analysis, Reading},
    charts::Charts,
    finding::Finding,
    json, page,
    source::Source,
    suspects::HISTORY_NS,
    text,
    wording::{Wording, shell_word},
};
use crate::{
    error::Failure,
    model::Verdict,
    report::{Console, no_interval},
    stored::Period,
    text::escape_os,
};

/// A list has every cgroup that lost much time, and is filled up to this length with others.
const LEAST_LISTED: usize = 10;
const MAX_ON_A_PAGE: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputFormat {
    Table,
    Json,
    Page,
}

#[derive(Clone, Copy)]
pub struct Options {
    pub period: Period,
    /// Nothing is selected, so those that lost most are listed.
    pub is_list: bool,
    pub format: OutputFormat,
}

pub fn run(mut source: Source, options: Options, console: &mut Console) -> Result<String> {
    let Options { period, is_list, format } = options;
    let mut wording = Wording { is_live: matches!(source, Source::Live(_)), ..Wording::default() };
    let mut analysis = Analysis::new(period.after, wording.is_live);
    let with_history = Period { after: period.after.saturating_sub(HISTORY_NS), ..period };
    source.read(with_history, console, |report, host| analysis.add(report, host))?;
    if let Source::Stored(stored) = &source {
        ensure!(analysis.has_intervals(), no_interval(&stored.paths, period));
        console.warn_all(stored.filter.unmatched()?);
        if let [path] = &stored.paths[..] {
            wording.store = Some(shell_word(&escape_os(path))).filter(|_| path != "-");
        }
    }

    let label_names = std::mem::take(&mut analysis.label_names);
    let mut findings = analysis.finish(is_list);
    ensure!(
        !findings.is_empty(),
        Failure::new("there is no cgroup to explain").with_hint(
            "select other cgroups or another time; a run that counted processes has none"
        )
    );
    wording.has_several_hosts = findings.iter().any(|own| own.host != findings[0].host);
    let troubled = findings.partition_point(|finding| finding.trouble.is_some());
    if is_list {
        findings.truncate(troubled.max(LEAST_LISTED));
    }
    match format {
        OutputFormat::Table => Ok(text::render(&findings, &wording, is_list)),
        OutputFormat::Json => Ok(json::render(&findings, &wording, &label_names)),
        OutputFormat::Page => {
            let mut notes = Vec::new();
            if is_list && findings.iter().all(|finding| finding.verdict == Verdict::Healthy) {
                notes.push(format!("{} This one lost most.", text::NO_TROUBLE));
            }
            if is_list {
                findings.truncate(troubled.max(1));
            }
            if findings.len() > MAX_ON_A_PAGE {
                notes.push(format!(
                    "This page has the first {MAX_ON_A_PAGE} of {} cgroups; --format json has them all.",
                    findings.len()
                ));
                findings.truncate(MAX_ON_A_PAGE);
            }
            let charts = read_charts(&mut source, &findings, console)?;
            notes.extend(console.warnings.iter().map(|warning| format!("Warning: {warning}")));
            Ok(page::render(&charts, &wording, &notes)?)
        }
    }
}

/// Reads the reports a second time, since only now is it known what to draw.
fn read_charts<'a>(
    source: &mut Source,
    findings: &'a [Finding],
    console: &mut Console,
) -> Result<Vec<Charts<'a>>> {
    let mut all = Vec::from_iter(findings.iter().map(Charts::of));
    let period = Period {
        after: all.iter().map(|charts| charts.start).min().unwrap_or(0),
        until: all.iter().map(|charts| charts.end).max().unwrap_or(0),
    };
    let mut reading = None;
    source.read(period, console, |report, host| {
        let reading = Reading::of(report, &mut reading);
        for charts in &mut all {
            charts.add(report, host, reading);
        }
    })?;
    Ok(all)
}
