//! Where output goes.

use std::{
    fs::File,
    io::{self, BufWriter, Seek as _, Write},
    os::{fd::AsFd, unix::fs::MetadataExt as _},
    path::Path,
};

use anyhow::{Context as _, Result, ensure};
use nix::sys::signal::{SigSet, Signal};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{OFlags, fcntl_getfl},
    pipe::PIPE_BUF,
};
use tracing::info;

use crate::{
    error::Failure,
    host::{atomic_file::AtomicFile, place::Place},
    text::escape_os,
};

/// For a command that has measured, and takes no signal for a reason to lose its result.
pub const WAITING: &str =
    "measuring has stopped; waiting for the reader to take the last report (SIGKILL gives it up)";

/// A stream or a file, without a buffer.
pub struct Destination {
    file: File,
    name: String,
    /// Of a plain file that we have opened.
    place: Option<Place>,
    /// What `commit` has yet to make final.
    pending: Pending,
    /// How long that file was at the last flush. A write that fails takes it back to this.
    whole: Option<u64>,
    /// What is yet to be said if the reader keeps us waiting.
    notice: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pending {
    Nothing,
    Creation,
    Emptying,
}

impl Destination {
    fn of(file: File, name: &str) -> Self {
        let name = name.into();
        Self { file, name, place: None, pending: Pending::Nothing, whole: None, notice: None }
    }

    pub fn stream(stream: impl AsFd, name: &str) -> Result<Self> {
        let file =
            stream.as_fd().try_clone_to_owned().with_context(|| format!("cannot use {name}"))?;
        let is_open = fcntl_getfl(&file)?.intersects(OFlags::WRONLY | OFlags::RDWR);
        ensure!(is_open, "cannot write to {name}: it is closed; redirect it to a file or a pipe");
        Ok(Self::of(file.into(), name))
    }

    /// The value of `-o`.
    pub fn chosen(output: Option<&Path>) -> Result<Self> {
        match output.filter(|&path| path != "-") {
            Some(path) => Self::file(path, false),
            None => Self::stream(io::stdout(), "standard output"),
        }
    }

    /// It keeps what it holds until [`Self::commit`], so a run that cannot start loses nothing.
    pub fn file(path: &Path, append: bool) -> Result<Self> {
        let name = escape_os(path);
        let (flags, old) = match append {
            true => (OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND, Pending::Nothing),
            false => (OFlags::WRONLY | OFlags::CREATE, Pending::Emptying),
        };
        let open = || {
            let place = Place::find(path)?;
            let (file, pending) = match place.open(flags | OFlags::EXCL) {
                Ok(file) => (file, Pending::Creation),
                Err(_) => (place.open(flags)?, old),
            };
            let (is_plain, mut this) = (file.metadata()?.is_file(), Self::of(file, &name));
            if is_plain {
                (this.place, this.pending) = (Some(place), pending);
            }
            Ok(this)
        };
        let usual = "give -o a file in a directory that exists and is writable";
        Ok(open().map_err(|error: io::Error| {
            Failure::new(format_args!("cannot write to {name}")).with_cause(error).with_hint(usual)
        })?)
    }

    /// Another handle on a plain file that we have opened.
    pub fn plain_file(&self) -> Option<File> {
        self.place.as_ref().and_then(|_| self.file.try_clone().ok())
    }

    /// For a command that cannot stop while it waits for the reader, and so must say that it does.
    pub fn with_notice(mut self, notice: &'static str) -> Self {
        self.set_notice(Some(notice));
        self
    }

    pub fn set_notice(&mut self, notice: Option<&'static str>) {
        self.notice = notice.filter(|_| self.file.metadata().is_ok_and(|file| !file.is_file()));
    }

    pub fn commit(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.pending, Pending::Nothing) == Pending::Emptying {
            self.file.set_len(0).with_context(|| format!("cannot empty {}", self.name))?;
        }
        self.note_length();
        Ok(())
    }

