//! Numbers for people: short, and with a unit.

use std::fmt::Write as _;

/// Wide enough for any count, so that the columns of successive reports line up.
pub(crate) const MIN_WIDTH: usize = 7;

/// Three significant digits, in the first of `units` that fits. Each unit is 1000 times the last.
fn in_units(text: &mut String, mut value: f64, units: &[&str]) -> std::fmt::Result {
    let mut unit = 0;
    while value.abs() >= 999.5 && unit + 1 < units.len() {
        value /= 1000.0;
        unit += 1;
    }
    let decimals = usize::from(value.abs() < 99.95) + usize::from(value.abs() < 9.995);
    write!(text, "{value:.decimals$}{}", units[unit])
}

const PREFIXES: [&str; 7] = ["", "k", "M", "G", "T", "P", "E"];

pub(crate) fn magnitude(text: &mut String, count: u64) -> std::fmt::Result {
    if count < 100_000 { write!(text, "{count}") } else { in_units(text, count as f64, &PREFIXES) }
}

pub(crate) fn time(text: &mut String, ns: u64) -> std::fmt::Result {
    match ns {
        0 => text.write_str("0"),
        1..1000 => write!(text, "{ns}ns"),
        _ => in_units(text, ns as f64, &["ns", "us", "ms", "s"]),
    }
}

pub(crate) fn decimal(text: &mut String, value: f64) -> std::fmt::Result {
    match value.abs() {
        0.0 => text.write_str("0"),
        ..0.0005 if value > 0.0 => text.write_str("<0.001"),
        ..0.9995 => write!(text, "{value:.3}"),
        ..1e21 => in_units(text, value, &PREFIXES),
        _ => write!(text, "{value:.2e}"),
    }
}

/// What one of the above writes, for a caller that has no buffer to reuse.
pub(crate) fn shown<T>(write: fn(&mut String, T) -> std::fmt::Result, value: T) -> String {
    let mut text = String::new();
    // Writing to a `String` cannot fail.
    let _ = write(&mut text, value);
    text
}

/// The smallest of 1, 2 and 5 times a power of ten that is at least `least`.
pub fn round_step(least: f64) -> f64 {
    let power = 10f64.powf(least.log10().floor());
    [1.0, 2.0, 5.0]
        .into_iter()
        .map(|times| times * power)
        .find(|&step| step >= least)
        .unwrap_or(10.0 * power)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn rounding_carries_into_the_next_unit() {
        assert_eq!(
            [99_999, 999_499, 999_500, u64::MAX].map(|count| shown(magnitude, count)),
            ["99999", "999k", "1.00M", "18.4E"]
        );
        assert_eq!(
            [999, 9_996_000, 999_600_000, 7_200_000_000_000].map(|ns| shown(time, ns)),
            ["999ns", "10.0ms", "1.00s", "7200s"]
        );
        assert_eq!(
            [0.0, 0.0001, 0.25, 0.9999, -1234.0].map(|value| shown(decimal, value)),
            ["0", "<0.001", "0.250", "1.00", "-1.23k"]
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_magnitude_is_short_and_within_half_a_percent(count: u64, shift in 0..64u32) {
            let (count, text) = (count >> shift, shown(magnitude, count >> shift));
            let digits = text.trim_end_matches(char::is_alphabetic);
            let power = PREFIXES.iter().position(|&prefix| prefix == &text[digits.len()..]).unwrap();
            let read = digits.parse::<f64>().unwrap() * 1000f64.powi(power as i32);
            prop_assert!(text.len() < MIN_WIDTH && (read - count as f64).abs() <= 0.005 * count as f64);
        }
    }
}
