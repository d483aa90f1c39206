//! The packages and `cargo install`, away from the checkout. `cargo xtask test` builds them,
//! without optimisation.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use collector_tests::{cgroup::Sandbox, node::sh, program, run::Call, worker::Worker};

use crate::assert_touches;

tests! {
    the_event_tables_come_in_packages_of_their_own needs Packages,
    cargo_install_from_git_gives_a_program_that_counts_and_knows_its_commit needs Installed,
    the_deb_installs_counts_and_keeps_its_configuration_until_it_is_purged needs Packages,
    the_rpm_installs_and_counts needs Packages,
    the_archive_counts_on_glibc_2_28 needs Packages,
    the_man_pages_render_and_the_completions_complete needs Packages Shells,
}

fn installs(name: &str) -> PathBuf {
    program("installs").join(name)
}

pub fn package(ending: &str) -> String {
    find_package(|name| !name.starts_with(TABLES) && name.ends_with(ending))
}

const TABLES: &str = "collector-pmu-events";

fn the_event_tables_come_in_packages_of_their_own() {
    let tables = |ending| find_package(|name| name.starts_with(TABLES) && name.ends_with(ending));
    let run = |program: &str, words: String| {
        collector_tests::run::Call(std::process::Command::new(program))
            .words(words)
            .output()
            .success()
            .stdout
    };
    let root = tempfile::tempdir().unwrap();
    run("dpkg-deb", format!("--extract {} {}", tables(".deb"), root.path().display()));
    let copyright = root.path().join("usr/share/doc").join(TABLES).join("copyright");
    assert!(fs::read_to_string(copyright).unwrap().contains("linux-source-"));
    // They are found with no option.
    let bind = format!("--bind {}/usr/share /usr/share", root.path().display());
    let listed = collector_tests::run::confined(bind, "list --cpu-model zen4 PipelineL1").output();
    assert!(listed.success().stdout.contains("smt_contention"));

    let mapfile = "usr/share/collector/pmu-events/arm64/mapfile.csv";
    assert!(run("rpm", format!("--query --list --package {}", tables(".rpm"))).contains(mapfile));
    assert!(run("tar", format!("--list --file {}", tables(".tar.gz"))).contains(mapfile));
    assert!(!run("dpkg-deb", format!("--contents {}", package(".deb"))).contains("pmu-events"));
}

fn find_package(is_wanted: impl Fn(&str) -> bool) -> String {
    let mut all = fs::read_dir(installs("dist")).unwrap().map(|entry| entry.unwrap().path());
    all.find(|path| is_wanted(path.file_name().unwrap().to_str().unwrap()))
        .unwrap()
        .display()
        .to_string()
}

/// Runs the main job where there is no checkout. `command` ends with the program.
fn assert_counts(command: &[&Path]) {
    let sandbox = Sandbox::new();
    let mut worker = Worker::inside(&sandbox);
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let mut call =
        Call(Command::new(program("confine"))).arg("--hide").arg(checkout).arg("--").args(command);
    call.0.current_dir("/").env_clear();
    let run = call.words(format!("-e page-faults --cgroups {}", sandbox.path)).start();
    worker.ask("touch 700");
    assert_touches(run.stop().total(&sandbox.path, "page-faults"), 700);
}

fn cargo_install_from_git_gives_a_program_that_counts_and_knows_its_commit() {
    let directory = tempfile::tempdir().unwrap();
    let installed = directory.path().join("collector");
    fs::copy(installs("cargo/bin/collector"), &installed).unwrap();
    let commit = fs::read_to_string(installs("commit")).unwrap();
    let version = format!("collector {} ({commit})", env!("CARGO_PKG_VERSION"));
    assert_eq!(sh(format!("{} --version", installed.display())), version);
    assert_counts(&[&installed]);
}

