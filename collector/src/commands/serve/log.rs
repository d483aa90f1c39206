//! The daemon's lines on standard error: a time, a level, a fixed message, and fields.

use std::{
    fmt::Display,
    io,
    sync::{
        Mutex, OnceLock, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    pipe::PIPE_BUF,
};

use crate::{commands::diagnostics::Warner, text::abridge};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Logfmt,
    Json,
}

/// What can fail while the daemon goes on.
#[derive(Clone, Copy)]
pub enum Part {
    Drain,
    State,
    Lifetimes,
    Names,
    Otlp,
    Store,
    Log,
}

const PARTS: [&str; 7] = ["drain", "state", "lifetimes", "names", "otlp", "store", "log"];
/// What waits for a reader or a disk. Later lines are dropped, and counted.
const MAX_BACKLOG: usize = 1 << 20;

static FORMAT: OnceLock<Format> = OnceLock::new();
static FAILURES: [AtomicU64; PARTS.len()] = [const { AtomicU64::new(0) }; PARTS.len()];
static BACKLOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());
static WARNER: Mutex<Warner> = Mutex::new(Warner::new());

pub type Fields<'a> = &'a [(&'a str, &'a dyn Display)];

pub fn choose(format: Format) {
    FORMAT.get_or_init(|| format);
}

pub fn info(message: &str, fields: Fields<'_>) {
    write("info", message, fields);
}

pub fn error(message: &str, fields: Fields<'_>) {
    write("error", message, fields);
}

/// At most once a minute for each text.
pub fn warn(warning: impl Display) {
    let text = warning.to_string();
    if is_news(&text) {
        write("warn", &text, &[]);
    }
}

/// Counts it for `collector_errors_total`, and says it as often as a warning.
pub fn failed(part: Part, cause: impl Display) {
    FAILURES[part as usize].fetch_add(1, Relaxed);
    let cause = format!("{cause:#}");
    if is_news(&cause) {
        error("failed", &[("part", &PARTS[part as usize]), ("error", &cause)]);
    }
}

pub fn failures() -> impl Iterator<Item = (&'static str, u64)> {
    PARTS.into_iter().zip(FAILURES.iter().map(|count| count.load(Relaxed)))
}

fn is_news(text: &str) -> bool {
    WARNER.lock().unwrap_or_else(PoisonError::into_inner).is_news(text)
}

fn write(level: &str, message: &str, fields: Fields<'_>) {
    let time = format!("{:.3}", jiff::Timestamp::now());
    let head: Fields<'_> = &[("time", &time), ("level", &level), ("msg", &message)];
    let line = line(*FORMAT.get().unwrap_or(&Format::Logfmt), &[head, fields].concat());
    let mut backlog = BACKLOG.lock().unwrap_or_else(PoisonError::into_inner);
    if backlog.len() + line.len() > MAX_BACKLOG {
        FAILURES[Part::Log as usize].fetch_add(1, Relaxed);
    } else {
        backlog.extend(line.bytes());
    }
    drop(backlog);
    flush(Duration::ZERO);
}

/// Writes what standard error takes with no longer a wait, so that a reader that has stopped does
/// not stop the daemon.
pub fn flush(patience: Duration) {
    let (out, patience) = (io::stderr(), patience.try_into().ok());
    let mut backlog = BACKLOG.lock().unwrap_or_else(PoisonError::into_inner);
    while !backlog.is_empty()
        && poll(&mut [PollFd::new(&out, PollFlags::OUT)], patience.as_ref()) != Ok(0)
    {
        // A pipe that has room takes this much without waiting.
        match rustix::io::write(&out, &backlog[..backlog.len().min(PIPE_BUF)]) {
            Ok(written) => drop(backlog.drain(..written)),
            Err(_) => break,
        }
    }
}

fn line(format: Format, fields: Fields<'_>) -> String {
    let field = |(key, value): &(&str, &dyn Display)| {
        let value = abridge(&value.to_string());
        let is_bare = |c: char| c.is_ascii_graphic() && !"\"=\\".contains(c);
        let quoted = serde_json::Value::from(value.as_str());
        match format {
            Format::Json => format!("\"{key}\":{quoted}"),
            Format::Logfmt if !value.is_empty() && value.chars().all(is_bare) => {
                format!("{key}={value}")
            }
            Format::Logfmt => format!("{key}={quoted}"),
        }
    };
    let fields: Vec<_> = fields.iter().map(field).collect();
    match format {
        Format::Json => format!("{{{}}}\n", fields.join(",")),
        Format::Logfmt => format!("{}\n", fields.join(" ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_stays_one_field_on_one_line() {
        let fields: Fields<'_> = &[("a", &1), ("b", &"x y=\"z\"\n")];
        assert_eq!(line(Format::Logfmt, fields), "a=1 b=\"x y=\\\"z\\\"\\n\"\n");
        assert_eq!(line(Format::Json, fields), "{\"a\":\"1\",\"b\":\"x y=\\\"z\\\"\\n\"}\n");
    }
}
