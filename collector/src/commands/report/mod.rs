//! `collector report`: totals, comparisons and charts from stored runs.
//!
//! `inputs` streams reports, `groups` says where each row belongs, and `totals` adds them up. The
//! rest shows the totals.

mod args;
mod charts;
mod compare;
mod console;
mod coverage;
mod groups;
mod inputs;
mod page;
mod sheet;
#[cfg(all(test, feature = "parquet"))]
mod tests;
mod totals;

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Result, ensure};
pub use args::Args;
use console::Console;
use groups::{CPU_MODEL, Grouping};
use sheet::{Naming, Sheet};
use totals::{Summary, Total, Totals};
use tracing::{error, info, warn};

use super::format::{Format, extension};
use crate::{
    error::Failure,
    model::Report,
    output::Writer,
    runtime::destination::{Destination, refuse_to_overwrite},
    stored,
    text::escape_os,
};

fn expand(paths: &[PathBuf], console: &mut Console) -> Result<Vec<PathBuf>> {
    let files = paths.iter().map(|path| stored::expand(path, |warning| console.warn(warning)));
    Ok(files.collect::<Result<Vec<_>>>()?.concat())
}

pub fn run(args: &Args) -> Result<u8> {
    let mut console = Console::new();
    #[cfg(feature = "parquet")]
    if args.recover {
        return recover(&expand(&args.files, &mut console)?);
    }
    let file = args.output.as_deref().filter(|&path| path != "-");
    let is_page =
        args.format.is_none() && matches!(extension(file).as_deref(), Some("html" | "htm"));
    let (format, sides, mut grouping) = (
        Format::choose(args.format.or(is_page.then_some(Format::Table)), file)?,
        args.sides()?,
        Grouping::new(args)?,
    );
    let files =
        sides.iter().map(|side| expand(&side.paths, &mut console)).collect::<Result<Vec<_>>>()?;
    for input in files.iter().flatten() {
        let name = escape_os(input);
        refuse_to_overwrite(file, input)?;
        let is_read_twice = is_page || (sides.len() > 1 && sides[0].paths == sides[1].paths);
        ensure!(
            !is_read_twice || input.is_file() || !input.exists(),
            Failure::usage(format!("{name} would have to be read twice; save it as a file"))
        );
    }
    let destination = Destination::chosen(file)?;

    let (mut all, mut models) = (Vec::new(), BTreeSet::new());
    for (side, files) in sides.iter().zip(&files) {
        let mut totals = Totals::default();
        let underived = inputs::read(files, side.period, &mut console, |report, host, origin| {
            models.extend(origin.cpu_model.clone());
            totals.add(&mut grouping, report, host, origin)
        })?;
        let (names, has_range) = (
            Vec::from_iter(side.paths.iter().map(escape_os)).join(", "),
            side.period != stored::Period::ALL,
        );
        ensure!(
            !totals.is_empty(),
            "there is no interval in {names}{}",
            if has_range {
                " that ends in this range; without one, the report's first line shows the times that there are"
            } else {
                ""
            }
        );
        for name in underived.iter().filter(|_| args.events.is_empty() && args.metrics.is_empty()) {
            console.warn(format!("the figure {name} is left out, as its formula is not stored; give -M '{name}=EXPRESSION'"));
        }
        all.push(totals);
    }
    let mut warnings = grouping.unmatched()?;
    if models.len() > 1 && !grouping.has(CPU_MODEL) {
        let models = Vec::from_iter(models).join("; ");
        warnings.push(format!("the files are from different CPU models ({models}), whose counts do not compare; --group-by {CPU_MODEL} keeps them apart"));
    }
    let with_names = args.chosen.names || format.as_text().is_none();
    let summaries = all
        .into_iter()
        .map(|totals| totals.finish(args, &grouping, with_names))
        .collect::<Result<Vec<_>>>()?;
    warnings.extend(summaries.iter().flat_map(|summary| summary.warnings.clone()));
    warnings.extend(
        summaries.iter().all(|summary| summary.totals.is_empty()).then(|| {
            "no stored row is chosen; --depth all adds those below a chosen cgroup".into()
        }),
    );
    warnings.into_iter().for_each(|warning| console.warn(warning));

    let bytes = if format == Format::Table {
        let naming = Naming::new(&grouping, &summaries);
        let mut sheet = match &summaries[..] {
            [a, b] => compare::sheet([a, b], &naming),
            _ => Sheet::of_totals(&summaries[0], &naming),
        };
        if is_page {
            page::shorten(&mut sheet);
            let charts = match &summaries[..] {
                [summary] => charts::read(
                    &files[0],
                    sides[0].period,
                    &mut console,
                    grouping,
                    summary,
                    sheet.lines.len(),
                )?,
                _ => charts::Charts::default(),
            };
            sheet.notes.extend(console.said.iter().map(|warning| format!("Warning: {warning}")));
            page::render(&sheet, &charts).into()
        } else {
            sheet.to_text().into()
        }
    } else {
        rows(&summaries, format)?
    };
    destination.answer(|out| Ok(out.write_all(&bytes)?)).map(|()| 0)
}

