//! The top functions of each cgroup.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    io::{self, Write},
};

use super::numbers::{amount, percent};
use crate::{
    output::layout::{ColumnLayout, TableLayout},
    profile::model::{Profile, Stack},
};

/// What one line of the table is about.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Function<'a> {
    process: &'a str,
    file: &'a str,
    /// The mapping that holds the data address.
    data: &'a str,
    name: &'a str,
}

#[derive(Clone, Copy, Default)]
struct Share {
    /// The weight of the samples in the function itself.
    own: u64,
    /// The weight of the samples in the function or in anything that it calls.
    total: u64,
    samples: u64,
}

pub fn write(profile: &Profile, top: usize, out: &mut impl Write) -> io::Result<()> {
    let weight = |stacks: &[&Stack]| stacks.iter().map(|stack| stack.weight).sum::<u64>();
    let mut gap = "";
    for (number, event) in profile.events.iter().enumerate() {
        let mut cgroups = BTreeMap::<_, Vec<_>>::new();
        for stack in profile.stacks.iter().filter(|stack| stack.event == number) {
            cgroups.entry(stack.row.path.as_str()).or_default().push(stack);
        }
        let mut cgroups: Vec<_> = cgroups.into_values().collect();
        cgroups.sort_by_cached_key(|stacks| Reverse(weight(stacks)));
        let all: u64 = cgroups.iter().map(|stacks| weight(stacks)).sum();
        if cgroups.is_empty() {
            writeln!(out, "{}no samples of {}", std::mem::replace(&mut gap, "\n"), event.name)?;
        }
        for stacks in cgroups {
            let samples: u64 = stacks.iter().map(|stack| stack.samples).sum();
            let own = weight(&stacks);
            writeln!(
                out,
                "{}{}: {} {} ({:.1}% of all), in {samples} samples",
                std::mem::replace(&mut gap, "\n"),
                stacks[0].row.title(),
                amount(event, own),
                event.name,
                percent(own, all),
            )?;
            out.write_all(cgroup_table(profile, &stacks, own, top).as_bytes())?;
        }
    }
    Ok(())
}

/// The functions in which samples fell, heaviest first.
fn functions<'a>(profile: &'a Profile, stacks: &[&'a Stack]) -> Vec<(Function<'a>, Share)> {
    let mut shares = BTreeMap::<Function<'_>, Share>::new();
    for stack in stacks {
        let function_of = |&frame: &u32| {
            let frame = &profile.frames[frame as usize];
            Function {
                process: &stack.process,
                file: profile.modules[frame.module].short_name(),
                data: stack.data.as_deref().unwrap_or("-"),
                name: &frame.name,
            }
        };
        let mut functions: Vec<_> = stack.frames.iter().map(function_of).collect();
        if let Some(&innermost) = functions.first() {
            let share = shares.entry(innermost).or_default();
            share.own += stack.weight;
            share.samples += stack.samples;
        }
        // A recursive function counts once for each stack.
        functions.sort_unstable();
        functions.dedup();
        for function in functions {
            shares.entry(function).or_default().total += stack.weight;
        }
    }
    let mut shares: Vec<_> = shares.into_iter().filter(|(_, share)| share.samples > 0).collect();
    shares.sort_by_key(|(_, share)| Reverse(share.own));
    shares
}

fn cgroup_table(profile: &Profile, stacks: &[&Stack], weight: u64, top: usize) -> String {
    let mut shown = functions(profile, stacks);
    let rest = shown.split_off(top.min(shown.len()));
    let has_data = stacks.iter().any(|stack| stack.data.is_some());
    let percentage = |part: u64| format!("{:.1}%", percent(part, weight));
    let row = |numbers: [String; 3], function: &Function<'_>| {
        let mut cells = Vec::from(numbers);
        cells.extend([function.process, function.file].map(String::from));
        if has_data {
            cells.push(function.data.into());
        }
        cells.push(function.name.into());
        cells
    };
    let headings = Function { process: "process", file: "file", data: "data", name: "function" };
    let mut rows = vec![row(["self", "total", "samples"].map(String::from), &headings)];
    for (function, share) in &shown {
        let numbers = [percentage(share.own), percentage(share.total), share.samples.to_string()];
        rows.push(row(numbers, function));
    }

    let numbers = [7, 7, 8].map(|width| ColumnLayout::RIGHT.fixed_width(width).gap(1));
    let layout = TableLayout::new(numbers.into_iter().chain([ColumnLayout::LEFT; 4]));
    let mut text = layout.clone().render(&rows);
    // This line is not fitted, because its note would widen the column of processes.
    if !rest.is_empty() {
        let own = percentage(rest.iter().map(|(_, share)| share.own).sum());
        let samples: u64 = rest.iter().map(|(_, share)| share.samples).sum();
        let note = format!("({} more; see --top)", rest.len());
        layout.push_line(&mut text, &[own, String::new(), samples.to_string(), note]);
    }
    text
}
