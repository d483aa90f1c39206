//! The command line.
//!
//! The parser reads from left to right and stops at `--help`. So a call that ends in `--help`
//! succeeds only if all before it is valid, and runs nothing.

use std::{collections::HashMap, os::unix::fs::symlink, process::Command};

use collector_tests::{
    program,
    run::{Call, collector},
};
use serde::Deserialize;

use super::data_lines;

#[derive(Debug, Deserialize)]
struct Flag {
    command: String,
    long: String,
    short: Option<String>,
    takes_value: bool,
    repeats: bool,
    hidden: bool,
    default: Option<String>,
    /// Separated by spaces.
    values: String,
}

fn released_flags() -> Vec<Flag> {
    let text = include_str!("data/flags.csv");
    let mut reader = csv::ReaderBuilder::new().comment(Some(b'#')).from_reader(text.as_bytes());
    reader.deserialize().map(Result::unwrap).collect()
}

/// `Command::output` is used because it does not poll, and there are hundreds of calls.
#[track_caller]
fn assert_accepted(words: &str) {
    let output = collector(words).arg("--help").0.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "`collector {words}` is refused: {message}");
}

pub fn every_flag_is_accepted() {
    for flag in released_flags() {
        let Flag { command, long, .. } = &flag;
        let mut uses = Vec::new();
        if flag.takes_value {
            for value in flag.values.split(' ') {
                uses.push(format!("{long}={value}"));
                if let Some(short) = &flag.short {
                    uses.push(format!("{short} {value}"));
                }
            }
        } else {
            uses.push(long.clone());
            uses.extend(flag.short.clone());
        }
        if flag.repeats {
            let all = uses.join(" ");
            assert_accepted(&format!("{command} {all} {all}"));
        } else {
            for one in uses {
                assert_accepted(&format!("{command} {one}"));
            }
        }
    }
}

/// The lines of a help text that are about one flag, joined into one.
fn help_entry(help: &str, long: &str) -> Option<String> {
    let mut entries: Vec<Vec<&str>> = Vec::new();
    for line in help.lines() {
        if line.starts_with("  -") || line.starts_with("      --") {
            entries.push(Vec::new());
        }
        if let Some(entry) = entries.last_mut() {
            entry.extend(line.split_whitespace());
        }
    }
    let is_the_flag = |word: &&str| word.split(['[', '.']).next() == Some(long);
    let entry = entries.iter().find(|words| {
        let has_short = words[0].ends_with(',');
        words.get(usize::from(has_short)).is_some_and(is_the_flag)
    })?;
    Some(entry.join(" "))
}

/// Reads only the parts of the help that the parser generates.
pub fn short_flags_and_defaults_are_the_same() {
    let mut helps = HashMap::new();
    for flag in released_flags() {
        if flag.hidden {
            continue;
        }
        let help = helps
            .entry(flag.command.clone())
            .or_insert_with(|| collector(&flag.command).arg("--help").output().success().stdout);
        let Some(entry) = help_entry(help, &flag.long) else {
            panic!("the help does not list {flag:?}");
        };
        if let Some(short) = &flag.short {
            assert!(entry.starts_with(&format!("{short}, ")), "{flag:?} is now {entry}");
        }
        if let Some(default) = &flag.default {
            assert!(entry.contains(&format!("[default: {default}]")), "{flag:?} is now {entry}");
        }
    }
}

pub fn operands_and_flags_with_several_values_are_accepted() {
    for words in data_lines(include_str!("data/calls.txt")) {
        assert_accepted(words);
    }
    for words in ["-V", "--version"] {
        assert!(collector(words).output().success().stdout.starts_with("collector "));
    }
    for words in ["-h", "help", "help serve", "serve -h", "sched help record"] {
        collector(words).output().success();
    }
}

pub fn it_stands_in_for_perf() {
    let directory = tempfile::tempdir().unwrap();
    let link = directory.path().join("perf");
    symlink(program("collector"), &link).unwrap();
    let perf = |words: &str| Call(Command::new(&link)).words(words).output();

    for words in ["--version", "-v", "version"] {
        assert_eq!(perf(words).success().stdout, "perf version 6.1.0\n");
    }
    assert!(perf("list sw").success().stdout.contains("page-faults"));
    perf("stat -x, -e page-faults -- true").success().says(",,page-faults,");
    assert_eq!(perf("record").code, Some(2));
    assert_eq!(perf("").code, Some(2));
}
