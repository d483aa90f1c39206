//! What is being looked at, and what the keys do to that.

use std::{rc::Rc, sync::Arc, time::SystemTime};

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::{
    frame::Frame,
    rows::{Entry, Order, Outline},
    timeline::Timeline,
};
use crate::{runtime::values, text::escape_os};

/// The frames of the detail pane's history.
const HISTORY: usize = 60;

/// What is being typed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Prompt {
    Filter,
    Jump { is_back: bool, text: String },
}

#[derive(Default)]
pub struct View {
    pub host: String,
    pub timeline: Timeline,
    pub position: usize,
    pub is_paused: bool,
    pub outline: Outline,
    pub hides_detail: bool,
    pub shows_help: bool,
    pub prompt: Option<Prompt>,
    /// It stays until the next key.
    pub message: Option<String>,
    /// The current one is last.
    pub frames: Vec<Rc<Frame>>,
    pub entries: Vec<Entry>,
    pub cursor: usize,
    /// The first line and the first column that are on the screen.
    pub first_line: usize,
    pub first_column: usize,
    /// The widest name that has been on the screen, so that the columns do not jump about.
    pub widest_name: usize,
    /// How many lines fit on the screen.
    pub page: usize,
    /// The cursor stays with a cgroup while the order changes.
    selected: Option<Arc<str>>,
}

impl View {
    pub fn new(host: String, timeline: Timeline) -> Self {
        Self { host, timeline, ..Self::default() }
    }

    /// Called at each interval, after a live report has been added.
    pub fn tick(&mut self) {
        if !self.is_paused {
            self.position += 1;
        }
        self.refresh();
    }

    pub fn is_at_the_end(&self) -> bool {
        self.position + 1 >= self.timeline.range().end
    }

    pub fn refresh(&mut self) {
        let range = self.timeline.range();
        self.position = self.position.min(range.end.saturating_sub(1)).max(range.start);
        match self.timeline.up_to(self.position, HISTORY) {
            Ok(frames) => self.frames = frames,
            Err(error) => {
                self.message = Some(format!("{error:#}"));
                self.frames.clear();
            }
        }
        let warning = self
            .timeline
            .stored_run
            .as_mut()
            .and_then(|stored_run| stored_run.run.take_warnings().pop());
        self.message = warning.or(self.message.take());
        if matches!(self.outline.order, Order::Column(column) if column >= self.columns().max(1)) {
            self.outline.order = Order::Column(0);
        }
        self.entries = self.outline.entries(&self.frames);
        let found =
            self.entries.iter().position(|entry| Some(&entry.node.path) == self.selected.as_ref());
        self.cursor = found.unwrap_or(self.cursor).min(self.entries.len().saturating_sub(1));
    }

    fn columns(&self) -> usize {
        self.frames.last().map_or(0, |frame| frame.columns.all.len())
    }

