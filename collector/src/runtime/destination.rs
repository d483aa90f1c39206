//! Where output goes.

use std::{
    fs::File,
    io::{self, BufWriter, Seek as _, Write},
    ops::Range,
    os::{fd::AsFd, unix::fs::MetadataExt as _},
    path::Path,
    time::{Duration, Instant},
};

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::{OFlags, fcntl_getfl},
    pipe::PIPE_BUF,
};
use tracing::info;

use super::{logging, supervision::Parent};
use crate::{
    error::{During as _, Failure},
    host::{atomic_file::AtomicFile, place::Place},
    text::escape_os,
};

/// The notice of a command that has its result, and ignores signals until that is written.
pub const WAITING: &str = "measuring has stopped; waiting for the reader to take the last report \
                           (send SIGKILL to stop waiting)";

/// How long a reader may block before the user is told.
const NOTICE_AFTER: Duration = Duration::from_secs(2);

/// A stream or a file, without a buffer.
pub struct Destination {
    file: File,
    name: String,
    /// Set for a regular file that we have opened by its path.
    place: Option<Place>,
    pending: Pending,
    /// The offsets in that file of the bytes that we have written since the last whole report. If
    /// another writer's bytes came in between, only ours after them.
    partial: Option<Range<u64>>,
    /// Logged once, if the reader keeps us waiting.
    notice: Option<&'static str>,
    /// Once it has exited, a blocked reader is given up.
    parent: Option<Parent>,
}

/// What [`Destination::commit`] has yet to make final.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pending {
    Nothing,
    Creation,
    Emptying,
}

impl Destination {
    fn of(file: File, name: &str) -> Self {
        Self {
            file,
            name: name.into(),
            place: None,
            pending: Pending::Nothing,
            partial: None,
            notice: None,
            parent: None,
        }
    }

    pub fn stream(stream: impl AsFd, name: &str) -> Result<Self> {
        let file = stream.as_fd().try_clone_to_owned().during(format!("use {name}"))?;
        if !fcntl_getfl(&file)?.intersects(OFlags::WRONLY | OFlags::RDWR) {
            return Err(Failure::new(format!("cannot write to {name}"))
                .with_cause("it is closed")
                .with_hint("redirect it to a file or a pipe")
                .into());
        }
        Ok(Self::of(file.into(), name))
    }

    /// The value of `-o`.
    pub fn chosen(output: Option<&Path>) -> Result<Self> {
        match output.filter(|&path| path != "-") {
            Some(path) => Self::file(path, false),
            None => Self::stream(io::stdout(), "standard output"),
        }
    }

    /// The file keeps its content until [`Self::commit`], so a run that cannot start loses nothing.
    pub fn file(path: &Path, append: bool) -> Result<Self> {
        let name = escape_os(path);
        Self::open(path, &name, append).map_err(|error| {
            Failure::new(format!("cannot write to {name}"))
                .with_cause(error)
                .with_hint("give -o a file in a directory that exists and is writable")
                .into()
        })
    }

    fn open(path: &Path, name: &str, append: bool) -> io::Result<Self> {
        let mut flags = OFlags::WRONLY | OFlags::CREATE;
        flags.set(OFlags::APPEND, append);
        let place = Place::find(path)?;
        let (file, pending) = match place.open(flags | OFlags::EXCL) {
            Ok(file) => (file, Pending::Creation),
            Err(_) if append => (place.open(flags)?, Pending::Nothing),
            Err(_) => (place.open(flags)?, Pending::Emptying),
        };
        let mut destination = Self::of(file, name);
        if destination.file.metadata()?.is_file() {
            destination.place = Some(place);
            destination.pending = pending;
        }
        Ok(destination)
    }

    /// Another handle on a regular file that we have opened.
    pub fn plain_file(&self) -> Option<File> {
        self.place.as_ref().and_then(|_| self.file.try_clone().ok())
    }

    /// For a command that cannot stop while it waits for the reader, and so must say that it waits.
    pub fn with_notice(mut self, notice: &'static str) -> Self {
        self.set_notice(Some(notice));
        self
    }

    pub fn set_notice(&mut self, notice: Option<&'static str>) {
        self.notice = notice.filter(|_| self.has_reader());
    }

