//! Drawing: the title, the table, the detail pane and the last line.

use ratatui::{
    buffer::Buffer,
    layout::{Constraint, Layout, Rect},
    style::{Color, Style, Stylize as _},
    text::{Line, Span},
    widgets::{Paragraph, Widget as _},
};
use unicode_width::UnicodeWidthStr as _;

use super::{
    bar::Bar,
    detail,
    frame::Frame,
    rows::{Entry, MAX_FACTOR, Order, change},
    style::{Palette, fit},
    view::{Prompt, View},
};
use crate::{labels::Kind, model::Verdict};

/// Wide enough for `~1.23k`, and a space before it.
const MIN_CELL_WIDTH: usize = 7;
const MAX_HEADING_WIDTH: usize = 16;
const CHANGE_WIDTH: usize = 8;
const MIN_NAME_WIDTH: usize = 22;
/// A longer name is cut, so that the others are not far from their numbers.
const WIDE_NAME_WIDTH: usize = 48;
/// For `cpu-neighbour`, and a space before it.
const CAUSE_WIDTH: usize = 14;
const DETAIL_HEIGHT: u16 = 9;

const KEYS: &str = "? help  q quit  / filter  < > sort  f flat  d detail  space pause  t T step";
const HELP: &str = include_str!("help.txt");

pub fn draw(view: &mut View, palette: Palette, area: Rect, screen: &mut Buffer) {
    if view.shows_help {
        return Paragraph::new(HELP).render(area, screen);
    }
    let has_detail = !view.hides_detail && area.height >= 2 * DETAIL_HEIGHT;
    let detail_height = if has_detail { DETAIL_HEIGHT.max(area.height / 4) } else { 0 };
    let gap_notice = gap_notice(view, palette);
    let heights = [
        Constraint::Length(1),
        Constraint::Length(gap_notice.is_some().into()),
        Constraint::Fill(1),
        Constraint::Length(detail_height),
        Constraint::Length(1),
    ];
    let [top, below_top, middle, pane, bottom] = Layout::vertical(heights).areas(area);
    title(view, palette).render(top, screen);
    if let Some(notice) = gap_notice {
        notice.render(below_top, screen);
    }
    if let Some(frame) = view.frames.last().cloned() {
        Paragraph::new(table(view, &frame, palette, middle)).render(middle, screen);
    }
    if let Some(entry) = view.entries.get(view.cursor).filter(|_| has_detail) {
        detail::draw(view, entry, palette, pane, screen);
    }
    last_line(view, palette).render(bottom, screen);
}

fn title(view: &View, palette: Palette) -> Line<'static> {
    let Some(frame) = view.frames.last() else {
        return Line::from(format!("{}  counting...", view.host));
    };
    let time = jiff::Timestamp::try_from(frame.time)
        .unwrap_or_default()
        .to_zoned_datetime(jiff::tz::TimeZone::system());
    let range = view.timeline.range();
    let position = view.position;
    let (state, color) = match (view.timeline.stored_run.is_some(), view.is_paused) {
        (false, false) => ("live".into(), Color::Green),
        (false, true) => (format!("paused, {} back", range.end - 1 - position), Color::Yellow),
        (true, is_paused) => {
            let state = if view.is_at_the_end() {
                "end"
            } else if is_paused {
                "paused"
            } else {
                "playing"
            };
            (format!("{state} {}/{}", position + 1, range.end), Color::Cyan)
        }
    };
    let filter = Some(&view.outline.filter).filter(|text| !text.is_empty());
    Line::from(vec![
        fit(&view.host, view.host.width().min(24)).bold(),
        format!("  {}  {:.2}s  ", time.strftime("%F %T %Z"), frame.duration.as_secs_f64()).into(),
        Span::styled(state, palette.color(color).bold()),
        filter.map(|text| format!("  filter: {text}")).unwrap_or_default().into(),
    ])
}

