//! One row's cells as values. A cell that is ambiguous, or has lost digits, is refused.

use anyhow::{Error, Result, ensure};
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

use super::table::{Cell, Table};
use crate::{
    error::Failure,
    model::{Count, RunNumber, Status, Waits},
    output::{
        DERIVED, ERROR, FIELDS, FORMULA, RUN, WAIT_HISTOGRAM, WAITED_BEHIND, parse_wait_cells,
    },
    text::{escape, escape_prose},
};

/// In the order of `FIELDS`.
#[derive(Clone, Copy)]
pub enum Field {
    Time,
    Duration,
    Host,
    Cgroup,
    Pid,
    Cpu,
    Event,
    Value,
    SelfValue,
    Metric,
    Unit,
    Count,
    Enabled,
    Running,
    Status,
}

const AS_TEXT: &str = "if a spreadsheet or another program has changed it, use the original \
    file, or import every column as text";

/// RFC 3339 or close to it, as nanoseconds since 1970. Without an offset, it is a time in `zone`.
pub fn parse_time(text: &str, zone: &TimeZone) -> Option<i64> {
    let local = || zone.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    text.parse::<Timestamp>().ok().or_else(local)?.as_nanosecond().try_into().ok()
}

#[derive(Clone, Copy)]
pub struct Record<'a>(pub &'a dyn Table);

impl<'a> Record<'a> {
    fn refuse(self, field: Field, why: &str) -> Error {
        self.refuse_at(field as usize, why)
    }

    fn refuse_at(self, index: usize, why: &str) -> Error {
        let cell = match self.0.cell(index) {
            Cell::Null => "empty".into(),
            Cell::Integer(number) => number.to_string(),
            Cell::Time(_) => "a time".into(),
            Cell::Float(number) => format!("{number:?}"),
            Cell::Text(text) => format!("\"{}\"", escape(&text[..text.len().min(80)])),
        };
        let name =
            FIELDS.get(index).copied().unwrap_or_else(|| &self.0.labels()[index - FIELDS.len()]);
        Failure::new(format!("{name} is {cell}, {why}")).with_hint(AS_TEXT).into()
    }

