//! Parsers for option values, so that every command accepts the same syntax.

use std::{ops::RangeInclusive, time::Duration};

use rustix::process::Pid;

pub fn pid(text: &str) -> Result<Pid, String> {
    text.trim()
        .parse()
        .ok()
        .filter(|&number| number > 0)
        .and_then(Pid::from_raw)
        .ok_or_else(|| "expected a process or thread ID, which is a number above 0".into())
}

/// Reads `1%`, `0.5 %` or `1`.
pub fn percent(text: &str) -> Result<f64, String> {
    let text = text.trim();
    let number = text.strip_suffix('%').unwrap_or(text).trim_end().parse().ok();
    number
        .filter(|number: &f64| number.is_finite())
        .ok_or_else(|| "expected a percentage, such as 1% or 0.5%".into())
}

/// Reads `500MB`, `2GiB` or `64k`. `range_text` describes `range` in the error.
pub fn size(text: &str, range: RangeInclusive<u64>, range_text: &str) -> Result<u64, String> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let prefix = ["k", "m", "g", "t"].into_iter().zip(1..).find_map(|(prefix, power)| {
        match unit.strip_prefix(prefix)? {
            "b" => Some(1000f64.powi(power)),
            "" | "i" | "ib" => Some(1024f64.powi(power)),
            _ => None,
        }
    });
    let bytes =
        number.trim().parse::<f64>().ok().zip(prefix).map(|(number, prefix)| number * prefix);
    let bytes = bytes.map(|bytes| bytes as u64).filter(|bytes| range.contains(bytes));
    bytes.ok_or_else(|| {
        format!("expected a size {range_text}, with its unit, such as 512KiB or 2MiB")
    })
}

/// Reads `500ms`, `10s`, `1.5m`, `1h30m` or `7d`.
pub fn time(text: &str) -> Result<Duration, String> {
    // The timers' resolution, and ten years.
    const RANGE: RangeInclusive<Duration> =
        Duration::from_millis(1)..=Duration::from_secs(87_600 * 3600);
    let text = text.trim().to_lowercase();
    if text.parse::<f64>().is_ok_and(f64::is_finite) {
        return Err(format!("a time needs its unit, such as {text}ms, {text}s or {text}m"));
    }
    // The library would take the comma of 1,000ms for a decimal point.
    let span = text.parse::<jiff::Span>().ok().filter(|_| !text.contains(','));
    let time =
        span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok());
    let time = time.ok_or("expected a time such as 500ms, 1.5s, 2m, 24h or 7d")?;
    time.try_into()
        .ok()
        .filter(|time| RANGE.contains(time))
        .ok_or_else(|| "a time must be between 1ms and 3650d".into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_time_has_a_unit_and_is_in_range() {
        for (text, ms) in [
            ("500ms", 500),
            ("10S", 10_000),
            ("2m", 120_000),
            ("1.5s", 1500),
            ("1h30m", 5_400_000),
            (" 2 min ", 120_000),
            ("3650d", 315_360_000_000),
        ] {
            assert_eq!(time(text), Ok(Duration::from_millis(ms)), "{text}");
        }
        assert!(time("10").unwrap_err().contains("unit"));
        for text in ["", "0s", "-1s", "10us", "1x", "99999999999h", "inf", "1,000ms", "3651d", "1y"]
        {
            assert!(time(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_percentage_reads_the_same_with_or_without_its_sign(hundredths in 1..=10_000u32) {
            let number = format!("{}.{:02}", hundredths / 100, hundredths % 100);
            for text in [format!("{number}%"), format!(" {number} % "), number.clone()] {
                prop_assert_eq!(percent(&text), Ok(f64::from(hundredths) / 100.0));
            }
            for text in [format!("{number}%%"), number.replace('.', ","), format!("%{number}")] {
                prop_assert!(percent(&text).is_err());
            }
        }

        #[test]
        fn milliseconds_and_their_decimal_seconds_agree(ms in 1..100_000_000u64) {
            prop_assert_eq!(time(&format!("{ms}ms")), Ok(Duration::from_millis(ms)));
            prop_assert_eq!(time(&format!("{}.{:03}s", ms / 1000, ms % 1000)), Ok(Duration::from_millis(ms)));
        }
    }
}