fn gap_notice(view: &View, palette: Palette) -> Option<Line<'static>> {
    let gaps = view.timeline.gaps_before(view.position);
    if gaps.is_empty() {
        return None;
    }
    let lengths = Vec::from_iter(gaps.iter().map(|gap| gap.length_text())).join(" + ");
    let text = format!("gap: no counts are stored for {lengths} before this interval");
    Some(Line::styled(text, palette.color(Color::Yellow).bold()))
}

fn last_line(view: &View, palette: Palette) -> Line<'static> {
    match (&view.prompt, &view.message) {
        (Some(Prompt::Filter), _) => format!("filter: {}_", view.outline.filter).into(),
        (Some(Prompt::Jump { is_back, text }), _) => {
            format!("{} by 10m, or to 14:30: {text}_", if *is_back { "back" } else { "forward" })
                .into()
        }
        (None, Some(message)) => {
            Line::styled(message.replace('\n', " "), palette.color(Color::Yellow))
        }
        (None, None) => KEYS.dim().into(),
    }
}

/// The widths of the columns that fit. It moves `first` so that the sort column is among them.
fn fitting(frame: &Frame, order: Order, first: &mut usize, available: usize) -> Vec<usize> {
    let width = |column: &super::columns::Column| {
        (column.heading.width().min(MAX_HEADING_WIDTH) + 1).max(MIN_CELL_WIDTH)
    };
    let from = |first: usize| -> Vec<_> {
        let all = frame.columns.all.iter().skip(first).map(width);
        all.scan(available, |available, width| {
            available.checked_sub(width).map(|left| *available = left).map(|()| width)
        })
        .collect()
    };
    let sorted = if let Order::Column(column) = order { column } else { *first };
    *first = (*first).min(sorted);
    while *first < sorted && *first + from(*first).len() <= sorted {
        *first += 1;
    }
    // A window that has grown shows the earlier ones again.
    while *first > 0 && *first - 1 + from(*first - 1).len() == frame.columns.all.len() {
        *first -= 1;
    }
    from(*first)
}

