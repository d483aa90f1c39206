//! A line for each stack: `cgroup;process;outer;...;inner SAMPLES`. An off-CPU profile has
//! microseconds in place of samples.

use std::{
    collections::BTreeMap,
    io::{self, Write},
};

use super::names::{Names, detail};
use crate::profile::model::Profile;

pub fn write(profile: &Profile, names: &Names, out: &mut impl Write) -> io::Result<()> {
    let mut lines = BTreeMap::<String, u64>::new();
    for stack in &profile.stacks {
        let mut line = String::new();
        // Samples of different events must not be added up.
        if profile.events.len() > 1 {
            push_field(&mut line, &profile.events[stack.event].name);
            line.push(';');
        }
        let (cgroup, detail) = (stack.row.title(), detail(stack));
        let code = names.of(stack).rev().map(|(_, name)| &**name);
        for name in [&*cgroup, &stack.process].into_iter().chain(code).chain(detail.as_deref()) {
            push_field(&mut line, name);
            line.push(';');
        }
        line.pop();
        *lines.entry(line).or_default() +=
            if profile.is_off_cpu { stack.weight } else { stack.samples };
    }
    for (line, sum) in lines {
        writeln!(out, "{line} {}", if profile.is_off_cpu { sum.div_ceil(1000) } else { sum })?;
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
