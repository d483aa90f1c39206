use std::{rc::Rc, time::Duration};

use proptest::prelude::*;

use super::{Format, View, folded::push_field};
use crate::{
    kernel::sampler::Rate,
    profile::model::{
        Event, Frame, Inlined, Module, Profile, Row, Source, SourceLine, Stack, StackEnd, WaitState,
    },
    text::{escape, unescape},
};

/// Few heavy samples in `total`, and many light ones in the kernel.
fn example() -> Profile {
    let module = |path: &str| Module { path: path.into(), build_id: String::new() };
    let frame = |name: &str, module| Frame {
        name: name.into(),
        unnamed_at: None,
        module,
        address: 16,
        source: Source::default(),
    };
    let stack = |path: &str, frames: &[u32], samples, weight| Stack {
        event: 0,
        row: Rc::new(Row { path: path.into(), labels: None }),
        process: "shop 2".into(),
        thread: None,
        frames: frames.into(),
        data: None,
        state: None,
        end: StackEnd::Complete,
        samples,
        weight,
    };
    Profile {
        events: vec![Event { name: "cycles".into(), is_time: false, rate: Rate::Frequency(997) }],
        modules: vec![module("[kernel]"), module("/bin/shop")],
        frames: vec![frame("main", 1), frame("<a;b as &c>::total", 1), frame("read", 0)],
        stacks: vec![
            stack("/web", &[1, 1, 0], 2, 700),
            stack("/web", &[2, 1, 0], 8, 200),
            stack("/web", &[0], 1, 100),
            stack("/batch", &[0], 5, 250),
        ],
        duration: Duration::from_secs(2),
        ..Profile::default()
    }
}

fn written(profile: &Profile, format: Format, with_lines: bool) -> String {
    let mut text = Vec::new();
    View { format, top: 2, with_lines }.write(profile, &mut text).unwrap();
    String::from_utf8(text).unwrap()
}

#[test]
fn the_text_formats_look_as_they_did() {
    for format in [Format::Table, Format::Folded, Format::Svg] {
        let text = written(&example(), format, false);
        insta::assert_snapshot!(format!("{format:?}"), text.split("<script>").next().unwrap());
    }
}

#[test]
fn the_table_has_inlined_functions_only_with_their_lines() {
    let mut profile = example();
    let line = |file: &str, number| Some(SourceLine { file: file.into(), number });
    let inlined = vec![Inlined { name: "add".into(), line: line("/src/sum.h", 3) }];
    profile.frames[0].source = Source { line: line("/src/shop.c", 9), inlined };
    assert!(written(&profile, Format::Folded, false).contains(";main;add 5\n"));
    assert!(written(&profile, Format::Folded, true).contains(";main (shop.c:9);add (sum.h:3) 5\n"));
    assert!(written(&profile, Format::Table, false).contains("  main\n"));
    assert!(written(&profile, Format::Table, true).contains("  add (sum.h:3)\n"));
}

#[test]
fn waits_are_shown_by_state_under_the_function_that_called_the_c_library() {
    let mut profile = Profile { is_off_cpu: true, ..example() };
    profile.stacks.truncate(2);
    profile.modules.push(Module { path: "/lib/libc.so.6".into(), build_id: String::new() });
    (profile.frames[1].name, profile.frames[1].module) = ("poll".into(), 2);
    for (stack, state) in profile.stacks.iter_mut().zip([WaitState::Sleeping, WaitState::Runnable])
    {
        (stack.frames, stack.state, stack.weight) =
            (vec![2, 1, 0], Some(state), stack.weight * 1000);
    }
    let folded = "/web;shop%202;main;poll;read;[run-queue wait] 200\n/web;shop%202;main;poll;read;[sleep] 700\n";
    assert_eq!(written(&profile, Format::Folded, false), folded);
    let table = written(&profile, Format::Table, false);
    assert!(table.contains("shop  sleep           main (in poll)\n"), "{table}");
    assert!(table.ends_with("by state: sleep 77.8%, run-queue wait 22.2%\n"), "{table}");
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_name_is_one_folded_field_that_reads_back(name in "[; 0-9a%\n\té]{0,12}") {
        let mut field = String::new();
        push_field(&mut field, &escape(name.as_bytes()));
        prop_assert!(!field.contains([';', '\n']) && field.trim() == field);
        prop_assert!(field.rsplit_once(' ').is_none_or(|(_, end)| end.parse::<u64>().is_err()));
        prop_assert_eq!(unescape(field.as_bytes()), name.as_bytes());
    }
}
