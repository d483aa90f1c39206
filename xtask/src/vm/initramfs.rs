//! A guest's first file system, and for most the only one: busybox, the test programs, and an
//! `/init` that runs them.

use std::{
    fs,
    io::Write as _,
    os::unix::fs::PermissionsExt as _,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context as _, Result, ensure};

use super::{
    VERDICT,
    guests::{Guest, Layout},
    node,
    packages::busybox,
};
use crate::{
    arch::Arch,
    perf_releases,
    shell::{Run as _, copy, is_installed, tools},
    suites::{self, PACKAGES, target_directory},
    toolchain::cargo_with_library_source,
};

pub const PROGRAMS: [&str; 4] = ["collector", "blackbox", "workload", "confine"];

pub fn build(guest: &Guest, tests: &str, is_quick: bool) -> Result<PathBuf> {
    ensure!(is_installed("cpio"), "cpio is missing: apt install cpio");
    let top = tools().join(format!("root-{}", guest.name));
    let _ = fs::remove_dir_all(&top);
    copy(&busybox(guest.arch)?, &top, "bin/busybox")?;
    let is_native = guest.arch == Arch::NATIVE;
    let programs = if is_native { suites::build()? } else { cross_build(guest.arch, is_quick)? };
    let init = if guest.layout == Layout::Systemd {
        node::add_files(&top, &programs, &test_script(guest, tests))?
    } else {
        for name in PROGRAMS {
            copy(&programs.join(name), &top, &format!("bin/{name}"))?;
        }
        // Each profile would read its debug information, which takes seconds under emulation.
        let strip = format!("{}-linux-gnu-strip", guest.arch.rust());
        Command::new(strip).arg("--strip-debug").arg(top.join("bin/workload")).run()?;
        if is_native {
            copy_libraries(&programs, &top)?;
        }
        if guest.promises.split(',').any(|need| need == "PerfReleases") {
            copy_perf(&top)?;
        }
        init(guest, tests)
    };
    fs::write(top.join("init"), init)?;
    fs::set_permissions(top.join("init"), fs::Permissions::from_mode(0o755))?;

    let archive = top.with_extension("cpio");
    let files = Command::new("find").arg(".").current_dir(&top).text()?;
    let mut cpio = Command::new("cpio");
    cpio.args(["--create", "--format=newc", "--owner=0:0", "--quiet"]).current_dir(&top);
    let mut cpio = cpio.stdin(Stdio::piped()).stdout(fs::File::create(&archive)?).spawn()?;
    writeln!(cpio.stdin.take().context("cpio has no input")?, "{files}")?;
    ensure!(cpio.wait()?.success(), "cpio failed");
    fs::remove_dir_all(top)?;
    Ok(archive)
}

/// Copies the shared libraries of the programs in that directory.
pub fn copy_libraries(programs: &Path, top: &Path) -> Result<()> {
    listed(Command::new("ldd").args(PROGRAMS).current_dir(programs))?
        .iter()
        .try_for_each(|library| copy(Path::new(library), top, library))
}

fn listed(ldd: &mut Command) -> Result<Vec<String>> {
    let is_library = |word: &&str| word.starts_with('/') && !word.ends_with(':');
    Ok(ldd.text()?.split_whitespace().filter(is_library).map(String::from).collect())
}

/// Both releases of perf, where the tests look for them, and their libraries.
fn copy_perf(top: &Path) -> Result<()> {
    let trees = std::path::absolute(perf_releases::unpack()?)?;
    for release in perf_releases::RELEASES {
        let tree = trees.join(release);
        let program = tree.join("usr/bin/perf");
        let libraries = tree.join(format!("usr/lib/{}-linux-gnu", Arch::NATIVE.rust()));
        let files = listed(Command::new("ldd").arg(&program).env("LD_LIBRARY_PATH", libraries))?;
        for file in files.iter().map(Path::new).chain([program.as_path()]) {
            let own = file.strip_prefix(&trees).map(|own| Path::new("bin/peers/perf").join(own));
            copy(file, top, &own.as_deref().unwrap_or(file).to_string_lossy())?;
        }
    }
    Ok(())
}

/// Static programs. The standard library is built too, so no further Rust target is needed.
/// For the quick set they have no daemon, whose dependencies take minutes to build a second time.
fn cross_build(arch: Arch, is_quick: bool) -> Result<PathBuf> {
    let (target, linker) = (arch.target(), arch.cross_compiler()?);
    let flags = [
        format!("-Clinker={linker}"),
        "-Ctarget-feature=+crt-static".into(),
        "-Cstrip=debuginfo".into(),
        "-Cdebuginfo=0".into(),
    ];
    cargo_with_library_source()?
        .args(["build", "--locked", "--target", &target, "-Zbuild-std"])
        .args(PACKAGES)
        .args(["--no-default-features", "--features", "collector/profile"])
        .args((!is_quick).then_some("--features=collector/serve"))
        .args(PROGRAMS.iter().flat_map(|name| ["--bin", name]))
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .run()?;
    Ok(target_directory()?.join(target).join("debug"))
}

fn init(guest: &Guest, tests: &str) -> String {
    const V1: &str = "mount -t tmpfs none .; cd $PWD
        for name in perf_event pids cpu; do mkdir $name; mount -t cgroup -o $name none $name; done";
    // The kernel's own cgroup events fail on a fresh v2 mount until a controller has been enabled.
    let cgroups = match guest.layout {
        Layout::V2 | Layout::Systemd => {
            "mount -t cgroup2 none .; echo +cpu > $PWD/cgroup.subtree_control".to_owned()
        }
        Layout::V1 => V1.to_owned(),
        Layout::Hybrid => format!("{V1}; mkdir unified; mount -t cgroup2 none unified"),
    };
    let disk = match guest.arch {
        Arch::X86 => {
            "for try in $(seq 50); do [ -e /dev/nvme0n1 ] || sleep 0.1; done
            mount -t ext4 /dev/nvme0n1 /var/tmp"
        }
        Arch::Arm => "",
    };
    let tests = test_script(guest, tests);
    format!(
        "#!/bin/busybox sh
        export PATH=/bin:/usr/bin
        /bin/busybox --install -s /bin
        mkdir -p /proc /sys /dev /tmp /var/tmp
        mount -t proc none /proc; mount -t sysfs none /sys; mount -t devtmpfs none /dev
        cd /sys/fs/cgroup; {cgroups}; cd /
        {disk}
        ip link set lo up
        {tests}"
    )
}

/// Runs the tests, prints the verdict and powers off.
fn test_script(guest: &Guest, tests: &str) -> String {
    let runs: String = tests
        .split('|')
        .map(|tests| format!("blackbox --color never {tests} || code=1\n"))
        .collect();
    let promises = guest.promises;
    format!(
        "export COLLECTOR_REQUIRE=Root,Cgroups,Guest,{promises}
        echo 2 > /proc/sys/kernel/perf_event_paranoid
        uname -srm
        code=0
        {runs}
        if dmesg | grep -E 'WARNING:|BUG:|Oops'; then code=1; fi
        echo '{VERDICT}'$code
        busybox poweroff -f\n"
    )
}
