//! The socket through which `collector pause` borrows the counters.
//!
//! A request is one line, and so is its answer: `ok`, or why not.

use std::{fmt, fs, io, os::unix::fs::FileTypeExt as _, path::PathBuf, rc::Rc, time::Duration};

use tokio::{
    io::{AsyncBufReadExt as _, AsyncReadExt as _, AsyncWriteExt as _, BufReader},
    net::{UnixListener, UnixStream},
    sync::Notify,
    task::{spawn_blocking, spawn_local},
    time::{sleep, timeout},
};

use super::books::Books;
use crate::{
    counter::Shared,
    host::{monotonic_ns, place::Place},
};

pub const OK: &str = "ok\n";
pub const NOT_PAUSED: &str = "not paused\n";
pub const PATIENCE: Duration = Duration::from_secs(10);
const MAX_LINE: u64 = 64;

#[derive(clap::Args)]
pub struct RunDir {
    /// The folder of the sockets through which `collector pause` reaches the daemons
    #[arg(long, value_name = "DIR", default_value = "/run/collector", help_heading = None)]
    pub run_dir: PathBuf,
}

impl RunDir {
    pub fn sockets(&self) -> io::Result<Vec<PathBuf>> {
        let entries = fs::read_dir(&self.run_dir)?.flatten();
        let sockets = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_socket()));
        let paths = sockets.map(|entry| entry.path());
        Ok(paths.filter(|path| path.extension().is_some_and(|ending| ending == "pause")).collect())
    }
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

/// Dropping it removes the socket.
pub struct Control {
    listener: std::os::unix::net::UnixListener,
    path: PathBuf,
}

impl Control {
    pub fn bind(folder: &RunDir) -> io::Result<Self> {
        Place::make_folder(&folder.run_dir, 0o700)?;
        for socket in folder.sockets()? {
            let answer = std::os::unix::net::UnixStream::connect(&socket);
            if answer.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
                let _ = fs::remove_file(socket);
            }
        }
        // Daemons in two containers can have the same pid. It gets its name only once it listens,
        // so that another daemon does not take it for a dead one's.
        let draft =
            folder.run_dir.join(format!("{}-{:x}", std::process::id(), monotonic_ns() as u32));
        let listener = std::os::unix::net::UnixListener::bind(&draft)?;
        let path = draft.with_extension("pause");
        fs::rename(draft, &path).and_then(|()| listener.set_nonblocking(true))?;
        Ok(Self { listener, path })
    }

    pub fn serve(&self, books: Shared<Books>) -> io::Result<()> {
        let listener = UnixListener::from_std(self.listener.try_clone()?)?;
        let ended = Rc::new(Notify::new());
        spawn_local(async move {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => {
                        drop(spawn_local(attend(stream, books.clone(), ended.clone())))
                    }
                    Err(_) => sleep(Duration::from_millis(100)).await,
                }
            }
        });
        Ok(())
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

async fn attend(mut stream: UnixStream, books: Shared<Books>, ended: Rc<Notify>) -> io::Result<()> {
    if stream.peer_cred()?.uid() != 0 {
        return stream.write_all(b"only root may pause the daemon\n").await;
    }
    let mut line = String::new();
    timeout(PATIENCE, BufReader::new((&mut stream).take(MAX_LINE)).read_line(&mut line)).await??;
    let (time, is_held) = match Request::parse(&line) {
        Some(Request::Pause(time)) => (time, false),
        Some(Request::Hold(time)) => (time, true),
        Some(Request::End) => {
            if !books.lock().is_paused() {
                return stream.write_all(NOT_PAUSED.as_bytes()).await;
            }
            ended.notify_waiters();
            // The borrowers' tasks come first, so that counting has resumed by the answer.
            tokio::task::yield_now().await;
            return stream.write_all(OK.as_bytes()).await;
        }
        None => return stream.write_all(b"this daemon knows no such request\n").await,
    };

    let is_ended = ended.notified();
    let lent = books.lock().lend();
    let _ = spawn_blocking(await_the_kernel).await;
    let answer = lent.as_ref().map_or_else(|error| format!("{error}\n"), |()| OK.into());
    if stream.write_all(answer.as_bytes()).await.is_ok() && lent.is_ok() {
        tokio::select! {
            () = sleep(time) => {}
            () = is_ended => {}
            _ = stream.read_u8(), if is_held => {}
        }
    }
    books.lock().take_back();
    Ok(())
}

/// Counters that an earlier daemon opened cannot be disabled. They end an RCU grace period after
/// they have left the map, which this barrier waits for, and a few ticks more.
fn await_the_kernel() {
    let _ = rustix::thread::membarrier(rustix::thread::MembarrierCommand::Global);
    std::thread::sleep(Duration::from_millis(100));
}
