//! Files that are not what they should be: damaged inputs, and links where root writes.

use std::{
    fs,
    os::unix::fs::{PermissionsExt as _, lchown, symlink},
};

use collector_tests::{daemon::StateDir, disk::Disk, run::collector};
use rustix::fs::{XattrFlags, getxattr, setxattr};

use super::{
    jobs::{JOBS, Job, Kind},
    stage::{Conditions, Outcome, Stage},
};

tests! {
    a_cut_or_damaged_input_never_passes_for_whole needs Host,
    a_planted_link_is_not_followed needs Host,
    a_file_that_cannot_be_replaced_is_written_over_and_attributes_stay needs Host,
    our_own_links_are_followed_and_kept needs Host,
}

const NOBODY: Option<u32> = Some(65534);

fn a_cut_or_damaged_input_never_passes_for_whole() {
    let (mut stage, mut random) = (Stage::new(), fastrand::Rng::with_seed(1));
    for name in ["run.parquet", "run.sched"] {
        let path = stage.inputs.path().join(name);
        let whole = fs::read(&path).unwrap();
        for round in 0..24 {
            let (mut bytes, at) = (whole.clone(), random.usize(..whole.len()));
            match round % 3 {
                0 => bytes.truncate(at),
                1 => bytes[at] ^= 1 << random.u8(..8),
                _ => random.fill(&mut bytes[at..whole.len().min(at + 64)]),
            }
            fs::write(&path, bytes).unwrap();
            for job in JOBS.iter().filter(|job| job.words.contains(name) && job.kind != Kind::View)
            {
                let mut attempt = stage.start(job, Conditions::default(), true);
                let ended = stage.end(&mut attempt);
                if ended.code != Some(0) || !ended.stderr.contains("warning: ") {
                    stage.judge(&attempt, &ended);
                }
            }
            let playback =
                JOBS.iter().filter(|job| job.words.contains(name) && job.kind == Kind::View);
            playback.for_each(|job| _ = stage.confined(job, ""));
        }
        fs::write(&path, whole).unwrap();
    }
    stage.assert_clean();
}

fn a_planted_link_is_not_followed() {
    let (stage, state) = (Stage::new(), StateDir::new());
    let serve = |option| {
        format!(
            "serve -e cs --listen 127.0.0.1:0 --bpffs {} --run-dir {{out}}/run {option}",
            state.bpffs().display()
        )
    };
    let with_output = JOBS.iter().filter(|job| job.has_output);
    let mut files =
        Vec::from_iter(with_output.map(|job| job.words.replace("--log-fd 1", "") + " -o"));
    files.extend([serve("--lifetimes"), "stat -a --append -o".into()]);
    let directories =
        [serve("--state"), serve("--release --state"), serve("--store"), "generate".into()];

    let [shared, private] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (at, secret) = (|name| shared.path().join(name), private.path().join("secret"));
    fs::set_permissions(shared.path(), fs::Permissions::from_mode(0o775)).unwrap();
    fs::write(&secret, "kept").unwrap();
    fs::hard_link(&secret, at("hard")).unwrap();
    for (target, link) in [
        (secret.clone(), "file"),
        (private.path().into(), "directory"),
        (private.path().join("new"), "dangling"),
    ] {
        symlink(target, at(link)).unwrap();
        lchown(at(link), NOBODY, NOBODY).unwrap();
    }
    symlink("file", at("ours")).unwrap();

    let refuses = |words: &str, name, cause| {
        stage.call("", words, shared.path()).arg(at(name)).output().fails(1, cause);
    };
    for words in &files {
        for name in ["file", "dangling", "ours", "directory/secret", "directory/new"] {
            refuses(words, name, "is a link that user 65534 has made");
        }
        refuses(words, "hard", "hard link");
    }
    for (words, name) in directories
        .iter()
        .flat_map(|words| ["directory", "directory/new", "dangling"].map(|name| (words, name)))
    {
        refuses(words, name, "is a link that user 65534 has made");
    }
    refuses("report --recover", "file", "is a link that user 65534 has made");
    let daemon = collector("serve -e cs --listen 127.0.0.1:0 --run-dir").arg(at("directory"));
    let daemon = daemon.start_as_it_is(None);
    assert_eq!(fs::read_dir(private.path()).unwrap().count(), 1);
    daemon.interrupt().says("is a link that user 65534 has made");
    assert_eq!(fs::read_to_string(secret).unwrap(), "kept");
    stage.assert_clean();
}

fn our_own_links_are_followed_and_kept() {
    let mut stage = Stage::new();
    for job in JOBS.iter().filter(|job: &&Job| job.has_output) {
        let directory = tempfile::tempdir().unwrap();
        let [link, target] = ["result", "target"].map(|name| directory.path().join(name));
        fs::write(&target, "").unwrap();
        fs::set_permissions(&target, fs::Permissions::from_mode(0o640)).unwrap();
        symlink("target", &link).unwrap();
        let conditions = Conditions { directory: Some(directory.path()), ..Conditions::default() };
        assert_eq!(stage.attempt(job, conditions), Outcome::Right, "{}", job.words);
        assert!(
            link.is_symlink() && target.metadata().unwrap().permissions().mode() & 0o777 == 0o640
        );
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 2);
    }
    let rows = collector("report -o /dev/stdout --format json")
        .arg(stage.inputs.path().join("run.parquet"))
        .output()
        .success()
        .rows();
    assert_eq!(rows.cgroups(), [&stage.sandbox.path]);
}

fn a_file_that_cannot_be_replaced_is_written_over_and_attributes_stay() {
    let mut stage = Stage::new();
    for job in JOBS.iter().filter(|job| job.has_output) {
        for way in ["link", "mount", "attribute"] {
            let disk = Disk::new();
            let [result, other] = ["result", "other"].map(|name| disk.path().join(name));
            fs::set_permissions(disk.path(), fs::Permissions::from_mode(0o700)).unwrap();
            fs::write(&other, "old".repeat(10_000)).unwrap();
            let mut conditions =
                Conditions { directory: Some(disk.path()), ..Conditions::default() };
            if way == "link" {
                fs::hard_link(&other, &result).unwrap();
            } else {
                fs::write(&result, "").unwrap();
                setxattr(&result, "trusted.mine", b"kept", XattrFlags::empty()).unwrap();
            }
            if way == "mount" {
                conditions.confine = format!("--bind {} {}", other.display(), result.display());
            }
            let mut attempt = stage.start(job, conditions, true);
            stage.work(&mut attempt);
            let ended = stage.end(&mut attempt);
            if way == "attribute" {
                assert_eq!(getxattr(&result, "trusted.mine", &mut [0; 8]), Ok(4), "{}", job.words);
            } else {
                attempt.result = other;
            }
            assert_eq!(stage.judge(&attempt, &ended), Outcome::Right, "{} {way}", job.words);
            assert!(!fs::read(&attempt.result).unwrap().starts_with(b"collector journal"));
        }
    }
}
