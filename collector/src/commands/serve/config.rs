//! The configuration file. Its keys become options, so that the two cannot differ in meaning.

use std::{ffi::OsString, path::Path};

use clap::{
    Arg, ArgMatches, Args as _, Command, FromArgMatches as _, ValueHint, error::ErrorKind,
    parser::ValueSource,
};
use toml::de::{DeTable, DeValue};

use super::args::{Args, FIXED, NOT_IN_A_FILE};
use crate::{
    commands::Usage,
    host::text_file,
    text::{escape_os, nearest, suggest},
};

const MAX_MIB: u64 = 16;

pub struct Config {
    pub args: Args,
    matches: ArgMatches,
    /// The options that come from the file, each with its `FILE:LINE`.
    places: Vec<(String, String)>,
}

/// One key of the file.
struct Written {
    long: String,
    at: usize,
    words: Vec<OsString>,
}

fn command() -> Command {
    let mut command = Args::augment_args(Command::new("collector serve").no_binary_name(true));
    command.build();
    command
}

impl Config {
    /// `words` follow `serve` on the command line.
    pub fn read(words: &[OsString]) -> Result<Self, Usage> {
        let parse = |words: &[OsString]| {
            let matches = command().try_get_matches_from(words)?;
            Ok(Self { args: Args::from_arg_matches(&matches)?, matches, places: Vec::new() })
        };
        let typed = parse(words).map_err(|error| Usage(gist(&error)))?;
        let Some(file) = &typed.args.config else { return Ok(typed) };
        let name = escape_os(file);
        let text = text_file::read_text(file, MAX_MIB)
            .map_err(|why| Usage(format!("cannot read the configuration {name}: {why}")))?;
        let folder = file.parent().unwrap_or(Path::new(""));
        let place = |at: usize| {
            format!(
                "{name}:{}",
                text.as_bytes()[..at.min(text.len())].split(|&byte| byte == b'\n').count()
            )
        };
        let written = options_in(&text, folder, &typed.matches).map_err(|(at, why)| {
            Usage(format!("{}: {}", place(at), escape_os(why).replace("%25", "%")))
        })?;
        let places = written.iter().map(|one| (one.long.clone(), place(one.at))).collect();
        let written: Vec<_> = written.into_iter().flat_map(|one| one.words).collect();
        let all = parse(&[&written, words].concat())
            .map_err(|error| Usage(format!("{name}: {}", gist(&error))))?;
        Ok(Self { places, ..all })
    }

    /// Puts before a mistake in the value of one of these options where the file sets them.
    pub fn blame(&self, options: &[&str], error: impl Into<anyhow::Error>) -> anyhow::Error {
        let set = self.places.iter().filter(|(long, _)| options.contains(&&**long));
        let places: Vec<_> = set.map(|(_, place)| &**place).collect();
        if places.is_empty() { error.into() } else { error.into().context(places.join(" or ")) }
    }

    /// The options that a reload cannot change, and that differ in `other`.
    pub fn fixed_differences(&self, other: &Self) -> Vec<&'static str> {
        let command = command();
        let differs = |long: &&str| {
            command.get_arguments().filter(|arg| arg.get_long() == Some(long)).any(|arg| {
                let [ours, theirs] =
                    [self, other].map(|one| one.matches.get_raw(arg.get_id().as_str()));
                ours.into_iter().flatten().ne(theirs.into_iter().flatten())
            })
        };
        FIXED.iter().copied().filter(differs).collect()
    }
}

/// clap's message on one line, without its usage.
fn gist(error: &clap::Error) -> String {
    let text = error.to_string();
    let first = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    first.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The options that `text` sets and `typed` does not. An error has its place in `text`.
fn options_in(
    text: &str,
    folder: &Path,
    typed: &ArgMatches,
) -> Result<Vec<Written>, (usize, String)> {
    let table = DeTable::parse(text).map_err(|error| {
        (
            error.span().map_or(0, |span| span.start),
            format!("this is not TOML: {}", error.message()),
        )
    })?;
    let command = command();
    let keys = || {
        let longs = command.get_arguments().filter_map(|arg| Some((arg.get_long()?, arg)));
        longs.filter(|(long, _)| !NOT_IN_A_FILE.contains(long))
    };
    let (mut entries, mut all, mut seen) =
        (Vec::from_iter(table.get_ref()), Vec::new(), Vec::new());
    entries.sort_by_key(|(key, _)| key.span().start);
    for (key, value) in entries {
        let (at, key) = (key.span().start, key.get_ref());
        let tidy = key.trim().to_lowercase().replace('_', "-");
        let Some((long, arg)) = keys().find(|(long, _)| *long == tidy) else {
            let otherwise =
                "the keys are the long options of `collector serve --help`, in no [section]";
            let mend = suggest(nearest(&tidy, keys().map(|(long, _)| long)), otherwise);
            return Err((at, format!("unknown key {key}{mend}")));
        };
        if seen.contains(&long) {
            return Err((at, format!("{long} is set twice; remove one")));
        }
        seen.push(long);
        let words = words_for(long, arg, value.get_ref(), folder).map_err(|why| (at, why))?;
        match command.clone().try_get_matches_from(&words) {
            Err(error) if error.kind() != ErrorKind::MissingRequiredArgument => {
                return Err((at, gist(&error)));
            }
            _ if typed.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine) => {}
            _ => all.push(Written { long: long.into(), at, words }),
        }
    }
    Ok(all)
}