/// The totals as the rows that a run has. Those of a comparison have the field `side` too.
fn rows(summaries: &[Summary], format: Format) -> Result<Vec<u8>> {
    let fields: Vec<_> = summaries
        .iter()
        .filter_map(|summary| summary.totals.first())
        .map(|total| total.report.label_names())
        .collect();
    let mut fields = fields.concat().into_iter().fold(Vec::new(), |mut once, name| {
        totals::note(&mut once, &name);
        once
    });
    fields.extend((summaries.len() > 1).then(|| SIDE.into()));
    let fields: std::sync::Arc<[String]> = fields.into();
    let mut reports = Vec::<(Report, &str)>::new();
    for (summary, side) in summaries.iter().zip(["A", "B"]) {
        reports.extend(summary.totals.iter().map(|Total { group, hosts, report }| {
            let host = if summary.hosts.len() == 1 { &hosts[0] } else { &group.host };
            (report.clone().relabelled(fields.clone(), (SIDE, side)), &**host)
        }));
    }
    if reports.is_empty() {
        reports.push((Report::without_rows(summaries[0].events.clone()), ""));
    }

    let mut bytes = Vec::new();
    if let Some(format) = format.as_text() {
        let mut writer = Writer::new(&mut bytes, format);
        for (report, host) in &reports {
            writer.set_host(host);
            writer.write(report)?;
        }
    }
    #[cfg(feature = "parquet")]
    if format == Format::Parquet {
        let origins = Vec::from_iter(summaries.iter().flat_map(|summary| &summary.origins));
        let origin = origins.first().filter(|first| origins.iter().all(|other| other == *first));
        let origin = origin.copied().cloned().unwrap_or_default();
        let mut encoder = crate::output::parquet::Encoder::new(&mut bytes, &reports[0].0, &origin)?;
        reports.iter().try_for_each(|(report, host)| encoder.write(report, host))?;
        encoder.finish()?;
    }
    Ok(bytes)
}

const SIDE: &str = "side";

#[cfg(feature = "parquet")]
fn recover(files: &[PathBuf]) -> Result<u8> {
    let (mut code, mut has_journal) = (0, false);
    for outcome in files.iter().filter_map(|file| stored::journal::recover(file).transpose()) {
        has_journal = true;
        code |= u8::from(outcome.is_err());
        match outcome {
            Err(failure) => error!("{}", Failure::of_any(failure)),
            Ok((path, 0)) => info!("{} is now Parquet", escape_os(path)),
            Ok((path, left_out)) => warn!(
                "{} is now Parquet, without its last {left_out} bytes, which were cut or damaged",
                escape_os(path)
            ),
        }
    }
    if !has_journal {
        info!("no file is unfinished");
    }
    Ok(code)
}
