//! `--fail-if-worse`: whether a chosen figure is clearly worse by more than a limit.

use super::{Comparison, wording::sentence};
use crate::{
    error::Failure,
    report::{options::Limit, sheet::NameColumns},
    text::{escape_os, nearest, suggest},
};

/// A sentence for each change that is beyond its limit. A limit that could never be passed is an
/// error.
pub fn check(
    comparison: &Comparison<'_>,
    limits: &[Limit],
    names: &NameColumns,
) -> Result<Vec<String>, Failure> {
    let mut excesses = Vec::new();
    for limit in limits {
        let name = escape_os(&limit.figure);
        let Some(figure) = comparison.compared.iter().find(|figure| figure.is_named(&name)) else {
            let known = Vec::from_iter(comparison.compared.iter().map(|figure| figure.name()));
            let hint = suggest(nearest(&name, &known), &format!("they have {}", known.join(", ")));
            let what = format!(
                "--fail-if-worse names {name}, which the two sides do not both have values for"
            );
            return Err(Failure::usage(what).with_hint(hint));
        };
        if let Some((cause, hint)) = comparison.why_not_judged() {
            let what = "--fail-if-worse cannot tell a change from noise";
            return Err(Failure::usage(what).with_cause(cause).with_hint(hint));
        }
        let is_fall_worse =
            limit.percent.is_sign_negative() || figure.is_better_if_higher() == Some(true);
        let percent = limit.percent.abs();
        for change in comparison.leading.iter().filter(|own| own.figures[0].name() == figure.name())
        {
            let Some(interval) = change.interval.filter(|_| change.is_clear() && !change.is_idle())
            else {
                continue;
            };
            if (if is_fall_worse { -interval.high } else { interval.low }) > percent {
                excesses.push(format!(
                    "{}, which is beyond the limit of {percent}%",
                    sentence(change, names)
                ));
            }
        }
    }
    Ok(excesses)
}
