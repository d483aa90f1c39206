//! A real terminal of 80 by 24, with a tmux server of its own.

use std::{process::Command, thread::sleep, time::Instant};

use crate::{ms, run::Call};

pub struct Tmux(tempfile::TempDir);

impl Tmux {
    /// `script` is for `sh`.
    pub fn run(script: &str) -> Self {
        let this = Self(tempfile::tempdir().unwrap());
        this.call("new-session -d -x 80 -y 24 sh -c").arg(script).output().success();
        this
    }

    fn call(&self, words: &str) -> Call {
        let mut call = Call(Command::new("tmux"))
            .words("-u -f /dev/null -S")
            .arg(self.0.path().join("socket"));
        call.0.env("LC_ALL", "C.UTF-8").env_remove("NO_COLOR").env_remove("TMUX");
        call.words(words)
    }

    fn say(&self, words: &str) -> String {
        self.call(words).output().success().stdout
    }

    /// `keys` are tmux's names, with spaces between them.
    pub fn press(&self, keys: &str) {
        self.say(&format!("send-keys {keys}"));
    }

    pub fn resize(&self, width: u32, height: u32) {
        self.say(&format!("resize-window -x {width} -y {height}"));
    }

    /// One of tmux's formats, such as `#{pane_pid}`.
    pub fn fact(&self, format: &str) -> String {
        self.say(&format!("display-message -p {format}")).trim().into()
    }

    /// The screen, with the escape sequences of its colours.
    pub fn with_styles(&self) -> String {
        self.say("capture-pane -p -e")
    }

    /// Waits for a screen that is so, twice in a row, since one may be half drawn.
    #[track_caller]
    pub fn await_screen(&self, is_so: impl Fn(&str) -> bool) -> String {
        let (began, mut was_so) = (Instant::now(), false);
        loop {
            let screen = self.say("capture-pane -p");
            if std::mem::replace(&mut was_so, is_so(&screen)) && was_so {
                return screen;
            }
            assert!(began.elapsed().as_secs() < 60, "after a minute the screen is\n{screen}");
            sleep(ms(20));
        }
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        self.call("kill-server").output();
    }
}
