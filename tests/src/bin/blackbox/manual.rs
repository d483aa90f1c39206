//! The commands that the README and the manual show, run as they stand.
//!
//! A page's `sh` blocks are one script. It runs in namespaces of its own, on a made-up node.

use std::{fs, os::unix::fs::PermissionsExt as _, path::PathBuf, process::Command};

use collector_tests::{
    cgroup::Sandbox,
    fleet, program,
    run::{Call, Ended, collector},
    worker::Worker,
};

use crate::{
    names::{make_pod, name_the_pod},
    show,
};

tests! {
    the_tutorial_finds_the_culprit_its_code_and_a_quota_that_helps needs Host V2 Quota TwoCpus Redis Namespaces,
    every_other_command_in_the_manual_runs needs Host V2 Quota Perf Namespaces,
    the_manuals_configuration_and_script_are_valid needs Host,
    every_link_leads_somewhere_and_every_test_that_is_named_exists needs Host,
}

/// The starts of commands that need another machine or a long build, and the tests that do the
/// same.
const ELSEWHERE: &[(&str, &str)] = &[
    ("cargo xtask ", "installed::the_archive_counts"),
    ("cargo install ", "installed::cargo_install"),
    ("sudo apt install ./", "installed::the_deb_installs"),
    ("sudo dnf install ./", "installed::the_rpm_installs"),
    ("sudo tar ", "installed::the_archive_counts"),
    ("sudo install ", "systemd_unit::the_sample_counts"),
    ("sudo systemctl ", "systemd_unit::the_deb_serves"),
    ("curl localhost:9783", "systemd_unit::the_deb_serves"),
    ("docker ", "docker::"),
    ("sudo collector -e idq.dsb_uops", "pmu::tables::the_tables_metrics_have"),
    ("collector list --event-tables", "installed::the_event_tables_come"),
    ("sudo collector -I 1s -e cpu-clock,power/", "pmu::host_row::they_are_summed"),
    ("sed 's|localhost/|", "cluster::the_api_server_accepts"),
    ("helm ", "cluster::helm_installs"),
    ("kubectl ", "kubelet::the_charts_pod"),
    ("collector report --snapshot", "stored::a_running_daemons_journal"),
];

/// In a cgroup namespace, with a network, a `/run` and so on that nobody else sees.
const PRELUDE: &str = r#"
    mount -t tmpfs none /run
    v1=$(findmnt -nft cgroup -O cpu -o TARGET || true)
    if [ -n "$v1" ]; then mkdir /run/cpu; mount --bind "$v1" /run/cpu; fi
    umount --lazy /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup
    echo 0 > /sys/fs/cgroup/system.slice/postgresql.service/cgroup.procs
    if [ -z "$v1" ]; then echo +cpu > /sys/fs/cgroup/cgroup.subtree_control; fi
    ip link set lo up
    mkdir /run/etc; cp -a /etc/. /run/etc; mount --bind /run/etc /etc
    mkdir -p /etc/collector; echo secret > /etc/collector/token; cp "$SAMPLE" /etc/collector
    mount --bind logs /var/log; mount -t tmpfs none /var/lib; mount -t tmpfs none /usr/local/share
    sudo() { "$@"; }
"#;

/// Presses Ctrl-C after a time if the command measures, and gives `top` a terminal.
const COLLECTOR: &str = r#"#!/bin/bash
    run=(timeout --foreground --preserve-status --signal INT "$PATIENCE" "$PROGRAM" "$@")
    case "$1 $2" in "sched record") ;; report*|sched*|doctor*|list*|generate*) run=("$PROGRAM" "$@");; esac
    if [ "$1" = top ]; then
        run=(script -qec "stty cols 100 rows 30; $(printf '%q ' timeout --foreground --preserve-status 2 "$PROGRAM" "$@")" /dev/null)
    fi
    said=$(mktemp -p .)
    "${run[@]}" 2> "$said"; code=$?
    cat "$said" >&2
    if [ $code = 1 ] && grep -qE 'no hardware PMU|the PMU \(' "$said"; then echo 'needs a PMU'; exit; fi
    exit $code
"#;

fn checkout() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("..")
}

