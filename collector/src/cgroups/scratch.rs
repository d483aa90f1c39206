//! Cgroups that we make, and that are removed however this process ends.
//!
//! A sweeper, which is this program again, is told of each before it is made. It removes them when
//! its input ends, which is at the latest when we, and all that we have forked, are dead.

use std::{
    ffi::OsStr,
    fs,
    io::{self, Read as _, Write as _},
    os::unix::{ffi::OsStrExt as _, process::CommandExt as _},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

/// The argument that makes this program the sweeper.
pub const SWEEP: &str = "--sweep-cgroups";
/// A task that is throttled or frozen takes its time to die.
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Scratch {
    made: Vec<PathBuf>,
    sweeper: Option<Child>,
}

impl Scratch {
    pub fn make(&mut self, directory: &Path) -> io::Result<()> {
        let sweeper = match &mut self.sweeper {
            Some(sweeper) => sweeper,
            // In a group of its own, out of reach of what kills ours.
            None => self.sweeper.insert(
                Command::new("/proc/self/exe")
                    .arg0("collector")
                    .arg(SWEEP)
                    .process_group(0)
                    .stdin(Stdio::piped())
                    .stdout(Stdio::null())
                    .stderr(Stdio::null())
                    .spawn()?,
            ),
        };
        let input = sweeper.stdin.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        input.write_all(&[directory.as_os_str().as_bytes(), b"\0"].concat())?;
        fs::create_dir(directory).map(|()| self.made.push(directory.into()))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let left = self.made.iter().rev().filter(|directory| is_busy(directory)).count();
        if let Some(mut sweeper) = self.sweeper.take().filter(|_| left == 0) {
            let _ = sweeper.kill();
            let _ = sweeper.wait();
        }
    }
}

/// Tries to remove it.
fn is_busy(directory: &Path) -> bool {
    fs::remove_dir(directory).is_err_and(|error| error.kind() == io::ErrorKind::ResourceBusy)
}

/// The sweeper's side.
pub fn sweep() -> io::Result<()> {
    let mut names = Vec::new();
    io::stdin().read_to_end(&mut names)?;
    let began = Instant::now();
    // What follows the last NUL is no whole name.
    for name in names.rsplit(|&byte| byte == 0).skip(1) {
        while is_busy(OsStr::from_bytes(name).as_ref()) && began.elapsed() < TIMEOUT {
            sleep(Duration::from_millis(10));
        }
    }
    Ok(())
}
