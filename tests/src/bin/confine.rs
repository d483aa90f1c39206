//! Runs a command on a poorer machine than this one. All that it changes ends with the process.

use std::{
    ffi::OsString,
    fs,
    os::unix::process::CommandExt as _,
    path::{Path, PathBuf},
    process::{Command, exit},
};

use clap::Parser;
use collector_tests::cgroup::mount as cgroup_mount;
use nix::sys::signal::{SigSet, Signal};
use rustix::{
    mount::{
        MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_bind, mount_change,
        mount_remount, unmount,
    },
    process::{
        Pid, Resource, Rlimit, Uid, kill_process, set_parent_process_death_signal, setrlimit,
    },
    thread::{self, CapabilitySet, CapabilitySets, UnshareFlags},
};

#[derive(Parser)]
struct Args {
    /// Cover a directory with an empty one
    #[arg(long)]
    hide: Vec<PathBuf>,
    /// Cover the second file with the first
    #[arg(long, num_args = 2)]
    bind: Vec<PathBuf>,
    /// Enter this cgroup, and make it the root of new cgroup and PID namespaces
    #[arg(long)]
    container: Option<PathBuf>,
    /// Be nobody, with only these capabilities, such as BPF,PERFMON
    #[arg(long, value_delimiter = ',', num_args = 0..)]
    nobody: Option<Vec<String>>,
    /// Have a seccomp filter refuse the bpf system call
    #[arg(long)]
    seccomp: bool,
    /// Stay root, without these capabilities; ALL is all
    #[arg(long, value_delimiter = ',')]
    without: Vec<String>,
    /// Make the mounts at and below this directory read-only
    #[arg(long)]
    read_only: Option<PathBuf>,
    /// The limit on open files
    #[arg(long)]
    descriptors: Option<u64>,
    /// The limit on the address space, in bytes
    #[arg(long)]
    memory: Option<u64>,
    /// The limit on CPU time
    #[arg(long)]
    cpu_seconds: Option<u64>,
    /// The limit on a file's size, in bytes
    #[arg(long)]
    file_size: Option<u64>,
    /// Close this descriptor
    #[arg(long)]
    close: Option<i32>,
    /// Send standard error to standard output
    #[arg(long)]
    merge: bool,
    /// Take standard output for standard input too, and leave our own terminal
    #[arg(long)]
    terminal: bool,
    #[arg(last = true)]
    command: Vec<OsString>,
}

fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let unshare = |flags| {
        // SAFETY: the process has one thread, and no flag here unshares descriptors.
        unsafe { thread::unshare_unsafe(flags) }
    };
    unshare(UnshareFlags::NEWNS)?;
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    for directory in &args.hide {
        mount("none", directory, "tmpfs", MountFlags::empty(), None)?;
    }
    for pair in args.bind.chunks(2) {
        mount_bind(&pair[0], &pair[1])?;
    }
    let mounts = fs::read_to_string("/proc/self/mounts")?;
    let points = mounts.lines().filter_map(|line| line.split(' ').nth(1));
    for point in
        points.filter(|point| args.read_only.iter().any(|top| Path::new(point).starts_with(top)))
    {
        mount_remount(point, MountFlags::BIND | MountFlags::RDONLY, "")?;
    }

    // By its descriptor, since nobody may not be allowed along its path.
    let program = fs::File::open(&args.command[0])?;
    let mut command =
        Command::new(format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&program)));
    command.arg0(&args.command[0]).args(&args.command[1..]);
    if let Some(cgroup) = &args.container {
        let point = cgroup_mount(None).unwrap();
        fs::write(cgroup.join("cgroup.procs"), "0")?;
        unshare(UnshareFlags::NEWCGROUP | UnshareFlags::NEWPID)?;
        unmount(&point, UnmountFlags::DETACH)?;
        mount("none", &point, "cgroup2", MountFlags::empty(), None)?;
        // Its root would still be the host's, and `stat` prefers it.
        if let Some(v1) = cgroup_mount(Some("perf_event")) {
            unmount(&v1, UnmountFlags::DETACH)?;
        }
        return as_first_process(command);
    }
    if args.seccomp {
        refuse_bpf();
    }
    if let Some(names) = &args.nobody {
        let kept: Vec<_> =
            names.iter().map(|name| CapabilitySet::from_name(name).unwrap()).collect();
        let all = kept.iter().copied().collect();
        thread::set_keep_capabilities(true)?;
        thread::set_thread_uid(Uid::from_raw(65534))?;
        thread::set_capabilities(
            None,
            CapabilitySets { effective: all, permitted: all, inheritable: all },
        )?;
        kept.into_iter()
            .try_for_each(|one| thread::configure_capability_in_ambient_set(one, true))?;
    }
    deprive(&args)?;
    Err(command.exec().into())
}

fn deprive(args: &Args) -> anyhow::Result<()> {
    for (name, one) in CapabilitySet::all().iter_names() {
        if args.without.iter().any(|unwanted| [name, "ALL"].contains(&&**unwanted)) {
            thread::remove_capability_from_bounding_set(one)?;
        }
    }
    if args.terminal {
        rustix::process::setsid()?;
        rustix::stdio::dup2_stdin(std::io::stdout())?;
    }
    if args.merge {
        rustix::stdio::dup2_stderr(std::io::stdout())?;
    }
    if let Some(number) = args.close {
        // SAFETY: it only marks the descriptor, which the exec then closes.
        unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
    let limits = [
        (Resource::Nofile, args.descriptors),
        (Resource::As, args.memory),
        (Resource::Cpu, args.cpu_seconds),
        (Resource::Fsize, args.file_size),
    ];
    for (resource, limit) in limits.into_iter().filter(|(_, limit)| limit.is_some()) {
        setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
    }
    Ok(())
}

/// Runs the command in the new PID namespace, and passes SIGINT and the exit code on.
fn as_first_process(mut command: Command) -> anyhow::Result<()> {
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGCHLD]);
    signals.thread_block()?;
    let prepare = || {
        set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
        Ok(mount("proc", "/proc", "proc", MountFlags::empty(), None)?)
    };
    // SAFETY: two system calls between fork and exec.
    let mut child = unsafe { command.pre_exec(prepare) }.spawn()?;
    while signals.wait()? == Signal::SIGINT {
        kill_process(Pid::from_child(&child), rustix::process::Signal::INT)?;
    }
    exit(child.wait()?.code().unwrap_or(255))
}

fn refuse_bpf() {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ, 1, libc::SYS_bpf as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        step(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the program points to its four steps for the length of the call.
    let status =
        unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) };
    assert_eq!(status, 0);
}
