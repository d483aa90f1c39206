//! Parquet as a run's output.

use std::{
    fs,
    io::{self, Write as _},
    os::fd::AsRawFd as _,
};

use crate::{
    model::Report,
    output::{Origin, parquet::Encoder},
    runtime::{destination::Destination, run::Sink},
    stored::journal::Journal,
};

enum State {
    New(Destination),
    /// To a file that we can replace.
    Journal(Journal),
    /// To a pipe, or a file that the shell has opened. It is whole only at the end.
    Stream(Box<Encoder<Destination>>),
    Done,
}

pub struct Recorder {
    state: State,
    host: String,
    origin: Origin,
}

impl Recorder {
    pub fn new(destination: Destination) -> Self {
        Self { state: State::New(destination), host: crate::host::name(), origin: Origin::here() }
    }
}

impl Sink for Recorder {
    fn write(&mut self, report: &Report, is_last: bool) -> io::Result<()> {
        let state = match std::mem::replace(&mut self.state, State::Done) {
            State::New(destination) => match destination.plain_file().filter(|_| !is_last) {
                Some(file) => State::Journal(Journal::new(file)),
                None => State::Stream(Encoder::new(destination, report, &self.origin)?.into()),
            },
            state => state,
        };
        match state {
            State::Journal(mut journal) => {
                // Where it is by now, and past any link.
                let path = fs::read_link(format!("/proc/self/fd/{}", journal.file.as_raw_fd()))?;
                journal.append(report, &self.host, &self.origin).map_err(|error| {
                    let path = crate::text::escape_os(&path);
                    io::Error::other(format!("cannot write to {path}: {error}; the earlier intervals are kept, and with room `collector report --recover {path}` makes them Parquet"))
                })?;
                if is_last {
                    return journal
                        .pack(&path, &path)
                        .map(drop)
                        .map_err(|error| io::Error::other(format!("{error:#}")));
                }
                self.state = State::Journal(journal);
            }
            State::Stream(mut encoder) => {
                encoder.write(report, &self.host)?;
                if is_last {
                    return encoder.finish();
                }
                encoder.out().flush()?;
                self.state = State::Stream(encoder);
            }
            State::New(_) | State::Done => {}
        }
        Ok(())
    }
}