fn pages() -> Vec<(PathBuf, String)> {
    let files = [checkout(), checkout().join("docs")]
        .into_iter()
        .flat_map(|directory| fs::read_dir(directory).unwrap());
    let pages = files
        .map(|file| file.unwrap().path())
        .filter(|path| path.extension().is_some_and(|ending| ending == "md"));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// The blocks of this language on the pages whose names end so.
pub fn blocks(page: &str, language: &str) -> Vec<String> {
    let pages = pages().into_iter().filter(|(path, _)| path.to_str().unwrap().ends_with(page));
    let of = |(_, text): (_, String)| {
        let start = format!("```{language}\n");
        Vec::from_iter(
            text.split(&start).skip(1).map(|rest| rest.split("```").next().unwrap().to_owned()),
        )
    };
    pages.flat_map(of).collect()
}

fn run_page(page: &str, timeout: &str) -> Option<Ended> {
    let script = blocks(page, "sh").concat();
    let is_here = |line: &&str| ELSEWHERE.iter().all(|(start, _)| !line.starts_with(start));
    let script: String = script.split_inclusive('\n').filter(is_here).collect();
    if script.is_empty() {
        return None;
    }
    let (sandbox, home) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let at = |name| home.path().join(name);
    let [_, container] = make_pod(&sandbox);
    name_the_pod(&at("logs"));
    sandbox.make("system.slice/postgresql.service");
    sandbox.make("system.slice/slurmstepd.scope/job_4711");
    let mut workers = [&container, &sandbox.make("system.slice/db.service")].map(Worker::inside);
    workers.iter_mut().for_each(|worker| worker.tell("repeat 100000 burn 1; nap 1 20000"));
    for directory in ["bin", "shims", "store", "fleet"] {
        fs::create_dir(at(directory)).unwrap();
    }
    for (name, ipc) in [("old.csv", 1), ("new.csv", 2), ("fleet/a.csv", 1)] {
        fleet::write_csv(&at(name), "a", (3, 4), ipc);
    }
    for name in ["store/now.parquet", "run.parquet"] {
        collector("-d 10ms -o").arg(at(name)).output().success();
    }
    let short = "#!/bin/sh\nsleep 0.1\n";
    for (name, text) in [("shims/collector", COLLECTOR), ("load.sh", short), ("build.sh", short)] {
        fs::write(at(name), text).unwrap();
        fs::set_permissions(at(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    // The pause needs a daemon.
    let daemon = "\"$PROGRAM\" serve -e cs --listen 0 --ready-fd 3 3> ready & until [ -s ready ]; do sleep 0.1; done\n";
    let daemon = if script.contains("collector pause") { daemon } else { "" };
    fs::write(at("page.sh"), format!("{PRELUDE}{daemon}set -x\n{script}")).unwrap();
    let enter = format!(
        "echo 0 > {}/cgroup.procs; exec unshare --cgroup --mount --net bash -e -o pipefail page.sh",
        sandbox.directory.display()
    );
    let mut call = Call(Command::new("sh")).arg("-ec").arg(enter);
    let path =
        format!("{}:{}:/usr/sbin:/sbin", at("shims").display(), std::env::var("PATH").unwrap());
    call.0
        .current_dir(home.path())
        .env("HOME", home.path())
        .env("PATH", path)
        .env("TERM", "xterm")
        .env("SHELL", "/bin/bash");
    call.0.env("PROGRAM", program("collector")).env("PATIENCE", timeout);
    call.0.env("SAMPLE", checkout().join("deploy/systemd/collector.toml"));
    let ended = call.output();
    assert_eq!(ended.code, Some(0), "{page}:\n{}", ended.stderr);
    Some(ended)
}

fn the_tutorial_finds_the_culprit_its_code_and_a_quota_that_helps() {
    let said = run_page("tutorial.md", "50").unwrap().stdout;
    let verdict = said.lines().next().unwrap();
    assert!(verdict.starts_with("/shop/redis lost") && verdict.ends_with("/shop/batch."), "{said}");
    let pane = said.split_once("waiting behind").expect(&said).1;
    let first = ["batch", "web", "mail"]
        .into_iter()
        .min_by_key(|name| pane.find(name).unwrap_or(usize::MAX));
    assert!(first == Some("batch") && pane.contains("batch"), "{said}");
    let hottest = said.lines().skip_while(|line| !line.ends_with("function")).nth(1).expect(&said);
    assert!(hottest.ends_with("rebuild_index"), "{said}");
    let waits = said.lines().filter(|line| line.ends_with("runqueue-wait of /shop/redis"));
    let waits = waits.map(|line| {
        line.split_whitespace().nth(1).unwrap().parse::<jiff::SignedDuration>().unwrap()
    });
    let [free, limited] = Vec::from_iter(waits)[..] else { panic!("{said}") };
    show(format_args!("Redis waits {free:#}, and under the quota {limited:#}"));
    assert!(limited < free, "{said}");
}

fn every_other_command_in_the_manual_runs() {
    let names =
        pages().into_iter().map(|(path, _)| format!("/{}", path.file_name().unwrap().display()));
    let ended = Vec::from_iter(
        names.filter(|name| name != "/tutorial.md").filter_map(|name| run_page(&name, "1")),
    );
    let count = |words| {
        ended
            .iter()
            .map(|one| one.stderr.matches(words).count() + one.stdout.matches(words).count())
            .sum::<usize>()
    };
    show(format_args!(
        "{} commands, of which {} only parse for want of a PMU",
        count("+ collector"),
        count("needs a PMU")
    ));
    assert!(ended.len() >= 10);
}

fn the_manuals_configuration_and_script_are_valid() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (page, language, words) in
        [("serve.md", "toml", "serve --check --config"), ("sched.md", "text", "sched replay")]
    {
        fs::write(&file, &blocks(page, language)[0]).unwrap();
        collector(words).arg(file.path()).output().success();
    }
}

fn every_link_leads_somewhere_and_every_test_that_is_named_exists() {
    let tests = Vec::from_iter(crate::MODULES.iter().copied().flatten().map(|test| test.name));
    let exists =
        |start: &str| tests.iter().any(|name| name.starts_with(&format!("blackbox::{start}")));
    ELSEWHERE.iter().for_each(|(_, test)| assert!(exists(test), "{test}"));
    for (path, text) in pages() {
        for link in text
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap())
            .filter(|link| !link.contains("://"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let target =
                fs::read_to_string(target).unwrap_or_else(|_| panic!("{link} in {path:?}"));
            let slug = |line: &str| {
                line.trim_start_matches(['#', ' '])
                    .to_lowercase()
                    .replace(' ', "-")
                    .replace(['`', '\'', ',', '?', ':'], "")
            };
            let mut headings = target.lines().filter(|line| line.starts_with('#'));
            assert!(
                anchor.is_empty() || headings.any(|line| slug(line) == anchor),
                "{link} in {path:?}"
            );
        }
        if path.ends_with("reliability.md") {
            let named = Vec::from_iter(
                text.split('`').skip(1).step_by(2).filter(|word| word.contains("::")),
            );
            assert!(named.len() > 20);
            named.into_iter().for_each(|name| assert!(exists(name), "{name}"));
        }
    }
}
