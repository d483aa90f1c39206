//! A flame graph that hangs from its root, so that a browser opens it at the cgroups.
//!
//! Names are only ever the text of an element. The script is the same for every profile, and
//! without it the picture is whole, and only cannot be zoomed.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    rc::Rc,
};

use super::{amount, percent};
use crate::profile::{
    model::{Event, Profile},
    modules::KERNEL,
};

const ROW: usize = 17;
/// The part of an event's weight below which a box is left out: a tenth of a pixel or so.
const THINNEST: f64 = 1e-4;
const SCRIPT: &str = include_str!("zoom.js");
const STYLE: &str = "text{font:12px monospace;fill:#111;pointer-events:none}svg svg{cursor:pointer}\
                     svg svg rect{stroke:#fff;stroke-width:1}svg svg:hover rect{stroke:#111}";

#[derive(Default)]
struct Node {
    hue: u32,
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

pub fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    let (mut body, mut rows) = (Vec::new(), 2);
    for (number, event) in profile.events.iter().enumerate() {
        let root = tree(profile, number);
        let mut pen = Pen { out: &mut body, event, all: root.weight, rows };
        writeln!(pen.out, "<g>")?;
        let name = format!("{}: {}", event.name, amount(event, root.weight));
        pen.draw(&name, &root, Place { row: rows, left: 0 })?;
        writeln!(pen.out, "</g>")?;
        rows = pen.rows + 1;
    }
    writeln!(
        out,
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="100%" height="{}"><style>{STYLE}</style>
<rect width="100%" height="100%" fill="#fff"/>
<text x="4" y="20">{:.1} s from {:.0}. Callees hang below their callers. Click a box to zoom. Boxes under {}% are left out.</text>"##,
        rows * ROW,
        profile.duration.as_secs_f64(),
        profile.began,
        100.0 * THINNEST,
    )?;
    out.write_all(&body)?;
    writeln!(out, "<script><![CDATA[\n{SCRIPT}]]></script></svg>")
}

fn tree(profile: &Profile, event: usize) -> Node {
    const GREY_BLUE: u32 = 210;
    let mut root = Node { hue: GREY_BLUE, ..Node::default() };
    for stack in profile.stacks.iter().filter(|stack| stack.event == event) {
        let code = stack.frames.iter().rev().map(|&frame| {
            if profile.frames[frame as usize].module == KERNEL as usize { 45 } else { 10 }
        });
        let hues = [GREY_BLUE, 170].into_iter().chain(code).chain([270]);
        let mut node = &mut root;
        (node.samples, node.weight) = (node.samples + stack.samples, node.weight + stack.weight);
        for (name, hue) in profile.lineage(stack).into_iter().zip(hues) {
            node = node.children.entry(name).or_insert_with(|| Node { hue, ..Node::default() });
            (node.samples, node.weight) =
                (node.samples + stack.samples, node.weight + stack.weight);
        }
    }
    root
}

struct Pen<'a> {
    out: &'a mut Vec<u8>,
    event: &'a Event,
    all: u64,
    /// The rows that have been drawn in.
    rows: usize,
}

impl Pen<'_> {
    /// Each box is an `svg` of its own, which cuts its text off at its edge.
    fn draw(&mut self, name: &str, node: &Node, Place { row, mut left }: Place) -> io::Result<()> {
        let share = if self.all == 0 { 100.0 } else { percent(node.weight, self.all) };
        if share < 100.0 * THINNEST {
            return Ok(());
        }
        self.rows = self.rows.max(row + 1);
        let (shade, name) = (crc32fast::hash(name.as_bytes()) % 14, as_text(name));
        writeln!(
            self.out,
            r#"<svg x="{:.4}%" y="{}" width="{share:.4}%" height="{ROW}"><title>{name}&#10;{share:.2}%, {} {}, {} samples</title><rect width="100%" height="100%" fill="hsl({},75%,{}%)"/><text x="4" y="13">{name}</text></svg>"#,
            percent(left, self.all),
            row * ROW,
            amount(self.event, node.weight),
            as_text(&self.event.name),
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

/// Control characters are escaped already. XML forbids two characters more.
fn as_text(name: &str) -> String {
    let name = name.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    name.replace('\u{fffe}', "%EF%BF%BE").replace('\u{ffff}', "%EF%BF%BF")
}
