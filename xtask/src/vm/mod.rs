//! `cargo xtask vm`: the black-box tests on other kernels and machines, under QEMU.

mod container_images;
mod guests;
mod initramfs;
mod node;
pub mod packages;

use std::{
    fs::File,
    io::{BufRead as _, BufReader},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use anyhow::{Context as _, Result, bail, ensure};
use guests::{GUESTS, Guest, Layout};

use crate::{
    arch::Arch,
    shell::{Run as _, is_installed, tools},
};

/// Only to end a guest that hangs.
const TIME_LIMIT: &str = "30m";
const VERDICT: &str = "guest exit code: ";

#[derive(clap::Args)]
pub struct Args {
    /// The guests to boot [default: the quick set]
    guests: Vec<String>,
    /// Boot every guest
    #[arg(long, conflicts_with = "guests")]
    all: bool,
    /// Name the guests, and boot none
    #[arg(long)]
    list: bool,
    /// Arguments for the test program, in place of each guest's own choice of tests
    #[arg(last = true)]
    tests: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    if args.list {
        for guest in GUESTS {
            println!(
                "{:18} {}{}",
                guest.name,
                guest.about,
                if guest.is_quick { " (quick set)" } else { "" }
            );
        }
        return Ok(());
    }
    if let Some(name) =
        args.guests.iter().find(|name| GUESTS.iter().all(|guest| guest.name != **name))
    {
        bail!("there is no guest {name}; `cargo xtask vm --list` names them");
    }
    let is_quick = args.guests.is_empty() && !args.all;
    let is_wanted = |guest: &&Guest| {
        args.all
            || args.guests.iter().any(|name| name == guest.name)
            || (is_quick && guest.is_quick)
    };
    let mut failed = Vec::new();
    let guests = Vec::from_iter(GUESTS.iter().filter(is_wanted));
    let needs_node_disk = guests.iter().any(|guest| guest.layout == Layout::Systemd);
    for guest in guests {
        println!("\n=== {}: {}", guest.name, guest.about);
        let outcome = thread::scope(|scope| {
            // An arm64 guest uses one CPU, and its clock counts instructions, so other work does
            // not disturb it. If this fails, the guest that needs the disk tries again.
            if needs_node_disk && guest.arch == Arch::Arm {
                scope.spawn(node::disk);
            }
            boot(guest, &args.tests, is_quick)
        });
        if !outcome.with_context(|| format!("cannot boot {}", guest.name))? {
            failed.push(guest.name);
        }
    }
    ensure!(failed.is_empty(), "tests failed in {}", failed.join(", "));
    Ok(())
}

/// The file is never written. A cloud kernel has NVMe and ext4 built in.
fn disk_options(file: &Path, more: &str) -> Vec<String> {
    let file = file.display().to_string().replace(',', ",,");
    let drive = format!("file={file},format=raw,if=none,id=disk,snapshot=on{more}");
    ["-drive", &drive, "-device", "nvme,drive=disk,serial=1"].map(str::to_owned).into()
}

/// An empty file system, which the guest mounts at `/var/tmp`.
fn scratch_disk(guest: &Guest) -> Result<PathBuf> {
    let disk = tools().join(format!("scratch-{}.img", guest.name));
    File::create(&disk)?.set_len(512 << 20)?;
    let options = ["-q", "-t", "ext4", "-b", "4096", "-E", "lazy_itable_init=0"];
    Command::new("/sbin/mke2fs").args(options).arg(&disk).run()?;
    Ok(disk)
}

fn cpu_options(guest: &Guest) -> String {
    if !guest.has_topology {
        return format!("-smp {}", guest.cpus);
    }
    let node = |id| {
        format!(
            "-object memory-backend-ram,id=m{id},size=1024M -numa node,nodeid={id},memdev=m{id} \
             -numa cpu,node-id={id},socket-id={id}"
        )
    };
    // Only an Intel CPU tells the guest of its threads. With dies too, QEMU aborts.
    format!(
        "-cpu max,vendor=GenuineIntel -smp {},sockets=2,threads=2 {} {}",
        guest.cpus,
        node(0),
        node(1)
    )
}

/// Returns whether the tests passed.
fn boot(guest: &Guest, tests: &[String], is_quick: bool) -> Result<bool> {
    let (qemu, package, console, machine) = match guest.arch {
        Arch::X86 => ("qemu-system-x86_64", "qemu-system-x86", "ttyS0", "-cpu max"),
        // With `icount` the PMU counts instructions exactly, at one a nanosecond.
        Arch::Arm => (
            "qemu-system-aarch64",
            "qemu-system-arm",
            "ttyAMA0",
            "-M virt -cpu cortex-a72 -icount shift=0,sleep=off",
        ),
    };
    ensure!(is_installed(qemu), "{qemu} is missing: apt install {package}");
    let kernel = packages::kernel(guest.arch, guest.kernel)?;
    let own = guest.quick_tests.filter(|_| is_quick).unwrap_or(guest.tests);
    let tests = if tests.is_empty() { own.to_owned() } else { tests.join(" ") };
    let initramfs = initramfs::build(guest, &tests, is_quick)?;

    let disk = match (guest.layout, guest.arch) {
        (Layout::Systemd, _) => disk_options(&node::disk()?, ""),
        // Slow enough that a task spends its time waiting for it, and not in the emulated driver.
        (_, Arch::X86) => disk_options(&scratch_disk(guest)?, ",throttling.iops-total=1000"),
        (_, Arch::Arm) => Vec::new(),
    };

    // Many CPUs on a few host threads starve each other, and a kernel takes that for a lock-up.
    let threads = if guest.cpus > 4 || guest.arch == Arch::Arm { "single" } else { "multi" };
    let mut qemu = Command::new("timeout")
        .args(["--foreground", TIME_LIMIT, qemu])
        .args(machine.split(' '))
        .args(["-accel", &format!("tcg,thread={threads}"), "-m", "2048"])
        .args(cpu_options(guest).split(' '))
        .args(["-nic", "none", "-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"])
        .args([
            "-append",
            &format!("console={console} quiet panic=-1 collector.guest {}", guest.boot_options),
        ])
        .args(disk)
        .arg("-kernel")
        .arg(kernel)
        .arg("-initrd")
        .arg(initramfs)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut passed = false;
    for line in BufReader::new(qemu.stdout.take().context("QEMU has no output")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
        passed |= line.strip_prefix(VERDICT) == Some("0");
        println!("{line}");
    }
    Ok(qemu.wait()?.success() && passed)
}
