//! The client side of `collector pause`: borrowing the daemons' counters.

use std::{
    io::{self, BufRead as _, BufReader, Read as _, Write as _},
    os::unix::net::UnixStream,
    path::Path,
};

use anyhow::Result;
use tracing::{info, warn};

use super::control::{NOT_PAUSED, OK, Request, TIMEOUT, sockets};
use crate::{
    error::Failure,
    kernel::bpf::Pins,
    runtime::supervision::{CommandSpec, Signals},
    text::escape_os,
};

const LONGEST_ANSWER: u64 = 64 << 10;

/// Sends the request to every daemon, and runs the command meanwhile. Returns the exit code.
pub fn pause(run_dir: &Path, request: Request, command_spec: Option<CommandSpec>) -> Result<u8> {
    if !rustix::process::geteuid().is_root() {
        return Err(Failure::permission("only root may pause the daemon")
            .with_hint("run it with sudo")
            .into());
    }
    let daemons = ask_all(run_dir, request)?;
    if request != Request::End && Pins::count_left() > 0 {
        warn!(
            "a daemon that has exited still holds pinned counters; `collector serve --release` frees them"
        );
    }
    let who =
        if daemons.len() == 1 { "the daemon".into() } else { format!("{} daemons", daemons.len()) };
    match (request, command_spec) {
        (_, Some(command_spec)) => {
            let signals = Signals::take_over()?;
            let code = command_spec.start(signals.inherited)?.wait(&signals);
            if daemons.iter().any(has_hung_up) {
                warn!(
                    "the pause ended before the command did, so for some time the command shared the counters with the daemon"
                );
            }
            return Ok(code);
        }
        (Request::Pause(time), _) => info!(
            "paused {who} for {:#}; `collector pause --end` resumes sooner",
            jiff::SignedDuration::try_from(time)?
        ),
        _ if daemons.is_empty() => info!("no daemon was paused"),
        _ => info!("resumed {who}"),
    }
    Ok(0)
}

/// Returns those that have done as they were asked. If one fails, no other stays paused.
fn ask_all(run_dir: &Path, request: Request) -> Result<Vec<UnixStream>> {
    let mut listening = 0;
    let mut done = Vec::new();
    let mut failures = Vec::new();
    for socket in sockets(run_dir).unwrap_or_default() {
        match ask(&socket, request) {
            // That daemon was killed.
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => continue,
            Ok((stream, answer)) if answer == OK => done.push((socket, stream)),
            Ok((_, answer)) if answer == NOT_PAUSED => {}
            Ok((_, answer)) => failures.push((socket, escape_os(answer.trim_end()))),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                failures.push((socket, format!("no answer in {TIMEOUT:?}")))
            }
            Err(error) => failures.push((socket, error.to_string())),
        }
        listening += 1;
    }
    if let Some((socket, why)) = failures.first() {
        if matches!(request, Request::Pause(_)) {
            for (socket, _) in &done {
                let _ = ask(socket, Request::End);
            }
        }
        let what = format!(
            "the daemon at {} has not acknowledged the request, and any others are still counting",
            escape_os(socket)
        );
        return Err(Failure::new(what).with_cause(why.as_str()).into());
    }
    if listening == 0 {
        return Err(Failure::new(format!("no daemon listens in {}", escape_os(run_dir))).with_hint("if one is running, give its --run-dir. If one has exited and left its counters pinned, run `collector serve --release`").into());
    }
    Ok(done.into_iter().map(|(_, stream)| stream).collect())
}

fn ask(socket: &Path, request: Request) -> io::Result<(UnixStream, String)> {
    let mut stream = UnixStream::connect(socket)?;
    let mut answer = String::new();
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(request.to_string().as_bytes())?;
    BufReader::new((&stream).take(LONGEST_ANSWER)).read_line(&mut answer)?;
    Ok((stream, answer))
}

/// A daemon closes the connection when the pause ends.
fn has_hung_up(mut daemon: &UnixStream) -> bool {
    daemon.set_nonblocking(true).is_ok() && matches!(daemon.read(&mut [0]), Ok(0))
}
