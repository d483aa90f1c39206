//! Where output goes.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::{fd::AsFd, unix::fs::MetadataExt as _},
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::text::escape_os;

/// A stream or a file, without a buffer.
pub struct Destination {
    file: File,
    name: String,
    /// What `commit` has yet to make final.
    pending: Pending,
}

enum Pending {
    Nothing,
    Creation(PathBuf),
    Emptying,
}

impl Destination {
    pub fn stream(stream: impl AsFd, name: &str) -> Result<Self> {
        let file =
            stream.as_fd().try_clone_to_owned().with_context(|| format!("cannot use {name}"))?;
        Ok(Self { file: file.into(), name: name.into(), pending: Pending::Nothing })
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
        let (name, mut options) = (escape_os(path), File::options());
        let opened = match open_for_writing(
            path,
            options.write(true).append(append).clone().create_new(true),
        ) {
            Ok(file) => Ok((file, Pending::Creation(path.into()))),
            Err(_) => open_for_writing(path, options.create(true))
                .map(|file| (file, if append { Pending::Nothing } else { Pending::Emptying })),
        };
        let (file, pending) = opened.with_context(|| {
            format!(
                "cannot write to {name}; give -o a file in a folder that exists and is writable"
            )
        })?;
        Ok(Self { file, name, pending })
    }

    /// Another handle on it, unless it is a pipe or a device.
    pub fn plain_file(&self) -> Option<File> {
        self.file.try_clone().ok().filter(|file| file.metadata().is_ok_and(|file| file.is_file()))
    }

    pub fn commit(&mut self) -> Result<()> {
        if matches!(std::mem::replace(&mut self.pending, Pending::Nothing), Pending::Emptying)
            && self.file.metadata()?.is_file()
        {
            self.file.set_len(0).with_context(|| format!("cannot empty {}", self.name))?;
        }
        Ok(())
    }
}

/// Opens a file, but not through a link that another user could have planted to have root write
/// elsewhere: one that is neither root's, ours, nor that of the user behind sudo.
pub fn open_for_writing(path: &Path, options: &fs::OpenOptions) -> io::Result<File> {
    refuse_planted_links(path, MAX_LINKS)?;
    options.open(path)
}

/// As many as the kernel follows.
const MAX_LINKS: u32 = 40;

fn refuse_planted_links(path: &Path, links_left: u32) -> io::Result<()> {
    let sudoer = std::env::var("SUDO_UID").ok().and_then(|uid| uid.parse().ok());
    let trusted = [0, rustix::process::geteuid().as_raw(), sudoer.unwrap_or(0)];
    for step in path.ancestors() {
        let Some(link) = fs::symlink_metadata(step).ok().filter(fs::Metadata::is_symlink) else {
            continue;
        };
        if !trusted.contains(&link.uid()) {
            let (step, owner) = (escape_os(step), link.uid());
            return Err(io::Error::other(format!(
                "{step} is a link that user {owner} has made; name its target instead"
            )));
        }
        if let (Ok(target), Some(left)) = (fs::read_link(step), links_left.checked_sub(1)) {
            refuse_planted_links(&step.with_file_name("").join(target), left)?;
        }
    }
    Ok(())
}

impl Drop for Destination {
    fn drop(&mut self) {
        if let Pending::Creation(path) = &self.pending {
            let _ = fs::remove_file(path);
        }
    }
}

impl Write for Destination {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.file.write(bytes) {
                // Whoever shares the descriptor may have made it non-blocking.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    _ = poll(&mut [PollFd::new(&self.file, PollFlags::OUT)], None)
                }
                Err(error) => {
                    return Err(io::Error::new(
                        error.kind(),
                        format!("cannot write to {}: {error}", self.name),
                    ));
                }
                written => return written,
            }
        }
    }

    /// A report with no rows writes nothing, and so would not notice that the reader has gone.
    fn flush(&mut self) -> io::Result<()> {
        let mut output = [PollFd::new(&self.file, PollFlags::empty())];
        let is_closed = poll(&mut output, Some(&Timespec::default())).is_ok()
            && output[0].revents().contains(PollFlags::ERR);
        if is_closed { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(()) }
    }
}

/// Writes a command's whole answer to standard output. A reader that has had enough is no failure.
pub fn print(text: &str) -> Result<()> {
    match Destination::stream(io::stdout(), "standard output")?.write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
