//! What a test has found, in the form of the data files: lines of `KEY: WORD WORD...`.

use std::{collections::BTreeMap, fmt};

use super::data_lines;

#[derive(Default)]
pub struct Listing(BTreeMap<String, Vec<String>>);

impl Listing {
    /// Adds the key, and those of the words that it does not have yet.
    pub fn add(&mut self, key: impl Into<String>, words: impl IntoIterator<Item: Into<String>>) {
        let known = self.0.entry(key.into()).or_default();
        for word in words {
            let word = word.into();
            if !known.contains(&word) {
                known.push(word);
            }
        }
    }

    /// Asserts that each released key is here, with all its words in any order.
    #[track_caller]
    pub fn assert_contains(&self, released: &str) {
        self.assert_each(released, |found, words| words.iter().all(|word| found.contains(word)));
    }

    /// Asserts that each released key is here, and that new words come only after its own.
    #[track_caller]
    pub fn assert_starts_with(&self, released: &str) {
        self.assert_each(released, |found, words| found.starts_with(words));
    }

    #[track_caller]
    fn assert_each(&self, released: &str, is_kept: fn(&[String], &[String]) -> bool) {
        let mut broken = Vec::new();
        for line in data_lines(released) {
            let (key, words) = line.split_once(':').expect(line);
            let words: Vec<String> = words.split_whitespace().map(String::from).collect();
            if !self.0.get(key).is_some_and(|found| is_kept(found, &words)) {
                broken.push(line);
            }
        }
        assert!(broken.is_empty(), "0.1.0 had:\n{}\n\nnow there is:\n{self}", broken.join("\n"));
    }
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (key, words) in &self.0 {
            writeln!(f, "{key}: {}", words.join(" "))?;
        }
        Ok(())
    }
}
