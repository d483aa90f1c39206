//! `--fail-if-worse`: whether a chosen figure is clearly worse by more than a limit.

use super::{
    Comparison,
    figure::Figure,
    wording::{NO_COUNTS, NO_COUNTS_HINT, sentence},
};
use crate::{
    error::Failure,
    report::{options::Limit, sheet::NameColumns},
    text::{escape_os, nearest, suggest},
};

/// Sentences about the changes that seem to be beyond their limits.
#[derive(Default)]
pub struct Findings {
    /// Those that clearly are.
    pub excesses: Vec<String>,
    pub doubts: Vec<String>,
}

/// A limit that could never be exceeded is an error.
pub fn check(
    comparison: &Comparison<'_>,
    limits: &[Limit],
    names: &NameColumns,
) -> Result<Findings, Failure> {
    let mut findings = Findings::default();
    for limit in limits {
        let figure = judged_figure(comparison, &escape_os(&limit.figure))?;
        let is_fall_worse =
            limit.percent.is_sign_negative() || figure.is_better_if_higher() == Some(true);
        let percent = limit.percent.abs();
        if is_fall_worse && percent >= 100.0 {
            let what = format!("{} cannot fall by more than {percent}%", figure.name());
            return Err(Failure::usage(what).with_hint("give --fail-if-worse a smaller limit"));
        }
        let is_beyond = |change: f64| (if is_fall_worse { -change } else { change }) > percent;
        let advice = if figure.is_time() {
            "more runs would tell, unless the excess is under about 2%, which may be drift in the \
             machine's speed"
        } else {
            "more runs would tell"
        };
        for change in &comparison.leading {
            let is_checked = change.figures[0].name() == figure.name() && !change.is_idle();
            if !is_checked || !is_beyond(change.percent().unwrap_or(f64::INFINITY)) {
                continue;
            }
            let sentence = sentence(change, names);
            let is_certain = change.is_clear()
                && change.interval.is_some_and(|own| is_beyond(own.low) && is_beyond(own.high));
            match change.only_side() {
                Some(side) => findings
                    .doubts
                    .push(format!("{sentence}, which is not checked because only {side} has it")),
                None if is_certain => findings
                    .excesses
                    .push(format!("{sentence}, which is beyond the limit of {percent}%")),
                None => findings.doubts.push(format!(
                    "{sentence}, which may be beyond the limit of {percent}%; {advice}"
                )),
            }
        }
    }
    Ok(findings)
}

/// The figure with this name, if a change of it could be found.
fn judged_figure<'a>(comparison: &Comparison<'a>, name: &str) -> Result<Figure<'a>, Failure> {
    let refusal = |cause: &str, hint: &str| {
        Failure::usage(format!("--fail-if-worse cannot check {name}"))
            .with_cause(cause)
            .with_hint(hint)
    };
    let Some(&figure) = comparison.compared.iter().find(|figure| figure.is_named(name)) else {
        let is_ranked_otherwise = Figure::Elapsed.is_named(name)
            || comparison.others.iter().any(|change| change.figures[0].is_named(name));
        if is_ranked_otherwise {
            return Err(refusal(
                "it checks only the figures that rank the comparison",
                "change --rank-by",
            ));
        }
        let known = Vec::from_iter(comparison.compared.iter().map(|figure| figure.name()));
        let hint = suggest(nearest(name, &known), &format!("they have {}", known.join(", ")));
        return Err(refusal("the two sides do not both have values for it", &hint));
    };
    if let Some((cause, hint)) = comparison.why_not_judged() {
        return Err(refusal(&cause, hint));
    }
    if figure.column().is_none() {
        return Ok(figure);
    }
    if !comparison.has_counts() {
        return Err(refusal(NO_COUNTS, NO_COUNTS_HINT));
    }
    if !comparison.leading.iter().any(|change| matches!(change.totals, [Some(_), Some(_)])) {
        return Err(refusal(
            "no group is on both sides",
            "select the cgroups' parent, or use --group-by",
        ));
    }
    Ok(figure)
}
