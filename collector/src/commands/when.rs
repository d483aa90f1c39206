//! The times of `--from` and `--to`.

use jiff::{Timestamp, ZonedDateTime, civil::Time};

use crate::{
    error::Failure,
    runtime::values,
    stored::{Period, parse_time},
};

#[derive(clap::Args)]
pub struct Range {
    /// Use only the intervals that end after WHEN: 10m (that long ago), 14:30, or
    /// 2026-01-31T14:30Z. A time without a zone is local time
    #[arg(long, value_name = "WHEN", value_parser = when)]
    pub from: Option<i64>,
    /// Use only the intervals that end at or before WHEN
    #[arg(long, value_name = "WHEN", value_parser = when)]
    pub to: Option<i64>,
}

pub fn period(from: Option<i64>, to: Option<i64>) -> Result<Period, Failure> {
    let period = Period { after: from.unwrap_or(i64::MIN), until: to.unwrap_or(i64::MAX) };
    if period.after >= period.until {
        return Err(Failure::usage("the time range ends before it begins")
            .with_hint("put the earlier time first, as in --from 2h --to 1h"));
    }
    Ok(period)
}

pub fn when(text: &str) -> Result<i64, Failure> {
    when_at(text, &ZonedDateTime::now())
}

/// Returns nanoseconds since 1970.
pub fn when_at(text: &str, now: &ZonedDateTime) -> Result<i64, Failure> {
    let text = text.trim();
    let relative = || relative_time(text, now)?.as_nanosecond().try_into().ok();
    parse_time(text, now.time_zone()).or_else(relative).ok_or_else(|| {
        Failure::usage("it is not a time").with_hint(
            "write how long ago, such as 10m or 48h, or a time such as 14:30 or 2026-01-31T14:30Z",
        )
    })
}

/// Reads `now`, a time of today, or how long ago.
fn relative_time(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    if text == "now" {
        return Some(now.timestamp());
    }
    if text.contains(':')
        && let Ok(time) = text.parse::<Time>()
    {
        return now.with().time(time).build().ok().map(Timestamp::from);
    }
    let ago = values::time(text.strip_suffix("ago").unwrap_or(text)).ok()?;
    now.timestamp().checked_sub(ago).ok()
}