    /// Empty for null. `index` may be a label's.
    pub fn text_at(self, index: usize) -> Result<std::borrow::Cow<'a, str>> {
        Ok(match self.0.cell(index) {
            Cell::Text(text) => {
                let not_utf8 =
                    |_| Failure::new("it is not UTF-8").with_hint("save the file as UTF-8");
                str::from_utf8(text).map_err(not_utf8)?.into()
            }
            // A program that guesses types takes a job's id, or a host's name, for a number.
            Cell::Integer(number) => number.to_string().into(),
            Cell::Float(number) => number.to_string().into(),
            Cell::Null | Cell::Time(_) => "".into(),
        })
    }

    pub fn text(self, field: Field) -> Result<std::borrow::Cow<'a, str>> {
        self.text_at(field as usize)
    }

    /// The same for a host or a label, which a spreadsheet may have taken for a long number.
    pub fn name_at(self, index: usize) -> Result<std::borrow::Cow<'a, str>> {
        let text = self.text_at(index)?;
        let is_number =
            |digits: &str| digits.bytes().all(|b| b.is_ascii_digit() || b".,".contains(&b));
        let is_rounded = text.starts_with(|first: char| first.is_ascii_digit())
            && text
                .split_once("E+")
                .is_some_and(|(front, back)| is_number(front) && is_number(back));
        ensure!(
            !is_rounded,
            Failure::new(format!("the name or id {text} has lost digits")).with_hint(AS_TEXT)
        );
        Ok(text)
    }

    pub fn time(self) -> Result<i64> {
        let time = match self.0.cell(Field::Time as usize) {
            Cell::Time(time) => Some(time),
            _ => Some(self.text(Field::Time)?)
                .filter(|text| text.contains(':'))
                .and_then(|text| parse_time(text.trim(), &TimeZone::UTC)),
        };
        time.filter(|&time| time >= 0).ok_or_else(|| {
            self.refuse(Field::Time, "which is not a time such as 2026-01-31T12:00:00Z")
        })
    }

    pub fn integer<T: TryFrom<i128>>(self, field: Field) -> Result<Option<T>> {
        self.integer_at(field as usize)
    }

    fn integer_at<T: TryFrom<i128>>(self, index: usize) -> Result<Option<T>> {
        const EXACT: f64 = (1u64 << 53) as f64;
        let number = match self.0.cell(index) {
            Cell::Null => return Ok(None),
            Cell::Integer(number) => Some(number),
            Cell::Float(number) if number >= EXACT => {
                return Err(self.refuse_at(index, "a float that has lost digits"));
            }
            Cell::Float(number) => (number.fract() == 0.0).then_some(number as i128),
            Cell::Time(_) => None,
            Cell::Text(_) => {
                let text = self.text_at(index)?;
                let text = text.trim();
                // Three zeros could be a thousand.
                let whole =
                    || [".0", ",0", ".00", ",00"].iter().find_map(|zeros| text.strip_suffix(zeros));
                match text.parse::<u64>() {
                    Ok(number) => Some(number.into()),
                    Err(_) if text.is_empty() => return Ok(None),
                    Err(_) if text.contains("E+") || text.contains("e+") => {
                        return Err(self.refuse_at(index, "which has lost digits"));
                    }
                    Err(_) => whole()
                        .and_then(|whole| whole.parse().ok())
                        .filter(|&number| number < EXACT as i128),
                }
            }
        };
        let number = number.and_then(|number| T::try_from(number).ok());
        number.map(Some).ok_or_else(|| {
            self.refuse_at(index, "which is not a plain whole number, or is out of range")
        })
    }

    pub fn required(self, field: Field) -> Result<u64> {
        self.integer(field)?.ok_or_else(|| self.refuse(field, "but must be a number"))
    }

    pub fn metric(self) -> Result<Option<f64>> {
        let number = match self.0.cell(Field::Metric as usize) {
            Cell::Null => return Ok(None),
            Cell::Float(number) => Some(number),
            _ => self.text(Field::Metric)?.trim().replace(',', ".").parse().ok(),
        };
        number
            .filter(|number: &f64| number.is_finite())
            .map(Some)
            .ok_or_else(|| self.refuse(Field::Metric, "which is not a number"))
    }

    /// `None` for a derived metric.
    pub fn status(self) -> Result<Option<Status>> {
        let text = self.text(Field::Status)?;
        let is = |word: &str| word.eq_ignore_ascii_case(text.trim());
        if is(DERIVED) {
            return Ok(None);
        }
        let all = [Status::Counted, Status::Scaled, Status::NotCounted, Status::NotSupported];
        let status = all.into_iter().find(|status| is(status.as_str()));
        status.map(Some).ok_or_else(|| {
            self.refuse(Field::Status, "which is not a status that collector writes")
        })
    }

    /// The index of a field that only some runs have.
    fn optional(self, field: &str) -> Option<usize> {
        Some(FIELDS.len() + self.0.labels().iter().position(|name| name == field)?)
    }

    /// Empty in all but the first row of a metric in its report.
    pub fn formula(self) -> Result<std::borrow::Cow<'a, str>> {
        self.optional(FORMULA).map_or(Ok("".into()), |index| self.text_at(index))
    }

    /// Whether the run has recorded what its cgroups waited behind.
    pub fn has_waits(self) -> bool {
        self.optional(WAITED_BEHIND).is_some()
    }

    /// `None` in all but the first row of `runqueue-wait` of a cgroup that ran.
    pub fn waits(self) -> Result<Option<Waits>> {
        let text = |field| self.optional(field).map_or(Ok("".into()), |index| self.text_at(index));
        let behind = text(WAITED_BEHIND)?;
        if behind.trim().is_empty() {
            return Ok(None);
        }
        parse_wait_cells(&behind, &text(WAIT_HISTOGRAM)?).map(Some).map_err(|error| {
            Failure::new(format!(
                "{WAITED_BEHIND} or {WAIT_HISTOGRAM} is not as collector writes it"
            ))
            .with_cause(escape_prose(error.to_string()))
            .with_hint(AS_TEXT)
            .into()
        })
    }

    /// `None` unless the file was written with `--repeat`. A column of that name that a user has
    /// added, with something else than numbers, is ignored as any other would be.
    pub fn run(self) -> Option<RunNumber> {
        let number = self.integer_at(self.optional(RUN)?).ok()?;
        Some(number.map_or(RunNumber::Unfinished, RunNumber::Known))
    }

    /// `None` unless the run had an overhead cap.
    pub fn error(self) -> Result<Option<u64>> {
        self.optional(ERROR).map_or(Ok(None), |index| self.integer_at(index))
    }

    /// `None` for a metric, derived or not supported.
    pub fn count(self) -> Result<Option<Count>> {
        let Some(status) = self.status()? else { return Ok(None) };
        if status == Status::NotSupported && self.integer::<u64>(Field::Count)?.is_none() {
            return Ok(None);
        }
        let estimate = |field| match status {
            Status::Counted | Status::Scaled => self.required(field).map(Some),
            _ => Ok(None),
        };
        let (value, self_value) = (estimate(Field::Value)?, estimate(Field::SelfValue)?);
        ensure!(self_value <= value, self.refuse(Field::SelfValue, "which is more than value"));
        Ok(Some(Count {
            value,
            self_value,
            count: self.required(Field::Count)?,
            enabled_ns: self.required(Field::Enabled)?,
            running_ns: self.required(Field::Running)?,
            status,
            error: self.error()?.unwrap_or(0),
        }))
    }
}
