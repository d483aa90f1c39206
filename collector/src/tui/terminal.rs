//! The terminal and its input. It is restored however the command ends.

use std::{
    io::{self, IsTerminal as _, Stdout},
    mem::ManuallyDrop,
    sync::mpsc::{Receiver, channel},
    thread,
    time::Instant,
};

use anyhow::{Context as _, Result};
use ratatui::{
    backend::CrosstermBackend,
    crossterm::{
        cursor::Show,
        event::{self, Event, KeyEvent, KeyEventKind},
        execute,
    },
};

use super::{screen, style::Palette, view::View};
use crate::runtime::{memory, supervision::Signals};

pub enum Input {
    Key(KeyEvent),
    Resize,
    Stop,
}

pub fn has_terminal() -> bool {
    io::stdin().is_terminal()
        && io::stdout().is_terminal()
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

pub struct Terminal {
    /// Its own `drop` panics if the terminal has gone.
    screen: ManuallyDrop<ratatui::Terminal<CrosstermBackend<Stdout>>>,
    inputs: Receiver<Input>,
    palette: Palette,
}

impl Terminal {
    pub fn take_over(signals: Signals) -> Result<Self> {
        let (keys, inputs) = channel();
        let stops = keys.clone();
        thread::Builder::new().spawn(move || {
            while !signals.wait().stop {}
            stops.send(Input::Stop)
        })?;
        // This also installs a panic hook that restores the terminal before the message.
        let screen = ratatui::try_init()
            .inspect_err(|_| _ = ratatui::try_restore())
            .context("cannot use the terminal")?;
        memory::CLEAN_UP.get_or_init(|| restore);
        let palette = Palette {
            has_color: std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()),
        };
        let terminal = Self { screen: ManuallyDrop::new(screen), inputs, palette };
        thread::Builder::new().spawn(move || {
            while let Ok(event) = event::read() {
                let _ = match event {
                    Event::Key(key) if key.kind != KeyEventKind::Release => {
                        keys.send(Input::Key(key))
                    }
                    Event::Resize(..) => keys.send(Input::Resize),
                    _ => Ok(()),
                };
            }
            keys.send(Input::Stop)
        })?;
        Ok(terminal)
    }

    pub fn draw(&mut self, view: &mut View) -> io::Result<()> {
        self.screen
            .draw(|frame| screen::draw(view, self.palette, frame.area(), frame.buffer_mut()))
            .map(drop)
    }

    /// Returns all pending input. If there is none, it waits for some until `deadline`.
    pub fn inputs(&self, deadline: Instant) -> Vec<Input> {
        let first = self.inputs.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        first.into_iter().chain(self.inputs.try_iter()).collect()
    }
}

fn restore() {
    let _ = ratatui::try_restore();
    let _ = execute!(io::stdout(), Show);
}

impl Drop for Terminal {
    fn drop(&mut self) {
        restore();
    }
}
