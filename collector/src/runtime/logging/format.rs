//! The three line formats.

use std::fmt;

use tracing::{
    Event, Level,
    field::{Field, Visit},
};
use tracing_log::NormalizeEvent as _;

use crate::text::abridge;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// `collector: warning: ...`, for every command but the daemon.
    #[value(skip)]
    Plain,
    Logfmt,
    Json,
}

/// One event, with its values as text.
#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    pub level: Level,
    pub message: String,
    pub fields: Vec<(&'static str, String)>,
}

impl Entry {
    pub fn of(event: &Event<'_>) -> Self {
        let level = *event.metadata().level();
        let mut entry = Self { level, message: String::new(), fields: Vec::new() };
        event.record(&mut entry);
        // The BPF programs log through the `log` crate. Only their module's name is of interest.
        if let Some(metadata) = event.normalized_metadata() {
            entry.message = format!("{}: {}", metadata.target(), entry.message);
            entry.fields.clear();
        }
        entry
    }

    pub fn to_line(&self, format: Format, time: jiff::Timestamp) -> String {
        match format {
            Format::Plain => self.to_plain_line(),
            Format::Logfmt => format!("{}\n", self.pairs(time, logfmt_pair).join(" ")),
            Format::Json => format!("{{{}}}\n", self.pairs(time, json_pair).join(",")),
        }
    }

    fn to_plain_line(&self) -> String {
        let prefix = match self.level {
            Level::ERROR | Level::INFO => "",
            Level::WARN => "warning: ",
            _ => "debug: ",
        };
        abridge(&format!("collector: {prefix}{}\n", self.message))
    }

    fn pairs(&self, time: jiff::Timestamp, pair: fn(&str, &str) -> String) -> Vec<String> {
        let mut pairs = vec![
            pair("time", &format!("{time:.3}")),
            pair("level", &self.level.as_str().to_lowercase()),
            pair("msg", &abridge(&self.message)),
        ];
        for (key, value) in &self.fields {
            pairs.push(pair(key, &abridge(value)));
        }
        pairs
    }
}

impl Visit for Entry {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "message" => self.message = value.into(),
            name => self.fields.push((name, value.into())),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

fn json_pair(key: &str, value: &str) -> String {
    format!("\"{key}\":{}", serde_json::Value::from(value))
}

fn logfmt_pair(key: &str, value: &str) -> String {
    let needs_no_quotes = |c: char| c.is_ascii_graphic() && !"\"=\\".contains(c);
    if !value.is_empty() && value.chars().all(needs_no_quotes) {
        format!("{key}={value}")
    } else {
        format!("{key}={}", serde_json::Value::from(value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_value_stays_on_its_line_and_in_its_field() {
        let fields = vec![("path", "a=\"b\"\n".into()), ("empty", String::new())];
        let entry = Entry { level: Level::WARN, message: "two words".into(), fields };
        let line = |format| entry.to_line(format, jiff::Timestamp::UNIX_EPOCH);
        assert_eq!(line(Format::Plain), "collector: warning: two words\n");
        assert_eq!(
            line(Format::Logfmt),
            r#"time=1970-01-01T00:00:00.000Z level=warn msg="two words" path="a=\"b\"\n" empty="""#
                .to_owned()
                + "\n"
        );
        let json: serde_json::Value = serde_json::from_str(&line(Format::Json)).unwrap();
        assert_eq!(json["path"], "a=\"b\"\n");
        assert_eq!(json["level"], "warn");
    }
}
