//! The socket through which `collector pause` borrows the counters.
//!
//! A request is one line, and so is its answer: `ok`, or why not.

use std::{
    fmt, fs, io,
    os::unix::{fs::FileTypeExt as _, net},
    path::{Path, PathBuf},
    rc::Rc,
    time::Duration,
};

use tokio::{
    io::{AsyncBufReadExt as _, AsyncReadExt as _, AsyncWriteExt as _, BufReader},
    net::{UnixListener, UnixStream},
    sync::Notify,
    task::spawn_local,
    time::{sleep, timeout},
};

use super::handle::{self, EngineHandle, on_own_thread};
use crate::host::{monotonic_ns, place::Place};

pub const OK: &str = "ok\n";
pub const NOT_PAUSED: &str = "not paused\n";
pub const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_LINE: u64 = 64;

/// The daemons' sockets.
pub fn sockets(run_dir: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(run_dir)?.flatten();
    let sockets = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_socket()));
    let paths = sockets.map(|entry| entry.path());
    Ok(paths.filter(|path| path.extension().is_some_and(|ending| ending == "pause")).collect())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    /// For this long.
    Pause(Duration),
    /// The same, but no longer than the connection lasts.
    Hold(Duration),
    /// Ends every pause.
    End,
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pause(time) => writeln!(f, "pause {}", time.as_millis()),
            Self::Hold(time) => writeln!(f, "hold {}", time.as_millis()),
            Self::End => writeln!(f, "end"),
        }
    }
}

impl Request {
    fn parse(line: &str) -> Option<Self> {
        let time = |ms: &str| ms.parse().ok().map(Duration::from_millis);
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["pause", ms] => time(ms).map(Self::Pause),
            ["hold", ms] => time(ms).map(Self::Hold),
            ["end"] => Some(Self::End),
            _ => None,
        }
    }
}

/// Dropping it removes the socket's file.
pub struct ControlSocket(PathBuf);

impl ControlSocket {
    pub fn bind(run_dir: &Path) -> io::Result<(Self, net::UnixListener)> {
        Place::make_directory(run_dir, 0o700)?;
        for socket in sockets(run_dir)? {
            let answer = net::UnixStream::connect(&socket);
            if answer.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
                let _ = fs::remove_file(socket);
            }
        }
        // Daemons in two containers can have the same pid. The socket gets its name only once it
        // listens, so that another daemon does not take it for a dead one's.
        let temporary = run_dir.join(format!("{}-{:x}", std::process::id(), monotonic_ns() as u32));
        let listener = net::UnixListener::bind(&temporary)?;
        let path = temporary.with_extension("pause");
        fs::rename(temporary, &path)?;
        listener.set_nonblocking(true)?;
        Ok((Self(path), listener))
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

pub fn serve(listener: net::UnixListener, engine: EngineHandle) -> io::Result<()> {
    let listener = UnixListener::from_std(listener)?;
    let ended = Rc::new(Notify::new());
    spawn_local(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(spawn_local(answer(stream, engine.clone(), ended.clone()))),
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
    });
    Ok(())
}

async fn answer(mut stream: UnixStream, engine: EngineHandle, ended: Rc<Notify>) -> io::Result<()> {
    if stream.peer_cred()?.uid() != 0 {
        return stream.write_all(b"only root may pause the daemon\n").await;
    }
    let mut line = String::new();
    timeout(TIMEOUT, BufReader::new((&mut stream).take(MAX_LINE)).read_line(&mut line)).await??;
    let (time, is_held) = match Request::parse(&line) {
        Some(Request::Pause(time)) => (time, false),
        Some(Request::Hold(time)) => (time, true),
        Some(Request::End) => {
            return stream.write_all(end_pauses(&engine, &ended).await?.as_bytes()).await;
        }
        None => return stream.write_all(b"this daemon knows no such request\n").await,
    };
    let is_ended = ended.notified();
    let mut paused = engine.ask(handle::Request::Pause).await.flatten();
    if paused.is_ok() {
        paused = on_own_thread("pause", wait_for_counters_to_close).await;
    }
    let answer = paused.as_ref().map_or_else(|error| format!("{error}\n"), |()| OK.into());
    if stream.write_all(answer.as_bytes()).await.is_ok() && paused.is_ok() {
        tokio::select! {
            () = sleep(time) => {}
            () = is_ended => {}
            _ = stream.read_u8(), if is_held => {}
        }
    }
    engine.send(handle::Request::Resume);
    Ok(())
}

async fn end_pauses(engine: &EngineHandle, ended: &Notify) -> io::Result<&'static str> {
    if !engine.ask(handle::Request::IsPaused).await? {
        return Ok(NOT_PAUSED);
    }
    ended.notify_waiters();
    // The pauses' tasks send their requests first, so counting has resumed by the next answer.
    tokio::task::yield_now().await;
    engine.ask(handle::Request::IsPaused).await?;
    Ok(OK)
}

/// Counters that an earlier daemon opened cannot be disabled. They end an RCU grace period after
/// they have left the map, which this barrier waits for, and a few ticks more.
fn wait_for_counters_to_close() {
    let _ = rustix::thread::membarrier(rustix::thread::MembarrierCommand::Global);
    std::thread::sleep(Duration::from_millis(100));
}
