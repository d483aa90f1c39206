//! `collector sched`: record a workload's scheduling, and play it back.

mod list;
mod record;
mod replay;

use std::{
    fs::File,
    io::{self, BufReader, IsTerminal as _, Read, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, ensure};
use tracing::info;

use crate::{
    error::Failure,
    host::text_file,
    runtime::{
        destination::{Destination, refuse_to_overwrite},
        logging::warn_all,
    },
    sched::{
        recording::{MAGIC_STEM, Reader},
        script::{Mistake, Script},
        timeline,
    },
    stored,
    text::escape_os,
};

/// About as many lines as a script may have.
const MAX_SCRIPT_MIB: u64 = 256;

#[derive(clap::Args)]
#[command(subcommand_value_name = "SUBCOMMAND")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Record what tasks do: burn, sleep, wait for each other, fork and exit
    Record(Box<record::Args>),
    /// Each task's time on a CPU, asleep and waiting for a CPU, as a tree
    List(list::Args),
    /// The readable, editable program of the tasks
    Script {
        #[command(flatten)]
        part: Part,
        /// Write to FILE [default: standard output]
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Play a recording or a script, with real threads and processes
    Replay(replay::Args),
    /// A recording as a trace that Perfetto opens
    Timeline {
        /// A recording
        file: PathBuf,
        /// Write to FILE, such as run.pftrace
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
    },
}

/// A recording or a script, and which of its tasks are meant.
#[derive(clap::Args)]
struct Part {
    /// A recording or a script; - is standard input
    file: PathBuf,
    /// Only the tasks with this id or name, or in this cgroup; it takes globs
    #[arg(short, long, value_name = "TASK,...")]
    select: Vec<String>,
    /// Keep the waits for other tasks, as sleeps of their recorded length
    #[arg(short, long)]
    preserve_timing: bool,
}

pub fn run(args: Args) -> Result<u8> {
    match args.command {
        Command::Record(args) => record::run(*args),
        Command::List(args) => list::run(&args),
        Command::Script { part, output } => print_script(&part, output.as_deref()),
        Command::Replay(args) => replay::run(&args),
        Command::Timeline { file, output } => {
            refuse_a_terminal(&output)?;
            if output.extension().is_some_and(|ending| ending == "json") {
                return Err(
                    Failure::usage("a timeline is Perfetto's protobuf; name it .pftrace").into()
                );
            }
            let (mut reader, name) = (recording(&file)?, escape_os(&file));
            write_to(Some(&output), &file, |mut out| timeline::write(&mut reader, &mut out))?;
            warn_all(reader.warnings().iter().map(|warning| format!("{name}: {warning}")));
            Ok(0)
        }
    }
}

fn refuse_a_terminal(output: &Path) -> Result<(), Failure> {
    let is_one = output == "-" && io::stdout().is_terminal();
    if is_one {
        Err(Failure::usage("this is not text; give -o a file, or use a pipe"))
    } else {
        Ok(())
    }
}

fn write_to(
    output: Option<&Path>,
    input: &Path,
    write: impl FnMut(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    refuse_to_overwrite(output, input)?;
    Destination::chosen(output)?.answer(write)
}

fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

fn cannot_read(file: &Path) -> String {
    format!("cannot read {}", escape_os(file))
}

/// The file, and whether it is a recording. It is not one of counts.
fn open(file: &Path) -> Result<(impl Read + use<>, bool), Failure> {
    let read = || {
        let mut input: Box<dyn Read> = match file == "-" {
            true => Box::new(io::stdin().lock()),
            false => Box::new(BufReader::with_capacity(64 << 10, File::open(file)?)),
        };
        let mut start = Vec::new();
        input.by_ref().take(32).read_to_end(&mut start).map(|_| (start, input))
    };
    let (start, input) = read()
        .map_err(|error| Failure::usage(cannot_read(file)).with_cause(Failure::of_path(error)))?;
    if stored::holds_counts(&start) {
        let name = escape_os(file);
        return Err(Failure::usage(format!("{name} holds counts; `collector report` reads those")));
    }
    let is_recording = start.starts_with(MAGIC_STEM);
    Ok((io::Cursor::new(start).chain(input), is_recording))
}

fn recording(file: &Path) -> Result<Reader<impl Read + use<>>> {
    let (input, is_recording) = open(file)?;
    let name = escape_os(file);
    ensure!(
        is_recording,
        Failure::usage(format!("{name} is no recording; `collector sched record` makes one"))
    );
    Reader::new(input).with_context(|| cannot_read(file))
}

impl Part {
    fn refuse(&self, Mistake { line, message }: Mistake) -> Failure {
        let line = if line > 0 { format!(":{line}") } else { String::new() };
        Failure::usage(format!("{}{line}: {message}", escape_os(&self.file)))
    }

    fn whole(&self) -> Result<Script> {
        let (input, is_recording) = open(&self.file)?;
        if is_recording {
            let mut reader = Reader::new(input).with_context(|| cannot_read(&self.file))?;
            let script = Script::of(&mut reader).with_context(|| cannot_read(&self.file))?;
            warn_all(reader.warnings());
            ensure!(
                !script.tasks.is_empty(),
                "{} holds no task, since no chosen one ran; record again",
                escape_os(&self.file)
            );
            return Ok(script);
        }
        let text = text_file::text_from(input, MAX_SCRIPT_MIB).map_err(|why| {
            Failure::usage(format!("{} as a recording or a script", cannot_read(&self.file)))
                .with_cause(why)
        })?;
        Ok(Script::parse(&text).map_err(|mistake| self.refuse(mistake))?)
    }

    fn read(&self) -> Result<Script> {
        let mut script = self.whole()?;
        let cut = script.keep(&script.find(&self.select)?, self.preserve_timing);
        if cut > 0 && !self.preserve_timing {
            let waits = counted(cut, "wait was", "waits were");
            info!(
                "{waits} dropped, for tasks that are not chosen; --preserve-timing keeps such waits as sleeps of the recorded length"
            );
        }
        Ok(script)
    }
}

fn print_script(part: &Part, output: Option<&Path>) -> Result<u8> {
    let script = part.read()?;
    write_to(output, &part.file, |out| Ok(write!(out, "{script}")?)).map(|()| 0)
}
