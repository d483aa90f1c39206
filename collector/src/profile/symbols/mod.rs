//! The names of functions: from ELF files, the kernel, and compilers that run inside a process.
//!
//! Files are read, never mapped: whoever owns one could cut it short under a mapping, which would
//! kill us with SIGBUS.

mod elf;
pub mod jit;
pub mod kernel;

use std::{
    fs::File,
    path::PathBuf,
    sync::mpsc::{self, Receiver, RecvTimeoutError, Sender},
    thread,
    time::{Duration, Instant},
};

use rustc_hash::FxHashMap;

use super::files::Root;
use crate::error::{During as _, Result};

const BETWEEN_PROGRESS: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
struct Symbol {
    start: u64,
    end: u64,
    /// Where its name starts in `names`.
    name: usize,
}

#[derive(Debug, Default)]
pub struct Symbols {
    pub build_id: Vec<u8>,
    /// A range of offsets in the file, and the address of its start.
    segments: Vec<(std::ops::Range<u64>, u64)>,
    /// In the order of their starts.
    symbols: Vec<Symbol>,
    /// Each ends in NUL.
    names: Vec<u8>,
    /// Of the kernel: the addresses of the code that is never loaded or unloaded.
    fixed: std::ops::Range<u64>,
}

impl Symbols {
    /// The address that the linker gave to an offset in the file.
    pub fn address(&self, offset: u64) -> Option<u64> {
        let (range, base) = self.segments.iter().find(|(range, _)| range.contains(&offset))?;
        base.checked_add(offset - range.start)
    }

    /// The function at an offset in the file, as the linker spelt it.
    pub fn at(&self, offset: u64) -> Option<&[u8]> {
        let address = self.address(offset)?;
        let before = self.symbols.partition_point(|symbol| symbol.start <= address);
        let symbol = self.symbols[..before].last().filter(|symbol| address < symbol.end)?;
        self.names
            .get(symbol.name..)?
            .split(|&byte| byte == 0)
            .next()
            .filter(|name| !name.is_empty())
    }
}

/// Rust's or C++'s name for a symbol, without its hash or parameters.
pub fn demangle(symbol: &[u8]) -> Option<String> {
    // A symbol table may give a version after the name.
    let symbol = str::from_utf8(symbol).ok()?.split('@').next()?;
    if !symbol.starts_with("_Z") && !symbol.starts_with("_R") {
        return None;
    }
    let rust = rustc_demangle::try_demangle(symbol).ok().map(|name| format!("{name:#}"));
    rust.or_else(|| {
        let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
        cpp_demangle::Symbol::new(symbol).ok()?.demangle_with_options(&options).ok()
    })
}

pub enum Job {
    /// `path` and `root` are for finding its separate debug file.
    Elf {
        file: File,
        path: PathBuf,
        root: Option<Root>,
    },
    Kernel,
}

/// Reads symbols on a thread of its own while the profile runs, so that little is left for the stop.
pub struct Reader {
    jobs: Sender<(u32, Job)>,
    answers: Receiver<(u32, Option<Symbols>)>,
    asked: usize,
}

impl Reader {
    pub fn start() -> Result<Self> {
        let ((jobs, to_do), (done, answers)) = (mpsc::channel(), mpsc::channel());
        let work = move || {
            to_do.into_iter().try_for_each(|(module, job)| {
                let symbols = match job {
                    Job::Elf { file, path, root } => elf::read(file, &path, root),
                    Job::Kernel => kernel::read(),
                };
                done.send((module, symbols)).ok()
            })
        };
        thread::Builder::new().name("symbols".into()).spawn(work).during("start a thread")?;
        Ok(Self { jobs, answers, asked: 0 })
    }

    pub fn ask(&mut self, module: u32, job: Job) {
        self.asked += usize::from(self.jobs.send((module, job)).is_ok());
    }

    /// By module, those that could be read. `progress` hears how many of how many are done.
    pub fn finish(self, mut progress: impl FnMut(usize, usize)) -> FxHashMap<u32, Symbols> {
        let (mut all, mut done) = (FxHashMap::default(), 0);
        let mut next_word = Instant::now() + BETWEEN_PROGRESS;
        while done < self.asked {
            match self.answers.recv_timeout(next_word.saturating_duration_since(Instant::now())) {
                Ok((module, symbols)) => {
                    done += 1;
                    all.extend(symbols.map(|symbols| (module, symbols)));
                }
                Err(RecvTimeoutError::Timeout) => {
                    progress(done, self.asked);
                    next_word = Instant::now() + BETWEEN_PROGRESS;
                }
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_languages_are_demangled_and_c_is_left_alone() {
        for (symbol, name) in [
            ("_ZN4shop4Cart5totalEic", Some("shop::Cart::total")),
            (
                "_ZNSt6vectorIiSaIiEE9push_backERKi@@V1",
                Some("std::vector<int, std::allocator<int> >::push_back"),
            ),
            ("_ZN4core3fmt5write17h0123456789abcdefE", Some("core::fmt::write")),
            ("_RNvCs1234_4shop5total", Some("shop::total")),
            ("f", None),
        ] {
            assert_eq!(demangle(symbol.as_bytes()).as_deref(), name);
        }
    }
}