fn words_for(
    long: &str,
    arg: &Arg,
    value: &DeValue<'_>,
    folder: &Path,
) -> Result<Vec<OsString>, String> {
    let with = |text: &str| {
        // A path is from the file's own folder, since a daemon's working one is anywhere.
        let is_path = arg.get_value_hint() == ValueHint::AnyPath && !text.contains("://");
        let mut word = OsString::from(format!("--{long}="));
        word.push(if is_path { folder.join(text) } else { text.into() });
        word
    };
    let one = |value: &DeValue<'_>| match value {
        DeValue::String(text) => Ok(with(text)),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
            .map(|number| with(&number.to_string()))
            .map_err(|_| format!("{long} is too large")),
        _ => Err(format!("{long} takes a string in quotes, a whole number, or a list of those")),
    };
    match (value, arg.get_action().takes_values()) {
        (DeValue::Boolean(is_on), false) => {
            Ok(Vec::from_iter(is_on.then(|| format!("--{long}").into())))
        }
        (_, false) => Err(format!("{long} takes true or false, without quotes")),
        (DeValue::Array(values), true) => values.iter().map(|value| one(value.get_ref())).collect(),
        (value, true) => Ok(vec![one(value)?]),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;

    fn read(file: &[u8], typed: &[&str]) -> Result<Config, String> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("c.toml");
        std::fs::write(&path, file).unwrap();
        let mut words = vec!["--config".into(), path.into()];
        words.extend(typed.iter().map(OsString::from));
        Config::read(&words).map_err(|error| error.0)
    }

    #[test]
    fn keys_are_options_and_the_command_line_wins() {
        let text =
            "\u{feff}Max_Series = 0x10\r\ninterval = '1s'\r\nstate = 'here'\r\nnames = true\r\n";
        let args = read(text.as_bytes(), &["-I", "2s"]).unwrap().args;
        assert_eq!((args.max_series, args.interval), (16, Duration::from_secs(2)));
        assert_eq!(args.state.unwrap().parent(), args.config.unwrap().parent());
        assert!(args.cgroups.names.chosen.names);
    }

    #[test]
    fn a_mistake_has_its_line_and_its_mend() {
        for (text, words) in [
            ("\n\nmax-seris = 5", "c.toml:3: unknown key max-seris; did you mean max-series?"),
            ("# a\n[serve]\nnames = true", "c.toml:2: unknown key serve; the keys are"),
            (
                "names = true\ninterval = 10",
                "c.toml:2: invalid value '10' for '--interval <TIME>': a time needs its unit",
            ),
            ("names = 'yes'", "c.toml:1: names takes true or false"),
            ("\nlisten = :80", "c.toml:2: this is not TOML"),
            ("max_series = 1\nmax-series = 2", "c.toml:2: max-series is set twice"),
            ("tls-cert = 'a'", "--tls-key"),
            ("release = true", "unknown key release"),
        ] {
            let error = read(text.as_bytes(), &[]).err().unwrap();
            assert!(error.contains(words), "{error}");
        }
    }

    #[test]
    fn a_change_that_needs_a_restart_is_named() {
        let [before, after] = ["events = ['cs']\nunit = 'a'", "events = ['faults']\nunit = 'b'"]
            .map(|text| read(text.as_bytes(), &[]).unwrap());
        assert_eq!(before.fixed_differences(&after), ["events"]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_string_reaches_its_option_as_it_is(value in "[ -~é]*") {
            let text = format!("cgroups = [{}, 'b']", serde_json::Value::from(value.as_str()));
            let matches = read(text.as_bytes(), &[]).unwrap().matches;
            prop_assert_eq!(matches.get_raw("cgroups").unwrap().collect::<Vec<_>>(), [&*value, "b"]);
        }
    }
}
