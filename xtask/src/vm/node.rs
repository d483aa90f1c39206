//! A guest that is like a node of a fleet: Debian, booted by systemd, with container runtimes.
//!
//! Its disk is made once and never written. What changes from run to run comes in the initramfs,
//! whose `/init` copies it over the disk's files and hands over to systemd.

use std::{
    fs,
    hash::{DefaultHasher, Hash as _, Hasher as _},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};

use super::{
    container_images,
    initramfs::PROGRAMS,
    packages::{KEYRING, mirrors},
};
use crate::{
    chart, peers,
    shell::{Run as _, as_root, copy, is_installed, tools},
};

const PACKAGES: &str = "systemd,dbus,apparmor,runc,containerd,docker.io";

/// The disk has no kernel modules, so the runtimes do without overlayfs, bridges and netfilter.
const FILES: [(&str, &str); 3] = [
    (
        "etc/containerd/config.toml",
        r#"version = 2
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "localhost/pause:test"
        containerd.snapshotter = "native"
        [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
        runtime_type = "io.containerd.runc.v2"
        options.SystemdCgroup = true"#,
    ),
    (
        "etc/docker/daemon.json",
        r#"{"storage-driver": "vfs", "bridge": "none", "iptables": false, "ip-forward": false}"#,
    ),
    (
        "etc/systemd/system/blackbox.service",
        "[Unit]
        Wants=dbus.service
        After=dbus.service
        [Service]
        ExecStart=/bin/sh /usr/local/share/blackbox.sh
        StandardOutput=file:/dev/console",
    ),
];

/// For the pod that the kubelet runs. Under emulation, an overhead cap would make every count an
/// estimate.
const CHART_OPTIONS: [&str; 3] = [
    "--show-only=templates/daemonset.yaml",
    "--set=image.tag=test,maxOverhead=,store.enabled=true,extraArgs={--interval=2s}",
    "--set=cri.socket=/run/containerd/containerd.sock,cri.podLabels={app}",
];

const INIT: &str = "#!/bin/busybox sh
    export PATH=/bin
    /bin/busybox --install -s /bin
    mkdir -p /dev /disk
    mount -t devtmpfs none /dev
    until [ -e /dev/nvme0n1 ]; do sleep 0.1; done
    mount -t ext4 -o nobarrier /dev/nvme0n1 /disk
    cp -a /added/. /disk
    echo node > /disk/etc/hostname
    echo 127.0.0.1 localhost node > /disk/etc/hosts
    ln -s /dev/null /disk/etc/systemd/system/apparmor.service
    : > /disk/etc/resolv.conf
    exec switch_root /disk /lib/systemd/systemd --unit=blackbox.service --show-status=no\n";

/// Fills the initramfs at `top`, so that the guest runs `script`, and returns its `/init`.
pub fn add_files(top: &Path, programs: &Path, script: &str) -> Result<String> {
    let added = top.join("added");
    copy(&top.join("bin/busybox"), &added, "usr/local/bin/busybox")?;
    let bin = added.join("usr/local/bin");
    for name in PROGRAMS {
        // Each copy of a byte is slow under emulation, and the runtimes make several.
        let mut strip = Command::new("strip");
        strip.arg("--strip-debug").arg(programs.join(name)).arg("-o").arg(bin.join(name)).run()?;
    }
    // `cargo xtask test` has made it, if it could.
    for package in fs::read_dir(programs.join("installs/dist")).into_iter().flatten().flatten() {
        let name = package.file_name().to_string_lossy().into_owned();
        if name.starts_with("collector_") && name.ends_with(".deb") {
            copy(&package.path(), &bin, "installs/dist/collector.deb")?;
        }
    }
    let daemon_set = chart::render(&CHART_OPTIONS)?;
    let generated =
        [("usr/local/share/blackbox.sh", script), ("usr/local/share/daemon-set.yaml", &daemon_set)];
    for (path, text) in FILES.into_iter().chain(generated) {
        let path = added.join(path);
        fs::create_dir_all(path.parent().unwrap_or(top))?;
        fs::write(path, text)?;
    }
    container_images::build(&bin, &added.join("usr/local/share/images.tar"))?;
    Ok(INIT.to_owned())
}

/// Removing it from the tools directory makes a newer one.
pub fn disk() -> Result<PathBuf> {
    let kubelet = peers::kubelet()?;
    let mut hasher = DefaultHasher::new();
    (PACKAGES, &kubelet).hash(&mut hasher);
    let disk = tools().join(format!("node-{:016x}.img", hasher.finish()));
    if disk.exists() {
        return Ok(disk);
    }
    ensure!(cfg!(target_arch = "x86_64"), "this guest's disk can be made only on x86-64");
    ensure!(is_installed("mmdebstrap"), "mmdebstrap is missing: apt install mmdebstrap e2fsprogs");
    let (tree, unfinished) = (disk.with_extension("tree"), disk.with_extension("part"));
    let remove_tree = || as_root("rm")?.args(["-rf", "--one-file-system"]).arg(&tree).run();
    remove_tree()?;
    as_root("mmdebstrap")?
        .args(["--quiet", "--variant=essential", "--dpkgopt=force-unsafe-io"])
        .args([format!("--include={PACKAGES}"), format!("--keyring={KEYRING}")])
        .arg("bookworm")
        .arg(&tree)
        .arg(mirrors()?.0)
        .run()?;
    as_root("cp")?.arg(kubelet).arg(tree.join("usr/local/bin")).run()?;
    // The kubelet evicts pods from a disk that is nearly full. The file is sparse.
    fs::File::create(&unfinished)?.set_len(4 << 30)?;
    as_root("mke2fs")?.args(["-q", "-t", "ext4", "-d"]).arg(&tree).arg(&unfinished).run()?;
    remove_tree()?;
    fs::rename(unfinished, &disk)?;
    Ok(disk)
}
