//! Parquet as a run's output.

use std::{
    fs,
    io::{self, Write as _},
    os::fd::AsRawFd as _,
};

use super::{destination::Destination, sink::Sink};
use crate::{
    error::Failure,
    model::Report,
    output::{Origin, parquet::Encoder},
    stored::journal::Journal,
    text::escape_os,
};

enum State {
    New(Destination),
    /// To a file that we can replace. It becomes Parquet at the end.
    Journal(Journal),
    /// To a pipe, or a file that the shell has opened. It is valid only at the end.
    Stream(Box<Encoder<Destination>>),
    Done,
}

pub struct ParquetSink {
    state: State,
    host: String,
    origin: Origin,
}

impl ParquetSink {
    pub fn new(destination: Destination) -> Self {
        Self { state: State::New(destination), host: crate::host::name(), origin: Origin::here() }
    }
}

impl Sink for ParquetSink {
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
                // The file's current path, after any rename and with links resolved.
                let path = fs::read_link(format!("/proc/self/fd/{}", journal.file.as_raw_fd()))?;
                journal.append(report, &self.host, &self.origin).map_err(|error| {
                    let path = escape_os(&path);
                    let recover = format!(
                        "the earlier intervals are kept: free some space, then convert them to \
                         Parquet with `collector report --recover {path}`"
                    );
                    // As text, because the error's own hint would replace this one.
                    Failure::new(format!("cannot write to {path}"))
                        .with_cause(error.to_string())
                        .with_hint(recover)
                })?;
                if is_last {
                    return journal
                        .pack(&path, &path)
                        .map(drop)
                        .map_err(|error| Failure::of_any(error).into());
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
