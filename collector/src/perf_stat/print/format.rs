//! perf's three formats, and how each spells numbers and text.

use std::ffi::CStr;

use crate::perf_stat::options::Options;

#[derive(Clone, Debug)]
pub enum Format {
    Human {
        /// What goes between groups of three digits.
        thousands: String,
    },
    Csv(String),
    Json,
}

impl Format {
    pub fn of(options: &Options) -> Self {
        match options.field_separator.as_deref() {
            Some(r"\t") => Self::Csv("\t".into()),
            Some(separator) => Self::Csv(separator.into()),
            None if options.json => Self::Json,
            None if options.group_digits => Self::Human { thousands: thousands_separator() },
            None => Self::Human { thousands: String::new() },
        }
    }
}

/// That of the user's locale; none in the C locale.
fn thousands_separator() -> String {
    // SAFETY: the text belongs to the locale, and is copied before that is freed.
    unsafe {
        let locale = libc::newlocale(libc::LC_NUMERIC_MASK, c"".as_ptr(), std::ptr::null_mut());
        if locale.is_null() {
            return String::new();
        }
        let separator = CStr::from_ptr(libc::nl_langinfo_l(libc::THOUSEP, locale))
            .to_string_lossy()
            .into_owned();
        libc::freelocale(locale);
        // Decimals here always follow a point, so a point cannot group digits too.
        if separator == "." { String::new() } else { separator }
    }
}

pub fn grouped(number: &str, thousands: &str) -> String {
    let whole = number.find(|c: char| !c.is_ascii_digit()).unwrap_or(number.len());
    let mut text = number.to_owned();
    for at in (1..whole).rev() {
        if (whole - at).is_multiple_of(3) {
            text.insert_str(at, thousands);
        }
    }
    text
}

pub fn json_text(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// With perf's spacing. The values are JSON already.
pub fn json_object(fields: &[(&str, String)]) -> String {
    let pairs = fields.iter().map(|(key, value)| format!("{} : {value}", json_text(key)));
    format!("{{{}}}", Vec::from_iter(pairs).join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_digits_are_grouped() {
        let numbers = ["999", "1000", "1234567.8912", "<not counted>"];
        assert_eq!(
            numbers.map(|number| grouped(number, ",")),
            ["999", "1,000", "1,234,567.8912", "<not counted>"]
        );
    }
}