    /// What has been written so far stays, whatever fails later.
    pub fn note_length(&mut self) {
        self.whole = self.place.as_ref().and_then(|_| Some(self.file.metadata().ok()?.len()));
    }

    /// Writes a command's whole answer, in place of `commit`. A file has all of it, or stays as it
    /// was. A reader that has had enough is no failure.
    pub fn answer(mut self, mut write: impl FnMut(&mut dyn Write) -> Result<()>) -> Result<()> {
        // Past a limit on file size, the write is to fail with an error, not the process to die.
        SigSet::from(Signal::SIGXFSZ).thread_block()?;
        let mut pour = |out: &mut Self| {
            let mut out = BufWriter::with_capacity(64 << 10, out);
            let written = write(&mut out).and_then(|()| Ok(out.flush()?));
            // What a failure has left in the buffer must not follow it.
            let _ = out.into_parts();
            written
        };
        let place = self.place.as_ref().filter(|place| !place.is_descriptor);
        let replaced =
            place.and_then(|place| AtomicFile::new(place, &self.file).ok()).map(|new_file| {
                pour(&mut Self::of(new_file.file.try_clone()?, &self.name))?;
                Ok(new_file.publish().map_err(|error| self.explain(error))?)
            });
        let written = replaced.unwrap_or_else(|| self.commit().and_then(|()| pour(&mut self)));
        match written {
            Err(error) if !is_broken_pipe(&error) => return Err(error),
            _ => self.pending = Pending::Nothing,
        }
        Ok(())
    }

    fn explain(&self, error: io::Error) -> io::Error {
        Failure::new(format_args!("cannot write to {}", self.name)).with_cause(error).into()
    }

    fn await_room(&self, timeout: Option<&Timespec>) -> bool {
        poll(&mut [PollFd::new(&self.file, PollFlags::OUT)], timeout) != Ok(0)
    }
}

pub fn refuse_to_overwrite(output: Option<&Path>, input: &Path) -> Result<(), Failure> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    if output.and_then(identity).is_some_and(|output| identity(input) == Some(output)) {
        let name = escape_os(input);
        return Err(Failure::usage(format!(
            "-o would overwrite {name}, which is to be read; name another file"
        )));
    }
    Ok(())
}

pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe)
}

impl Drop for Destination {
    fn drop(&mut self) {
        let _ =
            self.place.as_ref().filter(|_| self.pending == Pending::Creation).map(Place::remove);
    }
}

impl Write for Destination {
    fn write(&mut self, mut bytes: &[u8]) -> io::Result<usize> {
        if let Some(notice) = self.notice {
            // A pipe that has room takes this much without waiting.
            bytes = &bytes[..bytes.len().min(PIPE_BUF)];
            if !self.await_room(Some(&Timespec { tv_sec: 2, tv_nsec: 0 })) {
                self.notice = None;
                info!("{notice}");
            }
        }
        loop {
            match self.file.write(bytes) {
                // Whoever shares the descriptor may have made it non-blocking.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    _ = self.await_room(None)
                }
                Err(error) => {
                    if let Some(whole) = self.whole {
                        let _ = self.file.set_len(whole);
                        let _ = self.file.seek(io::SeekFrom::Start(whole));
                    }
                    return Err(self.explain(error));
                }
                written => return written,
            }
        }
    }

    /// A report with no rows writes nothing, and so would not notice that the reader has gone.
    fn flush(&mut self) -> io::Result<()> {
        self.note_length();
        let mut output = [PollFd::new(&self.file, PollFlags::empty())];
        let is_closed = poll(&mut output, Some(&Timespec::default())).is_ok()
            && output[0].revents().contains(PollFlags::ERR);
        if is_closed { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
    }
}

/// Writes a command's whole answer to standard output.
pub fn print(text: &str) -> Result<()> {
    Destination::chosen(None)?.answer(|out| Ok(out.write_all(text.as_bytes())?))
}
