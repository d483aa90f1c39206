//! `--control`: perf's protocol for switching measuring on and off.

use std::{
    cell::{Cell, RefCell},
    fs::File,
    io::{self, Read as _, Write as _},
    os::{
        fd::{AsFd as _, BorrowedFd},
        unix::fs::FileTypeExt as _,
    },
};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tracing::warn;

use super::{
    descriptors::{Access, copy_descriptor},
    ending::Ending,
};
use crate::{
    error::Failure,
    text::{escape, escape_os},
};

/// No command is near this long, so a longer line is not waited for.
const LONGEST_LINE: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Request {
    Enable,
    Disable,
    Stop,
    Ping,
}

pub struct Control {
    commands: File,
    answers: Option<File>,
    /// The start of a line whose end has not arrived.
    unfinished: RefCell<Vec<u8>>,
    /// The last read found that the sender has closed its end.
    is_closed: Cell<bool>,
    /// True after `enable`, false after `disable`.
    pub last_switch: Cell<Option<bool>>,
    /// As perf does: end each answer with a NUL, and say on standard error what was done.
    pub imitates_perf: bool,
}

impl Control {
    /// `text` is the option's value.
    pub fn open(text: &str) -> Result<Self, Failure> {
        let refuse = || Failure::usage(format!("--control {}", escape_os(text)));
        let bad_syntax = || refuse().with_cause("expected fifo:CTL[,ACK] or fd:CTL[,ACK]");
        let (kind, names) = text.split_once(':').ok_or_else(bad_syntax)?;
        let open = |name: &str, access| match kind {
            "fd" => copy_descriptor("--control", name.parse().map_err(|_| bad_syntax())?, access),
            // Read and write, so that the open does not wait, and writers may come and go.
            "fifo" => File::options().read(true).write(true).open(name).map_err(|error| {
                refuse().with_cause(error).with_hint("create the FIFO with mkfifo")
            }),
            _ => Err(bad_syntax()),
        };
        let (commands, answers) = match names.split_once(',') {
            Some((commands, answers)) => (commands, Some(open(answers, Access::Write)?)),
            None => (names, None),
        };
        let commands = open(commands, Access::Read)?;
        let file_type =
            commands.metadata().map_err(|error| refuse().with_cause(error))?.file_type();
        if !file_type.is_fifo() && !file_type.is_socket() {
            return Err(refuse()
                .with_cause("commands must come from a pipe or a socket")
                .with_hint("create a named pipe with mkfifo"));
        }
        Ok(Self {
            commands,
            answers,
            unfinished: RefCell::default(),
            is_closed: Cell::default(),
            last_switch: Cell::default(),
            imitates_perf: false,
        })
    }

    /// Readable when a command is waiting. `None` once the sender has closed its end, since `poll`
    /// would then return at once, every time.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        (!self.is_closed.get()).then(|| self.commands.as_fd())
    }

    /// Carries out the commands that are waiting, up to a `stop`. A command is acknowledged only
    /// after `set_enabled` has returned.
    pub fn run_commands(
        &self,
        mut set_enabled: impl FnMut(bool) -> Result<()>,
    ) -> Result<Option<Ending>> {
        while let Some(lines) = self.read_lines() {
            for line in lines {
                let request = match line {
                    Ok(request) => request,
                    Err(line) => {
                        warn!(
                            "--control: ignoring the unknown command {line}, with no ack. \
                             The commands are enable, disable, stop and ping"
                        );
                        continue;
                    }
                };
                if request != Request::Ping {
                    set_enabled(request == Request::Enable)?;
                }
                self.acknowledge(request);
                if request == Request::Stop {
                    return Ok(Some(Ending::Requested));
                }
            }
        }
        Ok(None)
    }

    /// `None` if there is nothing to read.
    fn read_lines(&self) -> Option<Vec<Result<Request, String>>> {
        // The descriptor is shared with the supervisor, so it is not ours to make non-blocking.
        if !is_ready(&self.commands, PollFlags::IN) {
            return None;
        }
        let mut bytes = [0; 4096];
        let length = match (&self.commands).read(&mut bytes) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return None,
            length => length.unwrap_or(0),
        };
        self.is_closed.set(length == 0);
        (length > 0).then(|| parse(&mut self.unfinished.borrow_mut(), &bytes[..length]))
    }

    fn acknowledge(&self, request: Request) {
        if matches!(request, Request::Enable | Request::Disable) {
            let enabled = request == Request::Enable;
            self.last_switch.set(Some(enabled));
            if self.imitates_perf {
                let state = if enabled { "enabled" } else { "disabled" };
                let _ = writeln!(io::stderr(), "Events {state}");
            }
        }
        // A supervisor that has stopped reading its answers must not stop the counting.
        if let Some(mut answers) = self.answers.as_ref()
            && is_ready(answers, PollFlags::OUT)
        {
            let _ = answers.write_all(if self.imitates_perf { b"ack\n\0" } else { b"ack\n" });
        }
    }
}

fn is_ready(file: &File, flags: PollFlags) -> bool {
    poll(&mut [PollFd::new(file, flags)], Some(&Timespec::default())) == Ok(1)
}

/// A command ends at a newline or a NUL. As in perf, a known one may also end with its write.
fn parse(unfinished: &mut Vec<u8>, bytes: &[u8]) -> Vec<Result<Request, String>> {
    let known = |line: &[u8]| match &line.trim_ascii().to_ascii_lowercase()[..] {
        b"enable" => Some(Request::Enable),
        b"disable" => Some(Request::Disable),
        b"stop" => Some(Request::Stop),
        b"ping" => Some(Request::Ping),
        _ => None,
    };
    let text = [&std::mem::take(unfinished), bytes].concat();
    let mut lines: Vec<_> = text.split(|byte| matches!(byte, b'\n' | 0)).collect();
    *unfinished = lines
        .pop_if(|last| known(last).is_none() && last.len() < LONGEST_LINE)
        .unwrap_or_default()
        .to_vec();
    lines.retain(|line| !line.trim_ascii().is_empty());
    lines
        .into_iter()
        .map(|line| known(line).ok_or_else(|| escape(&line[..line.len().min(40)])))
        .collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{Request::*, *};

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn commands_read_the_same_however_the_writes_cut_them(size in 1..50usize) {
            let mut unfinished = Vec::new();
            let pieces = b"enable\r\n\n  Disable\0ping\nnonsense\nstop".chunks(size);
            let requests: Vec<_> = pieces.flat_map(|piece| parse(&mut unfinished, piece)).collect();
            prop_assert_eq!(requests, [Ok(Enable), Ok(Disable), Ok(Ping), Err("nonsense".into()), Ok(Stop)]);
        }
    }
}
