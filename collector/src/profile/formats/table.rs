//! The top functions of each cgroup.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    io::{self, Write},
    rc::Rc,
};

use super::{
    names::Names,
    numbers::{amount, percent},
};
use crate::{
    output::layout::{ColumnLayout, TableLayout},
    profile::model::{KERNEL, Profile, Stack, WaitState},
};

/// The most files that the line of totals names.
const MAX_GROUPS: usize = 6;

/// What one line of the table is about.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Function<'a> {
    process: &'a str,
    file: &'a str,
    /// The mapping that holds the data address, or what a waiting thread did.
    detail: &'a str,
    name: &'a str,
    /// In an off-CPU profile, the function of the C library through which it blocked.
    through: Option<&'a str>,
}

#[derive(Clone, Copy, Default)]
struct Share {
    /// The weight of the samples in the function itself.
    own: u64,
    /// The weight of the samples in the function or in anything that it calls.
    total: u64,
    samples: u64,
}

pub fn write(profile: &Profile, names: &Names, top: usize, out: &mut impl Write) -> io::Result<()> {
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
            out.write_all(cgroup_table(profile, names, &stacks, own, top).as_bytes())?;
        }
    }
    Ok(())
}

/// Every wait ends in the scheduler, and most go through the C library. Returns how many names come
/// before the function that chose to wait, and the C library's function that it called.
fn waiting_function<'a>(
    profile: &Profile,
    names: &'a Names,
    stack: &'a Stack,
) -> (usize, Option<&'a str>) {
    let all: Vec<_> =
        names.of(stack).map(|(frame, name)| (profile.frames[frame].module, &**name)).collect();
    let is_library = |module: usize| {
        let file = profile.modules[module].short_name();
        ["libc.so", "libc-", "libpthread", "ld-musl"].iter().any(|start| file.starts_with(start))
    };
    let Some(user) = all.iter().position(|&(module, _)| module != KERNEL as usize) else {
        return (all.iter().position(|(_, name)| !name.contains("schedule")).unwrap_or(0), None);
    };
    match all[user..].iter().position(|&(module, _)| !is_library(module)) {
        Some(calls @ 1..) => (user + calls, Some(all[user + calls - 1].1)),
        _ => (user, None),
    }
}

/// The functions in which samples fell, heaviest first.
fn functions<'a>(
    profile: &'a Profile,
    names: &'a Names,
    stacks: &[&'a Stack],
) -> Vec<(Function<'a>, Share)> {
    let mut shares = BTreeMap::<Function<'_>, Share>::new();
    for stack in stacks {
        let (hidden, through) =
            if profile.is_off_cpu { waiting_function(profile, names, stack) } else { (0, None) };
        let function_of = |(frame, name): (usize, &'a Rc<str>)| Function {
            process: &stack.process,
            file: profile.modules[profile.frames[frame].module].short_name(),
            detail: stack.data.as_deref().or(stack.state.map(WaitState::name)).unwrap_or("-"),
            name,
            through,
        };
        let mut functions: Vec<_> = names.of(stack).skip(hidden).map(function_of).collect();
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

/// The functions' own weights, summed by `group`: `libc.so.6 60.0%, [kernel] 40.0%`.
fn totals_by<'a>(
    functions: &[(Function<'a>, Share)],
    weight: u64,
    group: impl Fn(&Function<'a>) -> &'a str,
) -> String {
    let mut sums = BTreeMap::<_, u64>::new();
    for (function, share) in functions {
        *sums.entry(group(function)).or_default() += share.own;
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by_key(|&(_, own)| Reverse(own));
    let rest = sums.split_off(MAX_GROUPS.min(sums.len()));
    let more = format!("{} more", rest.len());
    if !rest.is_empty() {
        sums.push((&more, rest.iter().map(|(_, own)| own).sum()));
    }
    let shares = sums.iter().map(|(name, own)| format!("{name} {:.1}%", percent(*own, weight)));
    shares.collect::<Vec<_>>().join(", ")
}

fn cgroup_table(
    profile: &Profile,
    names: &Names,
    stacks: &[&Stack],
    weight: u64,
    top: usize,
) -> String {
    let mut shown = functions(profile, names, stacks);
    let totals = if profile.is_off_cpu {
        format!("  by state: {}\n", totals_by(&shown, weight, |function| function.detail))
    } else {
        format!("  by file: {}\n", totals_by(&shown, weight, |function| function.file))
    };
    let rest = shown.split_off(top.min(shown.len()));
    let has_detail = profile.is_off_cpu || stacks.iter().any(|stack| stack.data.is_some());
    let percentage = |part: u64| format!("{:.1}%", percent(part, weight));
    let row = |numbers: [String; 3], function: &Function<'_>| {
        let mut cells = Vec::from(numbers);
        cells.extend([function.process, function.file].map(String::from));
        if has_detail {
            cells.push(function.detail.into());
        }
        cells.push(match function.through {
            Some(through) => format!("{} (in {through})", function.name),
            None => function.name.into(),
        });
        cells
    };
    let detail = if profile.is_off_cpu { "state" } else { "data" };
    let headings =
        Function { process: "process", file: "file", detail, name: "function", through: None };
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
    text + &totals
}
