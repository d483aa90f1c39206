//! The steps of a report: find the files, add them up, and write the result.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Result, ensure};
use tracing::error;

use super::{
    charts::{self, Charts},
    compare::{self, Comparison, gate},
    console::Console,
    coverage::format_time,
    export,
    groups::{CPU_MODEL, Grouping},
    inputs,
    options::{Options, OutputFormat},
    page,
    sheet::{self, NameColumns, Sheet},
    totals::{Summary, Totals},
};
use crate::{
    error::Failure,
    output::Format,
    runtime::destination::Destination,
    stored::{self, Period, Reader},
    text::escape_os,
};

/// The exit code if a figure is beyond a limit of `--fail-if-worse`.
const WORSE: u8 = 3;

/// Returns the exit code.
pub fn run(options: &Options) -> Result<u8> {
    let mut console = Console::new();
    let mut grouping = Grouping::new(options)?;
    let mut files = Vec::new();
    for input in &options.inputs {
        files.push(inputs::find_files(&input.paths, &mut console)?);
    }
    let is_read_twice = (options.format == OutputFormat::Page && options.inputs.len() == 1)
        || matches!(&options.inputs[..], [a, b] if a.paths == b.paths);
    inputs::check_files(&files.concat(), options.output.as_deref(), is_read_twice)?;
    let destination = Destination::chosen(options.output.as_deref())?;

    let mut summaries = summarize(options, &files, &mut grouping, &mut console)?;
    let names = NameColumns::new(&grouping, &summaries);
    let sort = options.sort.as_ref();
    if let ([summary], Some(key)) = (&mut summaries[..], sort) {
        sheet::sort(summary, key, &names)?;
    }
    let metrics;
    let mut comparison = None;
    let mut findings = gate::Findings::default();
    if let [a, b] = &summaries[..] {
        metrics = [a, b].map(|summary| summary.events.all_metrics());
        let comparison = comparison.insert(Comparison::new([a, b], &metrics, options));
        findings = gate::check(comparison, &options.limits, &names)?;
    }

    let bytes = match (options.format, &comparison) {
        (OutputFormat::Text(Format::Table), Some(comparison)) => {
            comparison.to_text(&names, sort)?.into()
        }
        (OutputFormat::Text(Format::Table), None) => {
            Sheet::of_totals(&summaries[0], &names).to_text().into()
        }
        (OutputFormat::Text(format), _) => export::to_text(&summaries, format)?,
        #[cfg(feature = "parquet")]
        (OutputFormat::Parquet, _) => export::to_parquet(&summaries)?,
        (OutputFormat::Page, Some(comparison)) => {
            let (top, mut sheet) = compare::page::parts(comparison, &names, sort)?;
            page::shorten(&mut sheet);
            page::render(&with_warnings(sheet, &console), &Charts::default(), &top).into()
        }
        (OutputFormat::Page, None) => {
            let summary = &summaries[0];
            let mut sheet = Sheet::of_totals(summary, &names);
            page::shorten(&mut sheet);
            let period = options.inputs[0].period;
            let lines = sheet.lines.len();
            let charts = charts::read(&files[0], period, &mut console, grouping, summary, lines)?;
            page::render(&with_warnings(sheet, &console), &charts, "").into()
        }
    };
    destination.answer(|out| Ok(out.write_all(&bytes)?))?;
    console.warn_all(findings.doubts);
    for excess in &findings.excesses {
        error!("{excess}");
    }
    Ok(if findings.excesses.is_empty() { 0 } else { WORSE })
}

fn with_warnings(mut sheet: Sheet, console: &Console) -> Sheet {
    sheet.notes.extend(console.warnings.iter().map(|warning| format!("Warning: {warning}")));
    sheet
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
        let mut totals = Totals::new(options.inputs.len() > 1);
        let findings = inputs::read(files, input.period, console, |report, host, origin, file| {
            if let Some(samples) = &mut totals.samples {
                samples.begin(&report, host, file);
            }
            cpu_models.extend(origin.cpu_model.clone());
            totals.add(grouping, report, host, origin)
        })?;
        ensure!(!totals.is_empty(), no_interval(&input.paths, input.period));
        // The runs of one side are expected to have time between them.
        if totals.samples.as_ref().is_none_or(|samples| samples.is_of_a_store) {
            console.warn_all(findings.covered.gap_warnings());
        }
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
    let hint = match stored_range(paths) {
        // Times are printed to the second, and the range must hold every end.
        Some([first, last]) => format!(
            "the stored intervals end between {} and {}",
            format_time(first),
            format_time(last.saturating_add(999_999_999))
        ),
        None => {
            "without a range, the first line of `collector report` shows which times are stored"
                .into()
        }
    };
    Failure::new(format!("there is no interval in {names} that ends in this time range"))
        .with_hint(hint)
}

/// When the first interval ends, and when the last does. A pipe cannot be read again for that.
fn stored_range(paths: &[PathBuf]) -> Option<[i64; 2]> {
    let files = paths.iter().flat_map(|path| stored::expand(path, drop)).flatten();
    let ranges =
        files.filter(|file| file.is_file()).filter_map(|file| Reader::time_range(&file).ok()?);
    ranges.reduce(|[first, last], [start, end]| [first.min(start), last.max(end)])
}
