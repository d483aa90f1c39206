//! The test workload: a child process with known counts, in a cgroup of its own if possible.

use std::{
    ffi::OsStr,
    fs,
    io::{self, Read as _, Write as _},
    os::{
        fd::{AsFd as _, BorrowedFd},
        unix::{ffi::OsStrExt as _, process::CommandExt as _},
    },
    process::{self, Child, Command, Stdio},
};

use anyhow::{Context as _, Result};

use crate::{
    cgroups::{Hierarchy, scratch::Scratch},
    text::escape,
};

pub const PAGES: u64 = 5_000;
pub const CACHE_MISSES: u64 = 50_000;
pub const INSTRUCTIONS: u64 = 200_000_000;

/// A request is sent as one byte. The workload sends the same byte back when it is done.
#[derive(Clone, Copy)]
pub enum Request {
    Echo,
    TouchPages,
    RunInstructions,
    MissCaches,
}

pub struct TestWorkload {
    child: Child,
    /// Its cgroup, as `--cgroups` takes it.
    pub cgroup: String,
    /// That cgroup, if it was created for the workload. Dropping this removes it.
    own_cgroup: Option<Scratch>,
}

impl TestWorkload {
    pub fn start() -> Result<Self> {
        let all = Hierarchy::all()?;
        let hierarchy = Hierarchy::usual(&all)?;
        let parent = hierarchy.cgroup_of("self").unwrap_or_else(|_| hierarchy.mount_root.clone());

        let child = Command::new("/proc/self/exe")
            .arg0("collector")
            .args(["doctor", "--patient"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start the test workload")?;
        let mut workload = Self { child, cgroup: parent.to_string(), own_cgroup: None };

        let name = format!("collector-doctor-{}", process::id());
        let within_mount = parent.below(&hierarchy.mount_root).unwrap_or_default();
        let relative = OsStr::from_bytes(&within_mount.as_bytes()[1..]);
        let directory = hierarchy.mount_point.join(relative).join(&name);
        let mut scratch = Scratch::default();
        let pid = workload.child.id().to_string();
        if scratch.make(&directory).is_ok()
            && fs::write(directory.join("cgroup.procs"), pid).is_ok()
        {
            workload.cgroup = format!("{}/{}", workload.cgroup, escape(name.as_bytes()));
            workload.own_cgroup = Some(scratch);
        }
        workload.perform(Request::Echo)?;
        Ok(workload)
    }

    /// Whether nothing else runs in its cgroup.
    pub fn has_own_cgroup(&self) -> bool {
        self.own_cgroup.is_some()
    }

    pub fn pid(&self) -> rustix::process::Pid {
        rustix::process::Pid::from_child(&self.child)
    }

    pub fn perform(&mut self, request: Request) -> io::Result<()> {
        let (Some(to), Some(from)) = (&mut self.child.stdin, &mut self.child.stdout) else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };
        to.write_all(&[request as u8])?;
        from.read_exact(&mut [0])
    }
}

impl Drop for TestWorkload {
    fn drop(&mut self) {
        // `wait` closes the child's standard input, which makes it exit.
        let _ = self.child.wait();
    }
}

/// The child's main loop.
pub fn run_test_workload() -> Result<()> {
    let unbuffered = |fd: BorrowedFd<'_>| fd.try_clone_to_owned().map(fs::File::from);
    let mut input = unbuffered(io::stdin().as_fd())?;
    let mut output = unbuffered(io::stdout().as_fd())?;
    let mut request = [0];
    while input.read(&mut request)? == 1 {
        if request[0] == Request::TouchPages as u8 {
            let page = rustix::param::page_size();
            let mut memory = memmap2::MmapMut::map_anon(PAGES as usize * page)?;
            // This fails only on a kernel without transparent huge pages.
            let _ = memory.advise(memmap2::Advice::NoHugePage);
            for byte in memory.iter_mut().step_by(page) {
                *byte = 1;
            }
            std::hint::black_box(&memory);
        } else if request[0] == Request::RunInstructions as u8 {
            run_instructions();
        } else if request[0] == Request::MissCaches as u8 {
            miss_caches();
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

/// Each load follows a flush of its line from every cache, so it misses them all.
fn miss_caches() {
    let line = Box::new(0u64);
    let address = &raw const *line;
    for _ in 0..CACHE_MISSES {
        // SAFETY: it flushes and reads memory that this function owns. Linux allows both
        // instructions in user mode.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!("clflush [{0}]", "mfence", "lfence", "mov {1}, [{0}]", "lfence", in(reg) address, out(reg) _, options(nostack));
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("dc civac, {0}", "dsb sy", "ldr {1}, [{0}]", "dsb sy", in(reg) address, out(reg) _, options(nostack));
        }
    }
}
