use std::{rc::Rc, time::Duration};

use proptest::prelude::*;

use super::{Format, folded::push_field};
use crate::{
    kernel::sampler::Rate,
    profile::model::{Event, Frame, Module, Profile, Row, Stack},
    text::{escape, unescape},
};

/// Few heavy samples in `total`, and many light ones in the kernel.
fn example() -> Profile {
    let module = |path: &str| Module { path: path.into(), build_id: String::new() };
    let frame = |name: &str, module| Frame { name: name.into(), module, address: 16 };
    let stack = |path: &str, frames: &[u32], samples, weight| Stack {
        event: 0,
        row: Rc::new(Row { path: path.into(), labels: None }),
        process: "shop 2".into(),
        thread: None,
        frames: frames.into(),
        data: None,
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

#[test]
fn the_text_formats_look_as_they_did() {
    for format in [Format::Table, Format::Folded, Format::Svg] {
        let mut text = Vec::new();
        format.write(&example(), 2, &mut text).unwrap();
        let text = String::from_utf8(text).unwrap();
        insta::assert_snapshot!(format!("{format:?}"), text.split("<script>").next().unwrap());
    }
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
