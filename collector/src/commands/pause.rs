//! `collector pause`: borrowing the daemons' counters.

use std::{
    ffi::OsString,
    io::{self, BufRead as _, BufReader, Write as _},
    os::unix::net::UnixStream,
    path::Path,
    time::Duration,
};

use anyhow::{Context as _, Result, bail, ensure};

use super::{
    diagnostics::say,
    options,
    serve::control::{OK, PATIENCE, Request, RunDir},
    supervision::{Recipe, Signals},
};
use crate::text::escape_os;

const USUAL_TIME: Duration = Duration::from_secs(5 * 60);
const LONGEST_TIME: Duration = Duration::from_secs(24 * 3600);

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
    Some(options::time(text)?)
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
    let sockets = args.run_dir.sockets().unwrap_or_default();
    let asked = sockets.iter().filter_map(|socket| {
        let context = || format!("the daemon at {} has not acknowledged", escape_os(socket));
        ask(socket, request).with_context(context).transpose()
    });
    let daemons = asked.collect::<Result<Vec<_>>>()?;
    if daemons.is_empty() {
        bail!(
            "no daemon listens in {}; if one runs, give its --run-dir, and if one has ended and left its counters pinned, run `collector serve --release`",
            escape_os(&args.run_dir.run_dir)
        );
    }

    let who =
        if daemons.len() == 1 { "the daemon".into() } else { format!("{} daemons", daemons.len()) };
    match (request, recipe) {
        (_, Some(recipe)) => {
            let signals = Signals::take_over()?;
            return Ok(recipe.start(signals.inherited)?.wait(&signals));
        }
        (Request::Pause(time), _) => say(format_args!(
            "paused {who} for {:#}; `collector pause --end` resumes sooner",
            jiff::SignedDuration::try_from(time)?
        )),
        _ => say(format_args!("resumed {who}")),
    }
    Ok(0)
}

/// `None` for the socket of a daemon that was killed.
fn ask(socket: &Path, request: Request) -> Result<Option<UnixStream>> {
    let mut stream = match UnixStream::connect(socket) {
        Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => return Ok(None),
        stream => stream?,
    };
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(request.to_string().as_bytes())?;
    let mut answer = String::new();
    BufReader::new(&stream).read_line(&mut answer).context("it gives no answer")?;
    ensure!(answer == OK, "{}", escape_os(answer.trim_end()));
    Ok(Some(stream))
}
