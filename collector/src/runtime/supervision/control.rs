//! `--control`: perf's protocol for switching the counters on and off.

use std::{
    cell::{Cell, RefCell},
    fs::File,
    io::{Read as _, Write as _},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::fs::FileTypeExt as _,
    },
};

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tracing::warn;

use super::{Access, Ending, copy_descriptor};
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
    unfinished: RefCell<Vec<u8>>,
    /// True after `enable`, false after `disable`.
    pub last_switch: Cell<Option<bool>>,
    /// As perf does: end each answer with a NUL, and say on standard error what was done.
    pub is_perfs: bool,
}

impl Control {
    pub fn open(text: &str) -> Result<Self> {
        let refuse = |why: &dyn std::fmt::Display| {
            Failure::usage(format!("--control {}: {why}", escape_os(text)))
        };
        let form = || refuse(&"write fifo:CTL[,ACK] or fd:CTL[,ACK]");
        let (kind, ends) = text.split_once(':').ok_or_else(form)?;
        let open = |end: &str, access| -> Result<File> {
            let file = match kind {
                "fd" => copy_descriptor("--control", end.parse().map_err(|_| form())?, access)?,
                // For both, so that the open does not wait, and writers may come and go.
                "fifo" => File::options()
                    .read(true)
                    .write(true)
                    .open(end)
                    .map_err(|error| refuse(&format_args!("{error}; make it with mkfifo")))?,
                _ => return Err(form().into()),
            };
            let kind = file.metadata()?.file_type();
            if access == Access::Read && !kind.is_fifo() && !kind.is_socket() {
                return Err(refuse(
                    &"commands must come from a pipe or a socket; make one with mkfifo",
                )
                .into());
            }
            Ok(file)
        };
        let (commands, answers) = ends
            .split_once(',')
            .map_or((ends, None), |(commands, answers)| (commands, Some(answers)));
        let answers = answers.map(|end| open(end, Access::Write)).transpose()?;
        Ok(Self {
            commands: open(commands, Access::Read)?,
            answers,
            unfinished: Default::default(),
            last_switch: Cell::default(),
            is_perfs: false,
        })
    }

    /// Carries out the commands that are waiting, up to a `stop`. `switch` turns counting on or
    /// off, and a command is acknowledged only after it.
    pub fn obey(
        &self,
        mut switch: impl FnMut(bool) -> crate::error::Result<()>,
    ) -> Result<Option<Ending>> {
        for request in std::iter::from_fn(|| self.take()).flatten() {
            if request != Request::Ping {
                switch(request == Request::Enable)?;
            }
            self.acknowledge(request);
            if request == Request::Stop {
                return Ok(Some(Ending::Told));
            }
        }
        Ok(None)
    }

    /// Takes the commands that are waiting; `None` if nothing is, and no more until it is readable.
    fn take(&self) -> Option<Vec<Request>> {
        let mut bytes = [0; 4096];
        // The descriptor is shared with the supervisor, so it is not ours to make non-blocking.
        let length = is_ready(&self.commands, PollFlags::IN)
            .then(|| (&self.commands).read(&mut bytes).ok())??;
        let lines =
            (length > 0).then(|| parse(&mut self.unfinished.borrow_mut(), &bytes[..length]))?;
        let refuse = |line: &String| {
            warn!(
                "--control: {line} is not a command, and is not acknowledged; send enable, disable, stop or ping"
            )
        };
        Some(lines.into_iter().filter_map(|line| line.inspect_err(refuse).ok()).collect())
    }

    fn acknowledge(&self, request: Request) {
        if matches!(request, Request::Enable | Request::Disable) {
            self.last_switch.set(Some(request == Request::Enable));
        }
        if let (true, Request::Enable | Request::Disable) = (self.is_perfs, request) {
            let _ = writeln!(
                std::io::stderr(),
                "Events {}abled",
                if request == Request::Enable { "en" } else { "dis" }
            );
        }
        // A supervisor that has stopped reading its answers must not stop the counting.
        if let Some(mut answers) =
            self.answers.as_ref().filter(|answers| is_ready(answers, PollFlags::OUT))
        {
            let _ = answers.write_all(if self.is_perfs { b"ack\n\0" } else { b"ack\n" });
        }
    }
}

impl AsFd for Control {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.commands.as_fd()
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
