//! A comparison in words and cells.

use anyhow::Result;

use super::{
    Comparison,
    change::Change,
    figure::Figure,
    side::Side,
    statistics::{Interval, MIN_SAMPLES},
};
use crate::{
    output::table::ESTIMATE,
    report::{
        options::{Basis, SortKey},
        sheet::{Line, NameColumns, Sheet, Tone, title},
        totals::Total,
    },
};

pub(super) const NO_COUNTS: &str = "the selected cgroups have no counts on either side";
pub(super) const NO_COUNTS_HINT: &str = "a COMMAND is counted only if it runs in a selected cgroup";

fn percent_text(percent: f64) -> String {
    let decimals = if percent.abs() < 0.095 && percent != 0.0 { 2 } else { 1 };
    format!("{percent:+.decimals$}%")
}

fn interval_text(Interval { low, high }: Interval) -> String {
    match (low.is_finite(), high.is_finite()) {
        (true, false) if low <= -100.0 => "unbounded".into(),
        (true, true) => format!("{} to {}", percent_text(low), percent_text(high)),
        (true, false) => format!("{} or more", percent_text(low)),
        (false, true) => format!("{} or less", percent_text(high)),
        (false, false) => "unbounded".into(),
    }
}

pub(super) fn change_text(change: &Change<'_>) -> String {
    change.percent().map_or("from 0".into(), percent_text)
}

fn group_name(total: &Total, names: &NameColumns) -> String {
    let mut parts = names.of(total);
    parts.retain(|name| !name.is_empty());
    parts.join(" ")
}

/// The figure and its group.
pub(super) fn subject(change: &Change<'_>, names: &NameColumns) -> String {
    let figure = change.figures[0].name();
    match change.total() {
        Some(total) => format!("{figure} of {}", group_name(total, names)),
        None => figure,
    }
}

/// Such as `cpu-clock of /a changed by +9.8% (+8.1% to +11.6%)`.
pub(super) fn sentence(change: &Change<'_>, names: &NameColumns) -> String {
    let subject = subject(change, names);
    match (change.percent(), change.interval) {
        (Some(percent), Some(interval)) => {
            format!("{subject} changed by {} ({})", percent_text(percent), interval_text(interval))
        }
        (Some(percent), None) => format!("{subject} changed by {}", percent_text(percent)),
        (None, _) => format!(
            "{subject} went from 0 to {}",
            change.figures[1].show(change.estimates[1].value)
        ),
    }
}

pub(super) fn tone(change: &Change<'_>) -> Option<Tone> {
    change.is_worse().map(|is_worse| if is_worse { Tone::Worse } else { Tone::Better })
}