    /// Once this parent has exited, a write that stays blocked fails as a closed pipe would.
    pub fn set_parent(&mut self, parent: Option<&Parent>) {
        self.parent = parent.filter(|_| self.has_reader()).cloned();
    }

    fn has_reader(&self) -> bool {
        self.file.metadata().is_ok_and(|metadata| !metadata.is_file())
    }

    /// Call it once the run has started: a new file stays, and an old one is emptied.
    pub fn commit(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.pending, Pending::Nothing) == Pending::Emptying {
            self.file.set_len(0).during(format!("empty {}", self.name))?;
        }
        Ok(())
    }

    /// What has been written so far stays, whatever fails later.
    pub fn keep_written(&mut self) {
        self.partial = None;
    }

    /// Writes a command's whole output, in place of `commit`. A file gets all of it, or stays as it
    /// was. It is not an error if the reader closes the pipe.
    pub fn answer(mut self, mut write: impl FnMut(&mut dyn Write) -> Result<()>) -> Result<()> {
        // Past a limit on file size, the write should fail, instead of the process being killed.
        SigSet::from(Signal::SIGXFSZ).thread_block()?;
        let mut write_buffered = |out: &mut Self| {
            let mut out = BufWriter::with_capacity(64 << 10, out);
            let written = write(&mut out).and_then(|()| Ok(out.flush()?));
            // After a failure, the rest of the buffer must not be written.
            let _ = out.into_parts();
            written
        };
        let place = self.place.as_ref().filter(|place| !place.is_descriptor);
        let replaced =
            place.and_then(|place| AtomicFile::new(place, &self.file).ok()).map(|new_file| {
                write_buffered(&mut Self::of(new_file.file.try_clone()?, &self.name))?;
                Ok(new_file.publish().map_err(|error| self.explain(error))?)
            });
        let written =
            replaced.unwrap_or_else(|| self.commit().and_then(|()| write_buffered(&mut self)));
        match written {
            Err(error) if !is_broken_pipe(&error) => return Err(error),
            _ => self.pending = Pending::Nothing,
        }
        Ok(())
    }

    fn explain(&self, error: io::Error) -> io::Error {
        Failure::new(format_args!("cannot write to {}", self.name)).with_cause(error).into()
    }

    /// Remembers where the last write, of `length` bytes, went. With `O_APPEND` only the file
    /// offset after it can tell.
    fn extend_partial(&mut self, length: usize) {
        if self.place.is_none() {
            return;
        }
        let earlier = self.partial.take();
        let Ok(end) = self.file.stream_position() else { return };
        let Some(start) = end.checked_sub(length as u64) else { return };
        self.partial = match earlier {
            Some(earlier) if earlier.end == start => Some(earlier.start..end),
            _ => Some(start..end),
        };
    }

    /// Removes a partly written report, unless another writer's bytes follow it.
    fn remove_partial(&mut self) {
        if let Some(partial) = self.partial.take()
            && self.file.metadata().is_ok_and(|metadata| metadata.len() == partial.end)
        {
            let _ = self.file.set_len(partial.start);
            let _ = self.file.seek(io::SeekFrom::Start(partial.start));
        }
    }
}

fn wait_until_writable(file: &File, timeout: Duration) -> bool {
    poll(&mut [PollFd::new(file, PollFlags::OUT)], timeout.try_into().ok().as_ref()) != Ok(0)
}

/// Waits for a reader that has been blocking since `since`: calls `wait` with a timeout until it
/// returns a value. If that takes long, the notice is taken and logged.
///
/// There is no limit while a supervisor may still decide to kill us. Once `parent` has exited, this
/// soon fails as a closed pipe would.
pub fn wait_for_reader<T>(
    since: Instant,
    notice: &mut Option<&'static str>,
    parent: Option<&Parent>,
    mut wait: impl FnMut(Duration) -> Option<T>,
) -> io::Result<T> {
    if let Some(value) = wait(NOTICE_AFTER.saturating_sub(since.elapsed())) {
        return Ok(value);
    }
    if let Some(notice) = notice.take() {
        info!("{notice}");
    }
    let mut give_up_at = None;
    loop {
        if give_up_at.is_none() && parent.is_some_and(Parent::is_gone) {
            give_up_at = Some(Instant::now() + (Parent::READER_TIMEOUT - NOTICE_AFTER));
        }
        if let Some(value) = wait(NOTICE_AFTER) {
            return Ok(value);
        }
        if give_up_at.is_some_and(|time| time <= Instant::now()) {
            logging::set_exit_timeout(Duration::ZERO);
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        logging::flush(Duration::ZERO);
    }
}

pub fn refuse_to_overwrite(output: Option<&Path>, input: &Path) -> Result<(), Failure> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    if output.and_then(identity).is_some_and(|output| identity(input) == Some(output)) {
        let name = escape_os(input);
        return Err(Failure::usage(format!("-o would overwrite the input file {name}"))
            .with_hint("name another output file"));
    }
    Ok(())
}

