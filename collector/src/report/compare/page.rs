//! The top of a comparison's page: the verdict, the two sides, and a chart for each of the most
//! important figures.

use std::fmt::{self, Write as _};

use anyhow::Result;

use super::{
    Comparison,
    change::Change,
    wording::{change_text, result, subject, tone},
};
use crate::{
    output::numbers::round_step,
    report::{
        options::{Basis, SortKey},
        sheet::{NameColumns, Sheet, Tone},
    },
    text::escape_xml,
};

const MAX_CHARTS: usize = 6;
/// Of one side in one chart. Of more runs, evenly spaced ones are drawn.
const MAX_POINTS: usize = 500;
const WIDTH: f64 = 420.0;
const LEFT: f64 = 52.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = 148.0;

/// The HTML above the table, and the table.
pub fn parts(
    comparison: &Comparison<'_>,
    names: &NameColumns,
    sort: Option<&SortKey>,
) -> Result<(String, Sheet)> {
    let mut html = String::new();
    let (verdict, tone) = comparison.verdict(names);
    writeln!(html, "<p id=\"verdict\" class=\"{}\">{}</p>", class(tone), escape_xml(&verdict))?;
    for ((label, side), title) in
        ["A", "B"].into_iter().zip(&comparison.sides).zip(comparison.titles())
    {
        let [name, title] = [side.name, &title].map(escape_xml);
        writeln!(html, "<p class=\"side {label}\"><strong>{label}: {name}</strong> {title}</p>")?;
    }
    writeln!(html, "<div class=\"charts\">")?;
    for change in comparison.leading.iter().take(MAX_CHARTS) {
        chart(&mut html, comparison, change, names)?;
    }
    writeln!(html, "</div>")?;

    let [mut sheet, others] = comparison.sheets(names, sort)?;
    let points = match comparison.basis {
        Basis::Totals => "Each point is a run, and the totals are those of the mean run.",
        Basis::Rates => "Each point is a period of time.",
    };
    sheet.title = format!("{} {points}", comparison.ranking());
    sheet.lines.extend(others.lines);
    sheet.notes = others.notes;
    Ok((html, sheet))
}

fn class(tone: Option<Tone>) -> &'static str {
    match tone {
        Some(Tone::Worse) => "worse",
        Some(Tone::Better) => "better",
        None => "",
    }
}

/// Each side's samples in the order of time, with a line at its value. The axis starts at 0.
fn chart(
    html: &mut String,
    comparison: &Comparison<'_>,
    change: &Change<'_>,
    names: &NameColumns,
) -> fmt::Result {
    let series =
        [0, 1].map(|side| comparison.sides[side].series(change.figures[side], change.totals[side]));
    let values = || series.iter().flatten().copied().chain(change.estimates.map(|own| own.value));
    let [least, most] = [values().fold(0.0, f64::min), values().fold(0.0, f64::max)];
    let step = round_step((most - least) / 4.0);
    let [low, high] = [(least / step).floor(), (most / step).ceil()];
    let y = |value: f64| BOTTOM - (BOTTOM - TOP) * (value / step - low) / (high - low);

    let subject = escape_xml(&subject(change, names));
    let summary = format!("{} {}", change_text(change), result(change, true).trim_matches('-'));
    let class = class(tone(change));
    writeln!(html, "<section><h2>{subject}</h2><p class=\"change {class}\">{summary}</p>")?;
    writeln!(html, "<svg viewBox=\"0 0 {WIDTH} 170\" role=\"img\" aria-label=\"{subject}\">")?;
    for tick in (low as i32..=high as i32).map(|tick| f64::from(tick) * step) {
        let (at, label) = (y(tick), escape_xml(&change.figures[0].show(tick)));
        writeln!(html, "<line x1=\"{LEFT}\" x2=\"{WIDTH}\" y1=\"{at:.1}\" y2=\"{at:.1}\"/>")?;
        let (x, y) = (LEFT - 6.0, at + 4.0);
        writeln!(html, "<text x=\"{x}\" y=\"{y:.1}\" text-anchor=\"end\">{label}</text>")?;
    }
    let half = (WIDTH - LEFT) / 2.0;
    for (side, label) in ["A", "B"].into_iter().enumerate() {
        let (left, width) = (LEFT + half * side as f64 + 10.0, half - 20.0);
        let value = change.estimates[side].value;
        writeln!(html, "<g class=\"{label}\"><path d=\"M{left} {:.1}h{width}\"/>", y(value))?;
        let count = series[side].len();
        for (index, &point) in
            series[side].iter().enumerate().step_by(count.div_ceil(MAX_POINTS).max(1))
        {
            let x = left + width * (index as f64 + 0.5) / count as f64;
            writeln!(html, "<circle cx=\"{x:.1}\" cy=\"{:.1}\" r=\"3\"/>", y(point))?;
        }
        let (x, value) = (left + width / 2.0, escape_xml(&change.figures[side].show(value)));
        writeln!(
            html,
            "<text x=\"{x}\" y=\"164\" text-anchor=\"middle\">{label}: {value}</text></g>"
        )?;
    }
    writeln!(html, "</svg></section>")
}
