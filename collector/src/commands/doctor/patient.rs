//! A child process whose work is known, in a cgroup of its own where one can be made.

use std::{
    fs,
    io::{self, Read as _, Write as _},
    os::{fd::AsFd as _, unix::process::CommandExt as _},
    process::{self, Child, Command, Stdio},
};

use anyhow::{Context as _, Result};

use crate::{
    cgroups::{Hierarchy, scratch::Scratch},
    text::escape,
};

pub const PAGES: u64 = 5_000;
pub const INSTRUCTIONS: u64 = 200_000_000;

/// What the patient is asked. It answers with the same byte when it is done.
#[derive(Clone, Copy)]
pub enum Request {
    Echo,
    TouchPages,
    Loop,
}

pub struct Patient {
    child: Child,
    /// Its cgroup, as `--cgroups` takes it.
    pub cgroup: String,
    /// That cgroup, if we made it.
    own: Option<Scratch>,
}

impl Patient {
    pub fn admit() -> Result<Self> {
        let all = Hierarchy::all()?;
        let hierarchy = Hierarchy::usual(&all)?;
        let ours = hierarchy.cgroup_of("self").unwrap_or_else(|_| hierarchy.mount_root.clone());

        let mut command = Command::new("/proc/self/exe");
        let child = command
            .arg0("collector")
            .args(["doctor", "--patient"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start the known workload")?;
        let mut patient = Self { child, cgroup: ours.to_string(), own: None };

        let name = format!("collector-doctor-{}", process::id());
        let below_top = ours.below(&hierarchy.mount_root).unwrap_or_default();
        let directory = hierarchy
            .mount_point
            .join(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(
                &below_top.as_bytes()[1..],
            ))
            .join(&name);
        let (mut own, pid) = (Scratch::default(), patient.child.id().to_string());
        if own
            .make(&directory)
            .and_then(|()| fs::write(directory.join("cgroup.procs"), pid))
            .is_ok()
        {
            patient.cgroup = format!("{}/{}", patient.cgroup, escape(name.as_bytes()));
            patient.own = Some(own);
        }
        patient.ask(Request::Echo)?;
        Ok(patient)
    }

    /// Whether nothing else runs in its cgroup.
    pub fn is_alone(&self) -> bool {
        self.own.is_some()
    }

    pub fn pid(&self) -> rustix::process::Pid {
        rustix::process::Pid::from_child(&self.child)
    }

    pub fn ask(&mut self, request: Request) -> io::Result<()> {
        let (Some(to), Some(from)) = (&mut self.child.stdin, &mut self.child.stdout) else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        to.write_all(&[request as u8])?;
        from.read_exact(&mut [0])
    }
}

impl Drop for Patient {
    fn drop(&mut self) {
        // Waiting closes its input, at which it ends.
        let _ = self.child.wait();
    }
}

/// The child's side.
pub fn serve() -> Result<()> {
    let unbuffered = |fd: std::os::fd::BorrowedFd<'_>| fd.try_clone_to_owned().map(fs::File::from);
    let (mut input, mut output) =
        (unbuffered(io::stdin().as_fd())?, unbuffered(io::stdout().as_fd())?);
    let mut request = [0];
    while input.read(&mut request)? == 1 {
        if request[0] == Request::TouchPages as u8 {
            let page = rustix::param::page_size();
            let mut memory = memmap2::MmapMut::map_anon(PAGES as usize * page)?;
            // This fails only on a kernel that has no huge pages to keep away.
            let _ = memory.advise(memmap2::Advice::NoHugePage);
            memory.iter_mut().step_by(page).for_each(|byte| *byte = 1);
            std::hint::black_box(&memory);
        } else if request[0] == Request::Loop as u8 {
            run_instructions();
        }
        output.write_all(&request)?;
    }
    Ok(())
}

fn run_instructions() {
    // SAFETY: a loop of two instructions that touches one register and the flags.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("2:", "dec {0}", "jnz 2b", inout(reg) INSTRUCTIONS / 2 => _, options(nomem, nostack));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("2:", "subs {0}, {0}, #1", "b.ne 2b", inout(reg) INSTRUCTIONS / 2 => _, options(nomem, nostack));
    }
}
