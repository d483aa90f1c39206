//! The steps of a report: find the files, add them up, and write the result.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Result, ensure};

use super::{
    charts::{self, Charts},
    compare,
    console::Console,
    export,
    groups::{CPU_MODEL, Grouping},
    inputs,
    options::{Options, OutputFormat},
    page,
    sheet::{NameColumns, Sheet},
    totals::{Summary, Totals},
};
use crate::{
    error::Failure, output::Format, runtime::destination::Destination, stored::Period,
    text::escape_os,
};

pub fn run(options: &Options) -> Result<()> {
    let mut console = Console::new();
    let mut grouping = Grouping::new(options)?;
    let mut files = Vec::new();
    for input in &options.inputs {
        files.push(inputs::find_files(&input.paths, &mut console)?);
    }
    let is_read_twice = options.format == OutputFormat::Page
        || matches!(&options.inputs[..], [a, b] if a.paths == b.paths);
    inputs::check_files(&files.concat(), options.output.as_deref(), is_read_twice)?;
    let destination = Destination::chosen(options.output.as_deref())?;

    let summaries = summarize(options, &files, &mut grouping, &mut console)?;
    let bytes = match options.format {
        OutputFormat::Text(Format::Table) => sheet(&summaries, &grouping).to_text().into(),
        OutputFormat::Text(format) => export::to_text(&summaries, format)?,
        #[cfg(feature = "parquet")]
        OutputFormat::Parquet => export::to_parquet(&summaries)?,
        OutputFormat::Page => {
            let mut sheet = sheet(&summaries, &grouping);
            page::shorten(&mut sheet);
            let period = options.inputs[0].period;
            let lines = sheet.lines.len();
            let charts = match &summaries[..] {
                [summary] => {
                    charts::read(&files[0], period, &mut console, grouping, summary, lines)?
                }
                _ => Charts::default(),
            };
            sheet
                .notes
                .extend(console.warnings.iter().map(|warning| format!("Warning: {warning}")));
            page::render(&sheet, &charts).into()
        }
    };
    destination.answer(|out| Ok(out.write_all(&bytes)?))
}

/// One summary for each input. `files` has each input's files.
fn summarize(
    options: &Options,
    files: &[Vec<PathBuf>],
    grouping: &mut Grouping,
    console: &mut Console,
) -> Result<Vec<Summary>> {
    let mut all_totals = Vec::new();
    let mut cpu_models = BTreeSet::new();
    for (input, files) in options.inputs.iter().zip(files) {
        let mut totals = Totals::default();
        let findings = inputs::read(files, input.period, console, |report, host, origin| {
            cpu_models.extend(origin.cpu_model.clone());
            totals.add(grouping, report, host, origin)
        })?;
        ensure!(!totals.is_empty(), no_interval(&input.paths, input.period));
        console.warn_all(findings.covered.gap_warnings());
        if options.wants_all_events() {
            for name in findings.custom_metrics {
                console.warn(format!(
                    "the metric {name} is left out, because its formula is not stored; give \
                     -M '{name}=EXPRESSION'"
                ));
            }
        }
        all_totals.push(totals);
    }

    let unmatched_globs = grouping.unmatched()?;
    let summaries = all_totals.into_iter().map(|totals| totals.finish(options, grouping));
    let summaries = summaries.collect::<Result<Vec<_>>>()?;
    console.warn_all(unmatched_globs);
    if cpu_models.len() > 1 && !grouping.has(CPU_MODEL) {
        let models = Vec::from_iter(cpu_models).join("; ");
        console.warn(format!(
            "the files are from different CPU models ({models}), whose counts are not comparable; \
             --group-by {CPU_MODEL} shows them separately"
        ));
    }
    for summary in &summaries {
        console.warn_all(summary.warnings.clone());
    }
    if summaries.iter().all(|summary| summary.totals.is_empty()) {
        console.warn(
            "no stored row is selected; --depth all adds the descendants of a selected cgroup"
                .into(),
        );
    }
    Ok(summaries)
}

pub fn no_interval(paths: &[PathBuf], period: Period) -> Failure {
    let names = Vec::from_iter(paths.iter().map(escape_os)).join(", ");
    if period == Period::ALL {
        return Failure::new(format!("there is no interval in {names}"));
    }
    Failure::new(format!("there is no interval in {names} that ends in this time range")).with_hint(
        "without a range, the first line of `collector report` shows which times are stored",
    )
}

fn sheet(summaries: &[Summary], grouping: &Grouping) -> Sheet {
    let name_columns = NameColumns::new(grouping, summaries);
    match summaries {
        [a, b] => compare::sheet([a, b], &name_columns),
        _ => Sheet::of_totals(&summaries[0], &name_columns),
    }
}
