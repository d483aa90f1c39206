//! The configuration file. Its keys become options, so that the two cannot differ in meaning.

use std::{ffi::OsString, path::Path};

use clap::{
    Arg, ArgAction, ArgMatches, Args as _, Command, FromArgMatches as _, ValueHint,
    error::ErrorKind, parser::ValueSource,
};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::args::{Args, FIXED, NOT_IN_A_FILE};
use crate::{
    error::Failure,
    host::text_file,
    text::{escape_os, escape_prose, nearest, suggest},
};

/// A long list belongs in a file of `cgroups-from`.
const MAX_MIB: u64 = 1;
/// For one key. Each comma begins another.
const MAX_VALUES: usize = 10_000;
/// For any other key, an empty list would stand for the default, which is not nothing.
const MAY_BE_EMPTY: [&str; 4] = ["exclude", "metrics", "pod-labels", "workload"];

/// The options of the command line and of the file, together.
pub struct Options {
    pub args: Args,
    matches: ArgMatches,
    /// The options that come from the file, each with its `FILE:LINE`.
    places: Vec<(String, String)>,
}

/// One key of the file.
struct FileOption {
    long: String,
    at: usize,
    words: Vec<OsString>,
}

fn command() -> Command {
    let mut command = Args::augment_args(Command::new("collector serve").no_binary_name(true));
    command.build();
    command
}

impl Options {
    /// `words` follow `serve` on the command line.
    pub fn read(words: &[OsString]) -> Result<Self, Failure> {
        let parse = |words: &[OsString]| {
            let matches = command().try_get_matches_from(words)?;
            Ok(Self { args: Args::from_arg_matches(&matches)?, matches, places: Vec::new() })
        };
        let typed = parse(words).map_err(|error| Failure::usage(one_line(&error)))?;
        let Some(file) = &typed.args.config else { return Ok(typed) };
        let name = escape_os(file);
        let text = text_file::read_text(file, MAX_MIB).map_err(|why| {
            Failure::usage(format!("cannot read the configuration {name}")).with_cause(why)
        })?;
        let directory = file.parent().unwrap_or(Path::new(""));
        let place = |at| format!("{name}:{}", line_at(&text, at));
        let written = options_in(&text, directory, &typed.matches)
            .map_err(|(at, failure)| failure.within(place(at)))?;
        let places = written.iter().map(|one| (one.long.clone(), place(one.at))).collect();
        let written: Vec<_> = written.into_iter().flat_map(|one| one.words).collect();
        let all = parse(&[&written, words].concat())
            .map_err(|error| Failure::usage(format!("{name}: {}", one_line(&error))))?;
        Ok(Self { places, ..all })
    }