pub fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe)
}

impl Drop for Destination {
    /// Removes a file that we created for a run that never started, unless another writer uses it.
    fn drop(&mut self) {
        if self.pending == Pending::Creation
            && let Some(place) = &self.place
            && self.file.metadata().is_ok_and(|metadata| metadata.len() == 0)
        {
            let _ = place.remove();
        }
    }
}

impl Write for Destination {
    fn write(&mut self, mut bytes: &[u8]) -> io::Result<usize> {
        if self.notice.is_some() || self.parent.is_some() {
            // A writable pipe takes this much without blocking.
            bytes = &bytes[..bytes.len().min(PIPE_BUF)];
            wait_for_reader(Instant::now(), &mut self.notice, self.parent.as_ref(), |timeout| {
                wait_until_writable(&self.file, timeout).then_some(())
            })?;
        }
        loop {
            match self.file.write(bytes) {
                Ok(length) => {
                    self.extend_partial(length);
                    return Ok(length);
                }
                // Whoever shares the descriptor may have made it non-blocking.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    wait_until_writable(&self.file, Duration::MAX);
                }
                Err(error) => {
                    self.remove_partial();
                    return Err(self.explain(error));
                }
            }
        }
    }

    /// A report with no rows writes nothing, and so would not notice that the reader has gone.
    fn flush(&mut self) -> io::Result<()> {
        self.keep_written();
        let mut output = [PollFd::new(&self.file, PollFlags::empty())];
        let is_closed = poll(&mut output, Some(&Timespec::default())).is_ok()
            && output[0].revents().contains(PollFlags::ERR);
        if is_closed { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
    }
}

/// Writes a command's whole output to standard output.
pub fn print(text: &str) -> Result<()> {
    Destination::chosen(None)?.answer(|out| Ok(out.write_all(text.as_bytes())?))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn append(path: &Path, text: &str) {
        File::options().append(true).open(path).unwrap().write_all(text.as_bytes()).unwrap();
    }

    /// The content of a file after `write` and then a failed write.
    fn after_a_failure(is_appending: bool, write: impl Fn(&mut Destination, &Path)) -> String {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("log");
        let mut destination = Destination::file(&path, is_appending).unwrap();
        destination.commit().unwrap();
        destination.write_all(b"whole ").unwrap();
        destination.flush().unwrap();
        write(&mut destination, &path);
        destination.remove_partial();
        fs::read_to_string(path).unwrap()
    }

    #[test]
    fn a_failed_write_removes_our_partial_report() {
        for is_appending in [false, true] {
            let content = after_a_failure(is_appending, |destination, _| {
                destination.write_all(b"par").unwrap();
                destination.write_all(b"tial").unwrap();
            });
            assert_eq!(content, "whole ");
        }
    }

    #[test]
    fn a_failed_write_keeps_what_another_writer_added_after_ours() {
        for is_appending in [false, true] {
            let content = after_a_failure(is_appending, |destination, path| {
                destination.write_all(b"partial ").unwrap();
                append(path, "other");
            });
            assert_eq!(content, "whole partial other");
        }
    }

    #[test]
    fn a_failed_append_keeps_what_another_writer_added_before_ours() {
        let content = after_a_failure(true, |destination, path| {
            destination.write_all(b"heading ").unwrap();
            append(path, "other ");
            destination.write_all(b"partial").unwrap();
        });
        assert_eq!(content, "whole heading other ");
    }

    #[test]
    fn a_run_that_never_starts_removes_its_new_file_only_if_that_is_empty() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("log");
        drop(Destination::file(&path, true).unwrap());
        assert!(!path.exists());

        let destination = Destination::file(&path, true).unwrap();
        append(&path, "other");
        drop(destination);
        assert_eq!(fs::read_to_string(path).unwrap(), "other");
    }
}
