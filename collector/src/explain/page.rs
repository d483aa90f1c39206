//! The findings as one HTML file. It has no script, so that it also shows in a mail program.

use std::fmt::{self, Write as _};

use super::{
    charts::{Charts, Step},
    suspects::Resource,
    wording::{CULPRITS, Wording, clock},
};
use crate::{
    model::Cause,
    output::numbers::{self, round_step, shown},
    text::escape_xml,
};

/// By cause, and then for run-queue wait that cannot be split.
const CAUSE_COLOURS: [&str; Cause::ALL.len() + 1] =
    ["#e4572e", "#e69f00", "#a463f2", "#4269d0", "#009e73", "#9c6b4e", "#cc79a7", "#888888"];
const CULPRIT_COLOURS: [&str; CULPRITS] = ["#56b4e9", "#cc79a7", "#9c6b4e"];
/// In pixels. Horizontal positions are percentages, so that the text keeps its size.
const TOP: f64 = 8.0;
const BOTTOM: f64 = 168.0;
const TIME_TICKS: i64 = 4;

/// One band of a stacked chart, with a value for each step.
struct Band {
    name: String,
    colour: &'static str,
    values: Vec<f64>,
}

pub fn render(
    all: &[Charts<'_>],
    wording: &Wording,
    notes: &[String],
) -> Result<String, fmt::Error> {
    let mut page = format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>collector explain</title>\n<style>\n{}</style>\n<h1>collector explain</h1>\n",
        include_str!("page.css")
    );
    for note in notes {
        writeln!(page, "<p class=\"note\">{}</p>", escape_xml(note))?;
    }
    for charts in all {
        section(&mut page, charts, wording)?;
    }
    Ok(page)
}

fn section(page: &mut String, charts: &Charts<'_>, wording: &Wording) -> fmt::Result {
    let finding = charts.finding;
    let advice = wording.advice(finding);
    writeln!(page, "<section>\n<h2>{}</h2>\n<dl>", escape_xml(&wording.verdict(finding)))?;
    let mut details = vec![("cgroup", format!("{} on {}", finding.cgroup, finding.host))];
    details.extend(wording.details(finding));
    details.push(("advice", advice.sentence));
    for (heading, text) in details {
        writeln!(page, "<dt>{heading}</dt><dd>{}</dd>", escape_xml(&text))?;
    }
    writeln!(
        page,
        "<dt>run next</dt><dd><code>{}</code></dd>\n</dl>",
        escape_xml(&advice.command)
    )?;

    let band = |name: String, colour, unit_ns: f64, amount: &dyn Fn(&Step) -> u64| {
        let rate = |step: &Step| amount(step) as f64 * unit_ns / step.span.length.max(1) as f64;
        Band { name, colour, values: charts.steps.iter().map(rate).collect() }
    };
    let mut causes = Vec::new();
    for (cause, colour) in Cause::ALL.into_iter().zip(CAUSE_COLOURS) {
        causes.push(band(cause.as_str().into(), colour, 1.0, &|step| step.losses.measured(cause)));
    }
    let grey = CAUSE_COLOURS[Cause::ALL.len()];
    causes.push(band("waiting for a CPU".into(), grey, 1.0, &|step| step.losses.unsplit_ns));
    causes.retain(|band| band.values.iter().any(|&value| value > 0.0));
    chart(page, "Lost time by cause, in seconds a second", charts, &causes)?;

    let (title, unit_ns) = match charts.resource {
        None => ("The culprits' CPU use, in CPUs", 1.0),
        Some(Resource::Disk) => ("The suspects' block I/O, in bytes a second", 1e9),
        Some(Resource::Memory) => ("The suspects' page faults and I/O, in bytes a second", 1e9),
        Some(Resource::Cache) => ("The suspects' cache misses a second", 1e9),
    };
    let mut culprits = Vec::new();
    for (index, (culprit, colour)) in finding.culprits.iter().zip(CULPRIT_COLOURS).enumerate() {
        culprits.push(band(culprit.name(), colour, unit_ns, &|step| step.activity[index]));
    }
    // A store may have no rows for a culprit.
    culprits.retain(|band| band.values.iter().any(|&value| value > 0.0));
    chart(page, title, charts, &culprits)?;
    writeln!(page, "</section>")
}

fn chart(page: &mut String, title: &str, charts: &Charts<'_>, bands: &[Band]) -> fmt::Result {
    if bands.is_empty() {
        return Ok(());
    }
    writeln!(page, "<h3>{title}</h3>\n<div class=\"legend\">")?;
    for Band { name, colour, .. } in bands {
        writeln!(page, "<span style=\"--colour: {colour}\">{}</span>", escape_xml(name))?;
    }
    writeln!(page, "</div>\n<figure><svg role=\"img\" aria-label=\"{title}\">")?;

    let height_of = |step: usize| bands.iter().map(|band| band.values[step]).sum::<f64>();
    let most = (0..charts.steps.len()).map(height_of).fold(0.0, f64::max);
    let tick = round_step(most / 4.0);
    let ticks = (most / tick).ceil();
    let y = |value: f64| BOTTOM - (BOTTOM - TOP) * value / (ticks * tick);
    let range = (charts.end - charts.start).max(1);
    let x = |time: i64| (100.0 * (time - charts.start) as f64 / range as f64).clamp(0.0, 100.0);
    let across = |start, end| format!("x=\"{:.2}%\" width=\"{:.2}%\"", x(start), x(end) - x(start));

    if let Some(trouble) = &charts.finding.trouble {
        let across = across(trouble.span.start, trouble.span.end);
        writeln!(
            page,
            "<rect class=\"trouble\" {across} y=\"{TOP}\" height=\"{}\"/>",
            BOTTOM - TOP
        )?;
    }
    for value in (0..=ticks as u32).map(|line| f64::from(line) * tick) {
        let (at, label) = (y(value), escape_xml(&shown(numbers::decimal, value)));
        writeln!(page, "<line x2=\"100%\" y1=\"{at:.1}\" y2=\"{at:.1}\"/>")?;
        writeln!(page, "<text x=\"-6\" y=\"{:.1}\" text-anchor=\"end\">{label}</text>", at + 4.0)?;
    }
    let pattern = if range > 86_400_000_000_000 { "%m-%d %R" } else { "%T" };
    for index in 0..=TIME_TICKS {
        let time = charts.start + range / TIME_TICKS * index;
        let anchor = match index {
            0 => "start",
            TIME_TICKS => "end",
            _ => "middle",
        };
        let (at, label) = (x(time), clock(time, pattern));
        let below = BOTTOM + 17.0;
        writeln!(
            page,
            "<text x=\"{at:.2}%\" y=\"{below}\" text-anchor=\"{anchor}\">{label}</text>"
        )?;
    }
    for (index, Step { span, .. }) in charts.steps.iter().enumerate() {
        let mut sum = 0.0;
        for Band { name, colour, values } in bands.iter().filter(|band| band.values[index] > 0.0) {
            let height = y(0.0) - y(values[index]);
            sum += values[index];
            let tip = format!(
                "{} {name}: {}",
                clock(span.end, "%T"),
                shown(numbers::decimal, values[index])
            );
            writeln!(
                page,
                "<rect {} y=\"{:.1}\" height=\"{height:.1}\" fill=\"{colour}\"><title>{}</title></rect>",
                across(span.start, span.end),
                y(sum),
                escape_xml(&tip)
            )?;
        }
    }
    writeln!(page, "</svg></figure>")
}