fn the_deb_installs_counts_and_keeps_its_configuration_until_it_is_purged() {
    let root = tempfile::tempdir().unwrap();
    let (at, top) = (|path| root.path().join(path), root.path().display());
    // This root has no C library, and no shell for the package's scripts.
    let dpkg = |words: &str| {
        sh(format!(
            "PATH=$PATH:/usr/sbin:/sbin dpkg --root={top} --log=/dev/null --force-depends --force-script-chrootless {words}"
        ))
    };
    fs::create_dir_all(at("var/lib/dpkg")).unwrap();
    dpkg(&format!("--install {}", package(".deb")));
    assert_eq!(dpkg("--verify collector"), "");
    assert_counts(&[&at("usr/bin/collector")]);
    assert!(at("usr/lib/systemd/system/collector.service").is_file());
    sh(format!(
        "{top}/usr/bin/collector serve --check --config {top}/etc/collector/collector.toml"
    ));

    fs::write(at("etc/collector/collector.toml"), "# mine").unwrap();
    dpkg(&format!("--install {}", package(".deb")));
    dpkg("--remove collector");
    assert_eq!(fs::read_to_string(at("etc/collector/collector.toml")).unwrap(), "# mine");
    dpkg("--purge collector");
    assert!(!at("usr").exists() && !at("etc").exists());
}

fn the_rpm_installs_and_counts() {
    let root = tempfile::tempdir().unwrap();
    let rpm = |words: &str| sh(format!("rpm --root {} {words}", root.path().display()));
    rpm(&format!("--install --nodeps --noscripts {}", package(".rpm")));
    assert_eq!(rpm("--query --configfiles collector"), "/etc/collector/collector.toml");
    assert!(rpm("--query --requires collector").contains("glibc >= 2.28"));
    assert_counts(&[&root.path().join("usr/bin/collector")]);
    rpm("--erase --noscripts collector");
    assert!(!root.path().join("usr/bin/collector").exists());
}

fn unpacked() -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    sh(format!(
        "tar -xf {} -C {} --strip-components=1",
        package(".tar.gz"),
        directory.path().display()
    ));
    directory
}

fn the_archive_counts_on_glibc_2_28() {
    let directory = unpacked();
    let (top, libraries) = (directory.path().display(), directory.path().join("old"));
    let [glibc, libgcc] = ["old-glibc/lib64", "old-libgcc/libgcc_s.so.1"]
        .map(|name| installs(name).display().to_string());
    sh(format!("cp -rL {glibc} {top}/old; cp -L {libgcc} {top}/old"));
    let loaded =
        sh(format!("{top}/old/ld-2.28.so --library-path {top}/old --list {top}/bin/collector"));
    assert!(loaded.contains("old/libc.so.6") && !loaded.contains("=> /lib/"), "{loaded}");
    assert_counts(&[
        &libraries.join("ld-2.28.so"),
        "--library-path".as_ref(),
        &libraries,
        &directory.path().join("bin/collector"),
    ]);
}

fn the_man_pages_render_and_the_completions_complete() {
    let directory = unpacked();
    let share = directory.path().join("share").display().to_string();
    for (page, option) in [("", "--cgroups"), ("-serve", "--listen"), ("-sched-replay", "--quota")]
    {
        let text = sh(format!("LC_ALL=C man --warnings -M {share}/man collector{page} 2>&1"));
        assert!(text.contains(option) && !text.contains("warning:"), "{text}");
    }
    let bash = format!(
        ". {share}/bash-completion/completions/collector; COMP_WORDS=(collector serve --lis); COMP_CWORD=2; _collector collector --lis serve; echo $COMPREPLY"
    );
    assert_eq!(sh(format!("bash -c '{bash}'")), "--listen");
    let fish = format!(
        "source {share}/fish/vendor_completions.d/collector.fish; complete -C \"collector serve --lis\""
    );
    assert!(sh(format!("fish --no-config -c '{fish}'")).starts_with("--listen"));
    sh(format!("zsh -n {share}/zsh/site-functions/_collector"));
}