    /// Prefixes a mistake in one of these options with the lines at which the file sets them.
    pub fn locate(&self, options: &[&str], failure: Failure) -> Failure {
        let set = self.places.iter().filter(|(long, _)| options.contains(&&**long));
        let places: Vec<_> = set.map(|(_, place)| &**place).collect();
        if places.is_empty() { failure } else { failure.within(places.join(" or ")) }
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

/// `what` may quote the file, so it is made safe to print.
fn mistake(what: String) -> Failure {
    Failure::usage(escape_prose(what))
}

fn line_at(text: &str, at: usize) -> usize {
    text.as_bytes()[..at.min(text.len())].split(|&byte| byte == b'\n').count()
}

/// clap's message on one line, without its usage.
fn one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let first = text.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
    first.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The options that `text` sets and `typed` does not. An error has its place in `text`.
fn options_in(
    text: &str,
    directory: &Path,
    typed: &ArgMatches,
) -> Result<Vec<FileOption>, (usize, Failure)> {
    let table = DeTable::parse(text).map_err(|error| {
        let at = error.span().map_or(0, |span| span.start);
        let hint = text_file::hint_for_line(text, line_at(text, at));
        (at, mistake(format!("this is not TOML: {}", error.message())).with_hint(hint))
    })?;
    let command = command();
    let keys = || {
        let longs = command.get_arguments().filter_map(|arg| Some((arg.get_long()?, arg)));
        longs.filter(|(long, _)| !NOT_IN_A_FILE.contains(long))
    };
    let mut entries = Vec::from_iter(table.get_ref());
    let mut all = Vec::new();
    let mut seen = Vec::new();
    entries.sort_by_key(|(key, _)| key.span().start);
    for (key, value) in entries {
        let (at, key) = (key.span().start, key.get_ref());
        let tidy = key.trim().to_lowercase().replace('_', "-");
        let Some((long, arg)) = keys().find(|(long, _)| *long == tidy) else {
            let otherwise = "the keys are the long options of `collector serve --help`, and there are no [sections]";
            let hint = suggest(nearest(&tidy, keys().map(|(long, _)| long)), otherwise);
            return Err((at, mistake(format!("unknown key {key}")).with_hint(hint)));
        };
        if seen.contains(&long) {
            return Err((at, mistake(format!("{long} is set twice")).with_hint("remove one")));
        }
        seen.push(long);
        let words = words_for(long, arg, value, text, directory).map_err(|why| (at, why))?;
        let values = words.iter().flat_map(|word| word.as_encoded_bytes().split(|&b| b == b','));
        if values.count() > MAX_VALUES {
            let why = mistake(format!("{long} has more than {MAX_VALUES} values"))
                .with_hint("use globs, or cgroups-from");
            return Err((at, why));
        }
        match command.clone().try_get_matches_from(&words) {
            Err(error) if error.kind() != ErrorKind::MissingRequiredArgument => {
                return Err((at, mistake(one_line(&error))));
            }
            _ if typed.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine) => {}
            _ => all.push(FileOption { long: long.into(), at, words }),
        }
    }
    Ok(all)
}

fn words_for(
    long: &str,
    arg: &Arg,
    value: &Spanned<DeValue<'_>>,
    source: &str,
    directory: &Path,
) -> Result<Vec<OsString>, Failure> {
    let with = |text: &str| {
        // A path is from the file's own directory, since a daemon's working one is anywhere.
        let is_path = arg.get_value_hint() == ValueHint::AnyPath && !text.contains("://");
        let mut word = OsString::from(format!("--{long}="));
        word.push(if is_path { directory.join(text) } else { text.into() });
        word
    };
    // TOML would make a dash of the \x2d in one of systemd's names.
    let has_hex =
        |written: &str| written.starts_with('"') && written.replace(r"\\", "").contains(r"\x");
    let one = |value: &Spanned<DeValue<'_>>| match value.get_ref() {
        DeValue::String(_) if has_hex(&source[value.span()]) => {
            Err(mistake(format!(r"{long} has \x in double quotes, where it is an escape"))
                .with_hint("use single quotes"))
        }
        DeValue::String(text) => Ok(with(text)),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
            .map(|number| with(&number.to_string()))
            .map_err(|_| mistake(format!("{long} is too large"))),
        DeValue::Float(number) if long == "max-overhead" => Ok(with(number.as_str())),
        _ => Err(mistake(format!(
            "{long} takes a string in quotes, a whole number, or a list of those"
        ))),
    };
    match (value.get_ref(), arg.get_action().takes_values()) {
        (DeValue::Boolean(is_on), false) => {
            Ok(Vec::from_iter(is_on.then(|| format!("--{long}").into())))
        }
        (_, false) => Err(mistake(format!("{long} takes true or false, without quotes"))),
        (DeValue::Array(_), true) if !matches!(arg.get_action(), ArgAction::Append) => {
            Err(mistake(format!("{long} takes one value, not a list"))
                .with_hint("remove the brackets, or the line"))
        }
        (DeValue::Array(values), true) if values.is_empty() && !MAY_BE_EMPTY.contains(&long) => {
            Err(mistake(format!("{long} is an empty list"))
                .with_hint("fill it, or remove the line to get the default"))
        }
        (DeValue::Array(values), true) => values.iter().map(one).collect(),
        (_, true) => Ok(vec![one(value)?]),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;

    fn read(file: &[u8], typed: &[&str]) -> Result<Options, String> {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("c.toml");
        std::fs::write(&path, file).unwrap();
        let mut words = vec!["--config".into(), path.into()];
        words.extend(typed.iter().map(OsString::from));
        Options::read(&words).map_err(|error| error.to_string())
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
    fn a_configuration_reads_the_same_however_it_was_saved() {
        let text = "# mine\nCGROUPS = [\n'x\\x2dy', \"x\\\\x2dy\",\n]\n";
        for bytes in text_file::saved_forms(text) {
            let matches = read(&bytes, &[]).unwrap().matches;
            assert_eq!(Vec::from_iter(matches.get_raw("cgroups").unwrap()), [r"x\x2dy"; 2]);
        }
    }

    #[test]
    fn a_mistake_has_its_line_and_its_hint() {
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
            ("token-file = []", "c.toml:1: token-file takes one value"),
            ("exclude = []\ncgroups = []", "c.toml:2: cgroups is an empty list"),
            (r#"exclude = ['a', "x\x2dy"]"#, "c.toml:1: exclude has \\x in double quotes"),
            ("# é\nunit = “a”", "the character U+201C"),
            ("unit\u{a0}= 'a'", "the character U+00A0"),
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
