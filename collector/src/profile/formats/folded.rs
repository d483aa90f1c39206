//! A line for each stack: `cgroup;process;outer;...;inner SAMPLES`.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use crate::profile::model::Profile;

pub fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let mut lines = BTreeMap::<String, u64>::new();
    for stack in &profile.stacks {
        let mut line = String::new();
        // Samples of different events must not be added up.
        if profile.events.len() > 1 {
            push_field(&mut line, &profile.events[stack.event].name);
            line.push(';');
        }
        for name in profile.names_from_root(stack) {
            push_field(&mut line, &name);
            line.push(';');
        }
        line.pop();
        *lines.entry(line).or_default() += stack.samples;
    }
    for (line, samples) in lines {
        writeln!(out, "{line} {samples}")?;
    }
    Ok(())
}

/// Escapes `;`, and a space that a reader would trim, or take for the start of a count.
pub fn push_field(line: &mut String, name: &str) {
    for (at, character) in name.char_indices() {
        let is_harmless =
            || at > 0 && name[at + 1..].starts_with(|next: char| !next.is_ascii_digit());
        match character {
            ';' => line.push_str("%3B"),
            ' ' if !is_harmless() => line.push_str("%20"),
            _ => line.push(character),
        }
    }
}
