//! A flame graph with its root at the top, so that a browser shows the cgroups first.
//!
//! Names appear only as the text of elements. The script is the same for every profile, and is
//! needed only for zooming and searching.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    rc::Rc,
};

use super::{
    names::{Names, detail},
    numbers::{amount, percent},
};
use crate::{
    profile::model::{Event, KERNEL, Profile, Stack},
    text::escape_xml,
};

const ROW_HEIGHT: usize = 17;
/// The part of an event's weight below which a box is left out: a tenth of a pixel or so.
const MIN_BOX_SHARE: f64 = 1e-4;
const SCRIPT: &str = include_str!("flame_graph.js");
const STYLE: &str = "text{font:12px monospace;fill:#111;pointer-events:none}svg svg{cursor:pointer}\
                     svg svg rect{stroke:#fff;stroke-width:1}svg svg:hover rect{stroke:#111}\
                     .match rect{fill:#f6f}label,input{font:12px monospace}";

const CGROUP_HUE: u32 = 210;
const PROCESS_HUE: u32 = 170;
const KERNEL_HUE: u32 = 45;
const USER_HUE: u32 = 10;
const DATA_HUE: u32 = 270;

#[derive(Default)]
struct Node {
    hue: u32,
    /// What the box shows, if that is not its full name.
    short_name: Option<String>,
    samples: u64,
    weight: u64,
    children: BTreeMap<Rc<str>, Self>,
}

/// Where a box goes: its row, and the weight to its left.
#[derive(Clone, Copy)]
struct Place {
    row: usize,
    left: u64,
}

pub fn write(profile: &Profile, names: &Names, out: &mut impl Write) -> io::Result<()> {
    let mut body = Vec::new();
    // The caption and the search field take the first rows.
    let mut rows = 4;
    for (number, event) in profile.events.iter().enumerate() {
        let root = tree(profile, names, number);
        let mut writer = BoxWriter { out: &mut body, event, all: root.weight, rows };
        writeln!(writer.out, "<g>")?;
        let name = format!("{}: {}", event.name, amount(event, root.weight));
        writer.draw(&name, &root, Place { row: rows, left: 0 })?;
        writeln!(writer.out, "</g>")?;
        rows = writer.rows + 1;
    }
    writeln!(
        out,
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="100%" height="{}"><style>{STYLE}</style>
<rect width="100%" height="100%" fill="#fff"/>
<text x="4" y="20">{:.1} s from {:.0}. Callees hang below their callers. Click a box to zoom in, and the top box to zoom out. Boxes under {}% are left out.</text>
<foreignObject x="4" y="32" width="100%" height="28"><label xmlns="http://www.w3.org/1999/xhtml">Search <input type="search" size="40"/> <output></output></label></foreignObject>"##,
        rows * ROW_HEIGHT,
        profile.duration.as_secs_f64(),
        profile.began,
        100.0 * MIN_BOX_SHARE,
    )?;
    out.write_all(&body)?;
    writeln!(out, "<script><![CDATA[\n{SCRIPT}]]></script></svg>")
}

fn tree(profile: &Profile, names: &Names, event: usize) -> Node {
    let mut root = Node { hue: CGROUP_HUE, ..Node::default() };
    for stack in profile.stacks.iter().filter(|stack| stack.event == event) {
        let code = names.of(stack).rev().map(|(frame, name)| {
            let is_kernel = profile.frames[frame].module == KERNEL as usize;
            (Rc::clone(name), if is_kernel { KERNEL_HUE } else { USER_HUE })
        });
        let process = (stack.process.as_str().into(), PROCESS_HUE);
        let detail = detail(stack).map(|detail| (detail.into(), DATA_HUE));
        root.add(stack);
        let mut node = root.child(stack.row.title().into(), CGROUP_HUE);
        node.short_name = stack.row.name();
        node.add(stack);
        for (name, hue) in [process].into_iter().chain(code).chain(detail) {
            node = node.child(name, hue);
            node.add(stack);
        }
    }
    root
}

impl Node {
    fn child(&mut self, name: Rc<str>, hue: u32) -> &mut Self {
        self.children.entry(name).or_insert_with(|| Self { hue, ..Self::default() })
    }

    fn add(&mut self, stack: &Stack) {
        self.samples += stack.samples;
        self.weight += stack.weight;
    }
}

struct BoxWriter<'a> {
    out: &'a mut Vec<u8>,
    event: &'a Event,
    all: u64,
    /// The rows that have been drawn in.
    rows: usize,
}

impl BoxWriter<'_> {
    /// Each box is an `svg` of its own, which clips its text.
    fn draw(&mut self, name: &str, node: &Node, Place { row, mut left }: Place) -> io::Result<()> {
        let share = if self.all == 0 { 100.0 } else { percent(node.weight, self.all) };
        if share < 100.0 * MIN_BOX_SHARE {
            return Ok(());
        }
        self.rows = self.rows.max(row + 1);
        let shade = crc32fast::hash(name.as_bytes()) % 14;
        let shown = escape_xml(node.short_name.as_deref().unwrap_or(name));
        let name = escape_xml(name);
        writeln!(
            self.out,
            r#"<svg x="{:.4}%" y="{}" width="{share:.4}%" height="{ROW_HEIGHT}"><title>{name}&#10;{share:.2}%, {} {}, {} samples</title><rect width="100%" height="100%" fill="hsl({},75%,{}%)"/><text x="4" y="13">{shown}</text></svg>"#,
            percent(left, self.all),
            row * ROW_HEIGHT,
            amount(self.event, node.weight),
            escape_xml(&self.event.name),
            node.samples,
            node.hue + shade,
            68 + shade,
        )?;
        for (name, child) in &node.children {
            self.draw(name, child, Place { row: row + 1, left })?;
            left += child.weight;
        }
        Ok(())
    }
}
