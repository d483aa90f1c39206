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
    detail,
    frame::Frame,
    paint::{Paint, fit},
    rows::{Entry, LARGEST, Order, change},
    view::{Prompt, View},
};

/// Room for `~1.23k`, and a space before it.
const CELL: usize = 7;
const WIDEST_HEADING: usize = 16;
const CHANGE: usize = 8;
const NARROWEST_NAME: usize = 22;
const DETAIL_HEIGHT: u16 = 9;

const KEYS: &str = "? help  q quit  / filter  < > sort  f flat  d detail  space pause  t T step";
const HELP: &str = include_str!("help.txt");

pub fn draw(view: &mut View, paint: Paint, area: Rect, screen: &mut Buffer) {
    if view.shows_help {
        return Paragraph::new(HELP).render(area, screen);
    }
    let has_detail = !view.hides_detail && area.height >= 2 * DETAIL_HEIGHT;
    let detail_height = if has_detail { DETAIL_HEIGHT.max(area.height / 4) } else { 0 };
    let heights = [
        Constraint::Length(1),
        Constraint::Fill(1),
        Constraint::Length(detail_height),
        Constraint::Length(1),
    ];
    let [top, middle, pane, bottom] = Layout::vertical(heights).areas(area);
    title(view, paint).render(top, screen);
    if let Some(frame) = view.frames.last().cloned() {
        Paragraph::new(table(view, &frame, paint, middle)).render(middle, screen);
    }
    if let Some(entry) = view.entries.get(view.cursor).filter(|_| has_detail) {
        detail::draw(view, entry, paint, pane, screen);
    }
    last_line(view, paint).render(bottom, screen);
}

fn title(view: &View, paint: Paint) -> Line<'static> {
    let Some(frame) = view.frames.last() else {
        return Line::from(format!("{}  counting...", view.host));
    };
    let time = jiff::Timestamp::try_from(frame.time)
        .unwrap_or_default()
        .to_zoned_datetime(jiff::tz::TimeZone::system());
    let (range, position) = (view.timeline.range(), view.position);
    let (state, color) = match (view.timeline.archive.is_some(), view.is_paused) {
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
        Span::styled(state, paint.color(color).bold()),
        filter.map(|text| format!("  filter: {text}")).unwrap_or_default().into(),
    ])
}

fn last_line(view: &View, paint: Paint) -> Line<'static> {
    match (&view.prompt, &view.message) {
        (Some(Prompt::Filter), _) => format!("filter: {}_", view.outline.filter).into(),
        (Some(Prompt::Jump { is_back, text }), _) => {
            format!("{} by 10m, or to 14:30: {text}_", if *is_back { "back" } else { "forward" })
                .into()
        }
        (None, Some(message)) => {
            Line::styled(message.replace('\n', " "), paint.color(Color::Yellow))
        }
        (None, None) => KEYS.dim().into(),
    }
}

/// The widths of the columns from `first` on that fit, with the one that is sorted by among them.
fn fitting(frame: &Frame, order: Order, first: &mut usize, room: usize) -> Vec<usize> {
    let width = |column: &super::columns::Column| {
        (column.heading.width().min(WIDEST_HEADING) + 1).max(CELL)
    };
    let from = |first: usize| -> Vec<_> {
        let all = frame.columns.all.iter().skip(first).map(width);
        all.scan(room, |room, width| {
            room.checked_sub(width).map(|left| *room = left).map(|()| width)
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

fn table(view: &mut View, frame: &Frame, paint: Paint, area: Rect) -> Vec<Line<'static>> {
    let (width, order) = (usize::from(area.width), view.outline.order);
    let widths =
        fitting(frame, order, &mut view.scroll.1, width.saturating_sub(NARROWEST_NAME + CHANGE));
    let name_width = width.saturating_sub(widths.iter().sum::<usize>() + CHANGE);
    view.page = usize::from(area.height).saturating_sub(1).max(1);
    let lowest = view.scroll.0.min(view.cursor).min(view.entries.len().saturating_sub(view.page));
    view.scroll.0 = lowest.max((view.cursor + 1).saturating_sub(view.page));
    let (view, first) = (&*view, view.scroll.1);
    let columns = || widths.iter().copied().zip(first..);
    let right = |text: &str, width: usize| {
        format!("{}{text}", " ".repeat(width.saturating_sub(text.width())))
    };

    let heading = |text: String, own: Order| {
        Span::styled(
            text,
            if own == order {
                paint.color(Color::Cyan).bold().underlined()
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
    for (width, column) in columns() {
        let text = fit(&frame.columns.all[column].heading, width - 1);
        headings.push(heading(right(text.trim_end(), width), Order::Column(column)));
    }
    headings.push(more(first + widths.len() < frame.columns.all.len(), ">").into());
    headings.push(heading(right("change", CHANGE - 1), Order::Change));

    let line = |(index, entry): (usize, &Entry)| {
        let (cells, change) = (frame.cells(entry.id()), change(&view.frames, entry.id()));
        let changed = change.map_or(Style::new(), |one| {
            paint.color(if one.is_rise { Color::Red } else { Color::Blue }).bold()
        });
        let mut spans = name(view, entry, paint, name_width);
        for (width, column) in columns() {
            let style = match cells[column].known() {
                _ if change.is_some_and(|change| change.column == column) => changed,
                None | Some(0.0) => Style::new().dim(),
                Some(_) => Style::new(),
            };
            spans.push(Span::styled(right(&cells[column].text(), width), style));
        }
        let factor = change.map(|one| {
            let (way, decimals) =
                (if one.is_rise { '↑' } else { '↓' }, usize::from(one.factor < 9.95));
            format!(
                "{way}{:.decimals$}x{}",
                one.factor,
                if one.factor == LARGEST { "+" } else { "" }
            )
        });
        spans.push(Span::styled(right(&factor.unwrap_or_default(), CHANGE), changed));
        Line::from(spans).style(if index == view.cursor {
            Style::new().reversed()
        } else {
            Style::new()
        })
    };
    let lines = view.entries.iter().enumerate().skip(view.scroll.0).take(view.page).map(line);
    let nothing =
        view.entries.is_empty().then(|| "no cgroup matches; Esc clears the filter".dim().into());
    [Line::from(headings)].into_iter().chain(lines).chain(nothing).collect()
}

fn name(view: &View, entry: &Entry, paint: Paint, width: usize) -> Vec<Span<'static>> {
    // A deep cgroup loses its outer branches before its name.
    let shown = &entry.branches[entry.branches.len().saturating_sub(width / 5)..];
    let mut stem: String = shown.iter().map(|&goes_on| if goes_on { "│ " } else { "  " }).collect();
    if let Some(&goes_on) = shown.last() {
        stem.truncate(stem.len() - if goes_on { "│ ".len() } else { 2 });
        stem.push(if goes_on { '├' } else { '└' });
    }
    let is_folded = entry.has_children && view.outline.folded.contains(&entry.node.path);
    stem.extend(if is_folded { Some('+') } else { shown.last().map(|_| '─') });
    let style = match entry.node.labels.borrow().kind() {
        crate::Kind::Other => Style::new(),
        crate::Kind::Pod => paint.color(Color::Magenta),
        _ => paint.color(Color::Green),
    };
    let name = fit(&entry.name(), width.saturating_sub(stem.width()));
    vec![stem.dim(), Span::styled(name, style)]
}