    /// Returns false to quit.
    pub fn press(&mut self, key: KeyEvent) -> bool {
        use KeyCode::*;
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            return key.code != Char('c');
        }
        self.message = None;
        if std::mem::take(&mut self.shows_help) {
            return true;
        }
        match (self.prompt.take(), key.code) {
            (Some(prompt), code) => self.type_in(prompt, code),
            (_, Char('q') | F(10)) => return false,
            (_, Char('?' | 'h') | F(1)) => self.shows_help = true,
            (_, Up) => self.go_to(self.cursor.saturating_sub(1)),
            (_, Down) => self.go_to(self.cursor + 1),
            (_, PageUp) => self.go_to(self.cursor.saturating_sub(self.page)),
            (_, PageDown) => self.go_to(self.cursor + self.page),
            (_, Home) => self.go_to(0),
            (_, End) => self.go_to(usize::MAX),
            (_, Left | Char('-')) => self.fold(Some(true)),
            (_, Right | Char('+')) => self.fold(Some(false)),
            (_, Enter) => self.fold(None),
            (_, Char('=' | '*')) => self.fold_all(),
            (_, Char('f') | F(5)) => self.outline.is_flat ^= true,
            (_, Char('>' | '.') | Tab | F(6)) => self.next_order(1),
            (_, Char('<' | ',') | BackTab) => self.next_order(-1),
            (_, Char('I')) => self.outline.is_reversed ^= true,
            (_, Char('P' | 'C')) => self.outline.order = Order::Column(0),
            (_, Char('N')) => self.outline.order = Order::Name,
            (_, Char('c')) => self.outline.order = Order::Change,
            (_, Char('/' | '\\') | F(3 | 4)) => self.prompt = Some(Prompt::Filter),
            (_, Esc) => self.outline.filter.clear(),
            (_, Char('d')) => self.hides_detail ^= true,
            (_, Char(' ' | 'Z')) if self.is_paused && self.timeline.stored_run.is_none() => {
                self.resume()
            }
            (_, Char(' ' | 'Z')) => self.is_paused ^= true,
            (_, Char('r')) => self.resume(),
            (_, Char('t')) => self.seek(self.position + 1),
            (_, Char('T')) => self.seek(self.position.saturating_sub(1)),
            (_, Char('[')) => self.jump(true, "1m"),
            (_, Char(']')) => self.jump(false, "1m"),
            (_, Char('{')) => self.seek(0),
            (_, Char('}')) => self.seek(usize::MAX),
            (_, Char(way @ ('j' | 'J'))) => {
                self.prompt = Some(Prompt::Jump { is_back: way == 'J', text: String::new() })
            }
            _ => {}
        }
        self.refresh();
        true
    }

    fn type_in(&mut self, mut prompt: Prompt, code: KeyCode) {
        let text = match &mut prompt {
            Prompt::Filter => &mut self.outline.filter,
            Prompt::Jump { text, .. } => text,
        };
        match code {
            KeyCode::Esc => return text.clear(),
            KeyCode::Backspace => _ = text.pop(),
            KeyCode::Char(typed) if !typed.is_control() => text.push(typed),
            _ => {}
        }
        match (code, prompt) {
            (KeyCode::Enter, Prompt::Jump { is_back, text }) => self.jump(is_back, &text),
            (KeyCode::Enter, Prompt::Filter) => {}
            (_, prompt) => self.prompt = Some(prompt),
        }
    }

    fn go_to(&mut self, line: usize) {
        self.cursor = line.min(self.entries.len().saturating_sub(1));
        self.selected = self.entries.get(self.cursor).map(|entry| entry.node.path.clone());
    }

    /// `None` toggles. Folding what has no children goes to its parent.
    fn fold(&mut self, wanted: Option<bool>) {
        let Some(entry) = self.entries.get(self.cursor) else { return };
        let path = entry.node.path.clone();
        let folded = &mut self.outline.folded;
        let was_folded = folded.remove(&path);
        if entry.has_children && wanted.unwrap_or(!was_folded) {
            folded.insert(path.clone());
        }
        let goes_up = wanted == Some(true) && (was_folded || !entry.has_children);
        self.selected =
            Some(entry.above.as_ref().filter(|_| goes_up).map_or(path, |above| above.path.clone()));
    }

    fn fold_all(&mut self) {
        let parents =
            self.entries.iter().filter(|entry| entry.has_children && !entry.branches.is_empty());
        let parents = parents.map(|entry| entry.node.path.clone());
        self.outline.folded =
            if self.outline.folded.is_empty() { parents.collect() } else { Default::default() };
    }

    fn next_order(&mut self, step: isize) {
        let metrics = (0..self.columns()).map(Order::Column);
        let all: Vec<_> = [Order::Name].into_iter().chain(metrics).chain([Order::Change]).collect();
        let now = all.iter().position(|&order| order == self.outline.order).unwrap_or(0);
        self.outline.order = all[(now + all.len()).saturating_add_signed(step) % all.len()];
    }

    fn seek(&mut self, position: usize) {
        self.position = position;
        self.is_paused = true;
    }

    fn resume(&mut self) {
        self.is_paused = false;
        if self.timeline.stored_run.is_none() {
            self.position = self.timeline.range().end.saturating_sub(1);
        }
    }

    /// `text` is a length of time, or a time of day or an instant.
    fn jump(&mut self, is_back: bool, text: &str) {
        let Some(now) = self.frames.last().map(|frame| frame.time) else { return };
        let by = values::time(text).ok().map(|time| if is_back { now - time } else { now + time });
        // `08:44:00` would also read as a length of time.
        match parse_instant(text.trim(), now).or(by) {
            Some(time) => self.seek(self.timeline.at(time)),
            None => {
                self.message = Some(format!(
                    "{} is not a time; write 10m, 14:30 or 2026-01-31T14:30Z",
                    escape_os(text)
                ))
            }
        }
    }
}

/// Reads a full timestamp, or a local time on the day of `now`.
fn parse_instant(text: &str, now: SystemTime) -> Option<SystemTime> {
    if let Ok(timestamp) = text.parse::<jiff::Timestamp>() {
        return timestamp.try_into().ok();
    }
    let time = text.parse().ok().filter(|_| text.contains(':'))?;
    let today =
        jiff::Timestamp::try_from(now).ok()?.to_zoned_datetime(jiff::tz::TimeZone::system());
    today.with().time(time).build().ok()?.timestamp().try_into().ok()
}
