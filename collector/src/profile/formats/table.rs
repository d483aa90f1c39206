//! The top functions of each cgroup.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    io::{self, Write},
};

use unicode_width::UnicodeWidthStr as _;

use super::{amount, percent};
use crate::profile::model::{Profile, Stack};

#[derive(Clone, Copy, Default)]
struct Share {
    /// The weight of the samples in it, and of those in it or in what it calls.
    own: u64,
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
            write_cgroup(profile, &stacks, own, top, out)?;
        }
    }
    Ok(())
}

fn write_cgroup(
    profile: &Profile,
    stacks: &[&Stack],
    weight: u64,
    top: usize,
    out: &mut impl Write,
) -> io::Result<()> {
    // By process, file, mapping and function.
    let mut shares = BTreeMap::<[&str; 4], Share>::new();
    for stack in stacks {
        let key = |&frame: &u32| {
            let frame = &profile.frames[frame as usize];
            let file = profile.modules[frame.module].short_name();
            [stack.process.as_str(), file, stack.data.as_deref().unwrap_or("-"), &frame.name]
        };
        let mut keys: Vec<_> = stack.frames.iter().map(key).collect();
        if let Some(&innermost) = keys.first() {
            let share = shares.entry(innermost).or_default();
            (share.own, share.samples) = (share.own + stack.weight, share.samples + stack.samples);
        }
        // A function that calls itself is in the stack once.
        keys.sort_unstable();
        keys.dedup();
        keys.into_iter().for_each(|key| shares.entry(key).or_default().total += stack.weight);
    }
    let mut shares: Vec<_> = shares.into_iter().filter(|(_, share)| share.samples > 0).collect();
    shares.sort_by_key(|(_, share)| Reverse(share.own));
    let rest = shares.split_off(top.min(shares.len()));

    const HEADINGS: [&str; 4] = ["process", "file", "data", "function"];
    let has_data = stacks.iter().any(|stack| stack.data.is_some());
    let width = |column: usize| {
        shares.iter().map(|(key, _)| key[column].width()).fold(HEADINGS[column].len(), usize::max)
    };
    let widths = [width(0), width(1), width(2)];
    let names = |key: &[&str; 4]| {
        let padded = key.iter().zip(widths).take(if has_data { 3 } else { 2 });
        let padded =
            padded.map(|(name, width)| format!("{name}{}  ", " ".repeat(width - name.width())));
        padded.collect::<String>() + key[3]
    };
    writeln!(out, "{:>7} {:>7} {:>8}  {}", "self", "total", "samples", names(&HEADINGS))?;
    for (key, Share { own, total, samples }) in &shares {
        let [own, total] = [own, total].map(|&part| percent(part, weight));
        writeln!(out, "{own:>6.1}% {total:>6.1}% {samples:>8}  {}", names(key))?;
    }
    if !rest.is_empty() {
        let own = percent(rest.iter().map(|(_, share)| share.own).sum(), weight);
        let samples: u64 = rest.iter().map(|(_, share)| share.samples).sum();
        writeln!(out, "{own:>6.1}% {:7} {samples:>8}  ({} more; see --top)", "", rest.len())?;
    }
    Ok(())
}