/// A rate may rise only because there is more to do, so it is not called worse.
pub(super) fn result(change: &Change<'_>, is_leading: bool) -> &'static str {
    let is_judged = is_leading && !matches!(change.figures[0], Figure::Rate(..));
    match change.is_worse().filter(|_| is_judged) {
        _ if change.interval.is_none() => "-",
        _ if !change.is_clear() => "no clear change",
        Some(true) => "worse",
        Some(false) => "better",
        None if change.has_risen() => "higher",
        None => "lower",
    }
}

fn line(change: &Change<'_>, names: &NameColumns, is_leading: bool) -> Line {
    let mut numbers = Vec::new();
    for side in 0..2 {
        let figure = change.figures[side];
        let mark = if Side::is_scaled(figure, change.totals[side]) { "~" } else { "" };
        let value = change.estimates[side].value;
        numbers.push((format!("{mark}{}", figure.show(value)), Some(value)));
    }
    numbers.push((change_text(change), change.percent()));
    let low = change.interval.map(|interval| interval.low).filter(|low| low.is_finite());
    // A percentage of 0 means nothing.
    let interval = change.interval.filter(|_| change.percent().is_some());
    numbers.push((interval.map_or("-".into(), interval_text), interval.and(low)));
    let mut all_names = vec![result(change, is_leading).into(), change.figures[0].name()];
    all_names
        .extend(change.total().map_or(vec![String::new(); names.0.len()], |total| names.of(total)));
    Line { numbers, names: all_names, tone: tone(change).filter(|_| is_leading) }
}

impl Comparison<'_> {
    /// What each side is.
    pub(super) fn titles(&self) -> [String; 2] {
        self.sides.each_ref().map(|side| {
            let runs = match (self.basis, side.samples.len()) {
                (Basis::Rates, _) => String::new(),
                (Basis::Totals, 1) => "1 run, ".into(),
                (Basis::Totals, count) => format!("{count} runs, "),
            };
            format!("{runs}{}", title(side.summary))
        })
    }

    /// Why there are no intervals, and how to get them.
    pub(super) fn why_not_judged(&self) -> Option<(String, &'static str)> {
        let (sides, count) = match self.sides.each_ref().map(|side| side.samples.len()) {
            [a, b] if a.min(b) >= MIN_SAMPLES => return None,
            [a, b] if a == b => ("each side has", a),
            [a, b] if a < b => ("A has", a),
            [_, b] => ("B has", b),
        };
        let (sample, hint) = match self.basis {
            Basis::Totals => ("run", "measure several runs, with --repeat 10"),
            Basis::Rates => ("interval", "measure more intervals, with --interval"),
        };
        Some(match count {
            1 => (format!("{sides} only one {sample}"), hint),
            _ => (format!("{sides} only {count} {sample}s"), hint),
        })
    }

    /// Whether any group has a count.
    pub(super) fn has_counts(&self) -> bool {
        self.leading.iter().any(|change| change.total().is_some())
    }

    pub(super) fn verdict(&self, names: &NameColumns) -> (String, Option<Tone>) {
        let mut changes = self.leading.iter().filter(|change| !change.is_idle());
        if let Some((cause, hint)) = self.why_not_judged() {
            let first = changes.next().map(|first| format!("{}. ", sentence(first, names)));
            let first = first.unwrap_or_default();
            return (format!("{first}Noise cannot be judged, because {cause}: {hint}."), None);
        }
        let mut clear = changes.clone().filter(|change| change.is_clear());
        let Some(first) = clear.next() else {
            // It shows how large a change the noise may hide.
            let interval = changes.next().and_then(|first| {
                let interval = interval_text(first.interval?);
                Some(format!(" For {}, the interval is {interval}.", subject(first, names)))
            });
            return (format!("No clear change.{}", interval.unwrap_or_default()), None);
        };
        let more = match clear.count() {
            0 => String::new(),
            1 => " There is 1 more clear change.".into(),
            count => format!(" There are {count} more clear changes."),
        };
        let start = match result(first, true) {
            word @ ("worse" | "better") => format!("B is {word}"),
            _ => "B differs".into(),
        };
        (format!("{start}: {}.{more}", sentence(first, names)), tone(first))
    }

    /// Which figures rank the comparison, and how to choose the others.
    pub(super) fn ranking(&self) -> &'static str {
        match self.basis {
            Basis::Totals => {
                "Ranked by totals, as for runs of the same work. For a service, add --rank-by rates."
            }
            Basis::Rates => {
                "Ranked by rates, as for a service. For runs of the same work, add --rank-by totals."
            }
        }
    }

    fn all_notes(&self, names: &NameColumns) -> Vec<String> {
        let mut notes = self.notes.clone();
        for (label, side) in ["A", "B"].into_iter().zip(&self.sides) {
            let runs = &side.summary.samples.runs;
            if self.basis == Basis::Totals && runs.iter().any(|run| !run.is_finished()) {
                let outcome = match side.samples.len() < runs.len() {
                    true => "it is left out",
                    false => "its totals are too low",
                };
                notes.push(format!("a run of {label} failed or was interrupted, so {outcome}"));
            }
        }
        let all = || self.leading.iter().chain(&self.others);
        if all().any(|change| change.interval.is_some()) {
            notes.push("all the intervals hold together with 95% confidence".into());
        }
        if !self.has_counts() {
            notes.push(format!("{NO_COUNTS}; {NO_COUNTS_HINT}"));
        }
        for label in ["A", "B"] {
            let own = self.leading.iter().filter(|change| change.only_side() == Some(label));
            if let Some(total) = own.filter_map(Change::total).next() {
                notes.push(format!(
                    "some groups are only in {label}, such as {}; if a cgroup has another name on \
                     each side, select its parent, or use --group-by",
                    group_name(total, names)
                ));
            }
        }
        if all().any(|change| {
            (0..2).any(|side| Side::is_scaled(change.figures[side], change.totals[side]))
        }) {
            notes.push(ESTIMATE.into());
        }
        notes
    }

    /// The leading figures, and then the others. The second has the notes.
    pub(super) fn sheets(&self, names: &NameColumns, sort: Option<&SortKey>) -> Result<[Sheet; 2]> {
        let sheet = |title: &str, changes: &[Change<'_>], is_leading| Sheet {
            title: title.into(),
            numbers: ["A", "B", "change", "interval"].map(String::from).into(),
            names: ["result", "metric"]
                .map(String::from)
                .into_iter()
                .chain(names.0.clone())
                .collect(),
            lines: changes.iter().map(|change| line(change, names, is_leading)).collect(),
            notes: Vec::new(),
        };
        let [leading, others] = match self.basis {
            Basis::Totals => ["Totals and ratios of the mean run:", "Rates:"],
            Basis::Rates => ["Rates and ratios:", "Totals, which depend on each side's length:"],
        };
        let mut sheets = [sheet(leading, &self.leading, true), sheet(others, &self.others, false)];
        sheets[1].notes = self.all_notes(names);
        if let Some(key) = sort {
            for sheet in &mut sheets {
                let order = sheet.order_by(key)?;
                sheet.lines = order.apply(std::mem::take(&mut sheet.lines));
            }
        }
        Ok(sheets)
    }

    pub fn to_text(&self, names: &NameColumns, sort: Option<&SortKey>) -> Result<String> {
        let mut text = String::new();
        for ((label, side), title) in ["A", "B"].into_iter().zip(&self.sides).zip(self.titles()) {
            text += &format!("{label}: {} ({title})\n", side.name);
        }
        text += &format!("\n{}\n{}\n", self.verdict(names).0, self.ranking());
        for sheet in self.sheets(names, sort)? {
            text += &format!("\n{}", sheet.to_text());
        }
        Ok(text)
    }
}
