//! `collector pause`: borrowing the daemons' counters.

use std::{
    ffi::OsString,
    io::{self, BufRead as _, BufReader, Read as _, Write as _},
    os::unix::net::UnixStream,
    path::Path,
    time::Duration,
};

use anyhow::{Result, bail, ensure};

use super::{
    diagnostics::say,
    serve::control::{NOT_PAUSED, OK, PATIENCE, Request, RunDir},
    supervision::{Recipe, Signals},
    values,
};
use crate::{kernel::Pins, text::escape_os};

const USUAL_TIME: Duration = Duration::from_secs(5 * 60);
const LONGEST_TIME: Duration = Duration::from_secs(24 * 3600);
const LONGEST_ANSWER: u64 = 64 << 10;

#[derive(clap::Args)]
pub struct Args {
    /// Resume after TIME [default: when COMMAND ends, or without one after 5m]
    #[arg(long = "for", value_name = "TIME", value_parser = time)]
    time: Option<Duration>,
    /// Resume now
    #[arg(long, conflicts_with_all = ["time", "COMMAND"])]
    end: bool,
    #[command(flatten)]
    run_dir: RunDir,
    /// Run this once the counters are free, and resume when it ends
    #[arg(last = true, id = "COMMAND")]
    workload: Vec<OsString>,
}

fn time(text: &str) -> Result<Duration, String> {
    Some(values::time(text)?)
        .filter(|&time| time <= LONGEST_TIME)
        .ok_or("a pause lasts at most 24h; stop the daemon for longer".into())
}

pub fn run(args: Args) -> Result<u8> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "only root may pause the daemon; run it with sudo"
    );
    let recipe = Recipe::new(args.workload);
    let request = match (&recipe, args.end) {
        (_, true) => Request::End,
        (Some(_), _) => Request::Hold(args.time.unwrap_or(LONGEST_TIME)),
        (None, _) => Request::Pause(args.time.unwrap_or(USUAL_TIME)),
    };
    let daemons = ask_all(&args.run_dir, request)?;
    if request != Request::End && Pins::count_left() > 0 {
        say(
            "warning: a daemon that has ended still holds pinned counters; `collector serve --release` frees them",
        );
    }
    let who =
        if daemons.len() == 1 { "the daemon".into() } else { format!("{} daemons", daemons.len()) };
    match (request, recipe) {
        (_, Some(recipe)) => {
            let signals = Signals::take_over()?;
            let code = recipe.start(signals.inherited)?.wait(&signals);
            if daemons.iter().any(has_hung_up) {
                say(
                    "warning: the pause ended before the command did, so for a time it shared the counters",
                );
            }
            return Ok(code);
        }
        (Request::Pause(time), _) => say(format_args!(
            "paused {who} for {:#}; `collector pause --end` resumes sooner",
            jiff::SignedDuration::try_from(time)?
        )),
        _ if daemons.is_empty() => say("no daemon was paused"),
        _ => say(format_args!("resumed {who}")),
    }
    Ok(0)
}

/// Returns those that have done as they were asked. If one fails, no other stays paused.
fn ask_all(folder: &RunDir, request: Request) -> Result<Vec<UnixStream>> {
    let (mut listening, mut done, mut failures) = (0, Vec::new(), Vec::new());
    for socket in folder.sockets().unwrap_or_default() {
        match ask(&socket, request) {
            // That daemon was killed.
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => continue,
            Ok((stream, answer)) if answer == OK => done.push((socket, stream)),
            Ok((_, answer)) if answer == NOT_PAUSED => {}
            Ok((_, answer)) => failures.push((socket, escape_os(answer.trim_end()))),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                failures.push((socket, format!("no answer in {PATIENCE:?}")))
            }
            Err(error) => failures.push((socket, error.to_string())),
        }
        listening += 1;
    }
    if let Some((socket, why)) = failures.first() {
        done.iter()
            .filter(|_| matches!(request, Request::Pause(_)))
            .for_each(|(socket, _)| _ = ask(socket, Request::End));
        bail!(
            "the daemon at {} has not acknowledged: {why}; any others are counting",
            escape_os(socket)
        );
    }
    ensure!(
        listening > 0,
        "no daemon listens in {}; if one runs, give its --run-dir, and if one has ended and left its counters pinned, run `collector serve --release`",
        escape_os(&folder.run_dir)
    );
    Ok(done.into_iter().map(|(_, stream)| stream).collect())
}

fn ask(socket: &Path, request: Request) -> io::Result<(UnixStream, String)> {
    let (mut stream, mut answer) = (UnixStream::connect(socket)?, String::new());
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(request.to_string().as_bytes())?;
    BufReader::new((&stream).take(LONGEST_ANSWER)).read_line(&mut answer)?;
    Ok((stream, answer))
}

/// A daemon closes the connection when the pause ends.
fn has_hung_up(mut daemon: &UnixStream) -> bool {
    daemon.set_nonblocking(true).is_ok() && matches!(daemon.read(&mut [0]), Ok(0))
}