fn table(view: &mut View, frame: &Frame, palette: Palette, area: Rect) -> Vec<Line<'static>> {
    let bar = Bar::of(|name| frame.columns.topdown_column(name), area.width.into());
    let cause_width = if frame.columns.has_causes() { CAUSE_WIDTH } else { 0 };
    let fixed_width = bar.as_ref().map_or(0, |bar| bar.width) + cause_width + CHANGE_WIDTH;
    let width = usize::from(area.width).saturating_sub(fixed_width);
    view.page = usize::from(area.height).saturating_sub(1).max(1);
    let lowest = view.first_line.min(view.cursor).min(view.entries.len().saturating_sub(view.page));
    view.first_line = lowest.max((view.cursor + 1).saturating_sub(view.page));
    for entry in view.entries.iter().skip(view.first_line).take(view.page) {
        view.widest_name =
            view.widest_name.max(2 * entry.branches.len() + entry.name().width() + 1);
    }

    let wanted = view.widest_name.clamp(MIN_NAME_WIDTH, WIDE_NAME_WIDTH);
    let reserved = wanted.min(MIN_NAME_WIDTH.max(width / 3));
    let order = view.outline.order;
    let widths = fitting(frame, order, &mut view.first_column, width.saturating_sub(reserved));
    let name_width = width.saturating_sub(widths.iter().sum()).min(wanted);
    let view = &*view;
    let first = view.first_column;
    let columns = || widths.iter().copied().zip(first..);
    let right = |text: &str, width: usize| {
        format!("{}{text}", " ".repeat(width.saturating_sub(text.width())))
    };

    let heading = |text: String, own: Order| {
        Span::styled(
            text,
            if own == order {
                palette.color(Color::Cyan).bold().underlined()
            } else {
                Style::new().bold()
            },
        )
    };
    let more = |is_more: bool, mark| if is_more { mark } else { " " };
    let mut headings = vec![
        heading(fit("cgroup", name_width.saturating_sub(1)), Order::Name),
        more(first > 0, "<").into(),
    ];
    if let Some(bar) = &bar {
        headings.push(fit("top-down", bar.width).bold());
    }
    for (width, column) in columns() {
        let text = fit(&frame.columns.all[column].heading, width - 1);
        headings.push(heading(right(text.trim_end(), width), Order::Column(column)));
    }
    headings.push(more(first + widths.len() < frame.columns.all.len(), ">").into());
    headings.push(heading(right("change", CHANGE_WIDTH - 1), Order::Change));
    headings.push(fit(" cause", cause_width).bold());

    let line = |(index, entry): (usize, &Entry)| {
        let cells = frame.cells(entry.id());
        let change = change(&view.frames, entry.id());
        let changed = change.map_or(Style::new(), |one| {
            palette.color(if one.is_rise { Color::Red } else { Color::Blue }).bold()
        });
        let mut spans = name(view, entry, palette, name_width);
        if let Some(bar) = &bar {
            let pieces = bar
                .draw(|column| cells[column].known())
                .unwrap_or(vec![(" ".repeat(bar.width), Color::Reset)]);
            // Reversed on the cursor's line, each shade would look like its opposite.
            let style = |color| palette.color(color).not_reversed();
            spans.extend(pieces.into_iter().map(|(text, color)| Span::styled(text, style(color))));
        }
        for (width, column) in columns() {
            let style = match cells[column].known() {
                _ if change.is_some_and(|change| change.column == column) => changed,
                None | Some(0.0) => Style::new().dim(),
                Some(_) => Style::new(),
            };
            spans.push(Span::styled(right(&cells[column].text(), width), style));
        }
        let factor = change.map(|one| {
            let way = if one.is_rise { '↑' } else { '↓' };
            let decimals = usize::from(one.factor < 9.95);
            format!(
                "{way}{:.decimals$}x{}",
                one.factor,
                if one.factor == MAX_FACTOR { "+" } else { "" }
            )
        });
        spans.push(Span::styled(right(&factor.unwrap_or_default(), CHANGE_WIDTH), changed));
        let cause = frame.verdict(entry.id()).map_or("", Verdict::as_str);
        spans.push(Span::styled(
            fit(&format!(" {cause}"), cause_width),
            palette.color(Color::Yellow),
        ));
        Line::from(spans).style(if index == view.cursor {
            Style::new().reversed()
        } else {
            Style::new()
        })
    };
    let lines = view.entries.iter().enumerate().skip(view.first_line).take(view.page).map(line);
    let nothing =
        view.entries.is_empty().then(|| "no cgroup matches; Esc clears the filter".dim().into());
    [Line::from(headings)].into_iter().chain(lines).chain(nothing).collect()
}

fn name(view: &View, entry: &Entry, palette: Palette, width: usize) -> Vec<Span<'static>> {
    // Every line has the same indent, or a child would not stand under its parent.
    let gap = if width < WIDE_NAME_WIDTH && view.widest_name > width { "" } else { " " };
    let mut stem = String::new();
    if let Some((&has_sibling, outer)) = entry.branches.split_last() {
        // A very deep cgroup loses its inner branches before its name.
        let levels = width / 2 / (1 + gap.len());
        for &has_sibling in outer.iter().take(levels) {
            stem.push(if has_sibling { '│' } else { ' ' });
            stem.push_str(gap);
        }
        stem.push(match has_sibling {
            _ if outer.len() > levels => '…',
            true => '├',
            false => '└',
        });
    }
    let is_folded = entry.has_children && view.outline.folded.contains(&entry.node.path);
    stem.extend(if is_folded { Some('+') } else { entry.branches.last().map(|_| '─') });
    let style = match entry.node.labels.borrow().kind() {
        Kind::Other => Style::new(),
        Kind::Pod => palette.color(Color::Magenta),
        _ => palette.color(Color::Green),
    };
    let name = fit(&entry.name(), width.saturating_sub(stem.width()));
    vec![stem.dim(), Span::styled(name, style)]
}
