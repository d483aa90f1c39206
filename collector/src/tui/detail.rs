//! The pane about one cgroup: its history, its share of each CPU, and which cgroups it waited for.

use std::{cmp::Reverse, rc::Rc};

use ratatui::{
    buffer::Buffer,
    layout::{Constraint, Layout, Rect},
    style::{Color, Stylize as _},
    text::{Line, Span},
    widgets::{Block, Borders, Paragraph, Widget as _},
};
use rustc_hash::FxHashMap;

use super::{
    columns::Cell,
    frame::{Frame, Id, Node, Wait},
    rows::{Entry, Order},
    style::{Palette, fit},
    view::View,
};
use crate::{host::cpus::Cpu, output::numbers};

const NAME_WIDTH: usize = 21;
const SIDE_WIDTH: u16 = 30;
/// The frames over which the waits are summed.
const RECENT_FRAMES: usize = 10;
/// Without the full block, which would touch the line above.
const BARS: [char; 7] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇'];

pub fn draw(view: &View, entry: &Entry, palette: Palette, area: Rect, screen: &mut Buffer) {
    let Some(frame) = view.frames.last() else { return };
    let path = fit(&entry.node.path, usize::from(area.width).saturating_sub(8));
    let block = Block::new().borders(Borders::TOP).title(format!("── {} ", path.trim_end()).bold());
    let [names, rest] =
        Layout::vertical([Constraint::Length(1), Constraint::Fill(1)]).areas(block.inner(area));
    block.render(area, screen);
    let labels = entry.node.labels.borrow();
    let mut pairs: Vec<_> = labels.iter().collect();
    // The long ids are in the path.
    pairs.sort_by_key(|(name, _)| {
        ["container_id", "pod_uid", "within", crate::labels::UNIT].contains(name)
    });
    let spans = pairs
        .into_iter()
        .flat_map(|(name, value)| [format!("{name}=").dim(), format!("{value} ").into()]);
    Line::from_iter(spans).render(names, screen);

    let widths = [Constraint::Fill(1), Constraint::Length(SIDE_WIDTH.max(area.width / 4))];
    let [left, right] = Layout::horizontal(widths).spacing(2).areas(rest);
    let sorted = if let Order::Column(column) = view.outline.order { column } else { 0 };
    let first = (sorted + 1).saturating_sub(left.height.into());
    let history = (first..frame.columns.all.len())
        .map(|column| history(view, entry.id(), column, palette, left.width.into()));
    Paragraph::new(Vec::from_iter(history)).render(left, screen);

    let width = usize::from(right.width);
    let height = usize::from(right.height);
    let mut blockers = blockers(&view.frames, &entry.node, width);
    let mut side =
        by_cpu(frame, entry.id(), sorted, width, height - blockers.len().min(height / 2));
    blockers.truncate(height.saturating_sub(side.len()));
    side.append(&mut blockers);
    Paragraph::new(side).render(right, screen);
}

fn history(view: &View, id: Id, column: usize, palette: Palette, width: usize) -> Line<'static> {
    let frames = &view.frames;
    let max_bars = width.saturating_sub(NAME_WIDTH + 8);
    let cells: Vec<_> = frames[frames.len().saturating_sub(max_bars.max(1))..]
        .iter()
        .map(|frame| frame.cells(id)[column])
        .collect();
    let peak = cells.iter().filter_map(|cell| cell.known()).fold(f32::MIN_POSITIVE, f32::max);
    let bar =
        |cell: &Cell| cell.known().map_or(' ', |value| BARS[(value / peak * 6.0).round() as usize]);
    let name = frames.last().map_or("", |frame| &frame.columns.all[column].name);
    let now = cells.last().map(|cell| cell.text()).unwrap_or_default();
    let bars = Span::styled(String::from_iter(cells.iter().map(bar)), palette.color(Color::Cyan));
    Line::from(vec![fit(name, NAME_WIDTH).into(), format!("{now:>7} ").into(), bars])
}

/// The CPUs with the highest metrics, as many as fit.
fn by_cpu(frame: &Frame, id: Id, column: usize, width: usize, height: usize) -> Vec<Line<'static>> {
    const ITEM_WIDTH: usize = 14;
    let mut cpus: Vec<_> =
        frame.by_cpu(id).filter_map(|(cpu, cells)| Some((cpu, *cells.get(column)?))).collect();
    let all = cpus.len();
    let across = (width / ITEM_WIDTH).max(1);
    if all == 0 {
        return Vec::new();
    }
    cpus.sort_by(|a, b| {
        b.1.known().unwrap_or(f32::MIN).total_cmp(&a.1.known().unwrap_or(f32::MIN))
    });
    cpus.truncate(across * height.saturating_sub(1));
    cpus.sort_by_key(|&(cpu, _)| cpu);
    let part =
        if cpus.len() < all { format!(", top {} of {all}", cpus.len()) } else { String::new() };
    let item = |(cpu, cell): &(Cpu, Cell)| {
        [format!("{:<6}", format!("cpu{cpu}")).dim(), format!("{:>6}  ", cell.text()).into()]
    };
    let lines = cpus.chunks(across).map(|some| Line::from_iter(some.iter().flat_map(item)));
    [format!("{}, on each CPU{part}", frame.columns.all[column].heading).bold().into()]
        .into_iter()
        .chain(lines)
        .collect()
}

fn blockers(frames: &[Rc<Frame>], cgroup: &Rc<Node>, width: usize) -> Vec<Line<'static>> {
    let recent = frames
        .iter()
        .rev()
        .take(RECENT_FRAMES)
        .filter_map(|frame| Some((frame.duration, frame.contention.as_ref()?)));
    let mut seconds = 0.0;
    let mut sums = FxHashMap::default();
    for (duration, contention) in recent {
        seconds += duration.as_secs_f32();
        for Wait { waiter, blocker, waited_ns } in contention {
            if Rc::ptr_eq(waiter, cgroup) {
                let (_, total_ns) = sums.entry(Rc::as_ptr(blocker)).or_insert((blocker, 0u64));
                *total_ns = total_ns.saturating_add(*waited_ns);
            }
        }
    }
    let mut sums: Vec<_> = sums.into_values().collect();
    sums.sort_by_key(|&(node, waited)| (Reverse(waited), &node.path));
    let line = |&(node, waited): &(&Rc<Node>, u64)| {
        let own =
            || node.path.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or("/").into();
        let name = node.labels.borrow().title().unwrap_or_else(own);
        let rate = Cell { value: waited as f32 / 1e9 / seconds, is_scaled: false };
        Line::from(format!("{} {:>6}", fit(&name, width.saturating_sub(7)), rate.text()))
    };
    let heading = (!sums.is_empty()).then(|| {
        let window = numbers::shown(numbers::time, (f64::from(seconds) * 1e9) as u64);
        format!("waiting behind, last {window}").bold().into()
    });
    heading.into_iter().chain(sums.iter().map(line)).collect()
}
