//! What a cgroup's path says by itself. A name counts only in the place where its maker puts it, so
//! that a path of an unexpected shape gets no label rather than a wrong one.

use super::{Kind, Labels, UNIT};
use crate::{
    cgroups::UNATTRIBUTED,
    text::{decode, unescape},
};

const CONTAINER: [&str; 3] = ["runtime", "container_id", "container"];
const UNIT_TYPES: [&str; 6] = [".service", ".scope", ".slice", ".mount", ".socket", ".swap"];
/// What runtimes put before an id, and what each is called.
const PREFIXES: [(&str, &str); 6] = [
    ("cri-containerd", "containerd"),
    ("nerdctl", "containerd"),
    ("crio", "crio"),
    ("docker", "docker"),
    ("libpod", "podman"),
    ("runc", "runc"),
];

/// The path itself, then each ancestor up to `/`. The rows that are not cgroups have none.
pub fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |&path| match path.rfind('/')? {
        0 => (path != "/").then_some("/"),
        end => Some(&path[..end]),
    })
}

/// The same, and `/` for `(unattributed)`: every row whose counts hold this one's.
pub fn lineage(path: &str) -> impl Iterator<Item = &str> {
    ancestors(path).chain((path == UNATTRIBUTED).then_some("/"))
}

/// Whether a cgroup of this name may be one that the kubelet or a runtime has a name for.
pub fn may_have_runtime_labels(name: &[u8]) -> bool {
    name.iter().filter(|byte| byte.is_ascii_hexdigit()).count() >= 32
}

/// systemd puts `_` before a name that could clash with a control file's.
pub fn as_unit(name: &str) -> Option<&str> {
    let is_unit = UNIT_TYPES.iter().any(|ending| name.ends_with(ending));
    is_unit.then(|| name.strip_prefix('_').unwrap_or(name))
}

/// `path` is as the output spells it.
pub fn labels_of(path: &str) -> Labels {
    let names: Vec<_> = path.split('/').skip(1).collect();
    let mut labels = Labels::default();
    // For each kind, where the innermost so far ends.
    let (mut end, mut ends) = (0, [None; Kind::ALL.len()]);
    for (level, &name) in names.iter().enumerate() {
        let step = Step { name, above: &names[..level], parent: labels.kind };
        if let Some(unit) = as_unit(name) {
            put(&mut labels, UNIT, unit);
        }
        labels.kind = [Step::pod, Step::container, Step::machine, Step::job]
            .into_iter()
            .find_map(|read| read(&step, &mut labels))
            .unwrap_or(if name.ends_with(".service") { Kind::Service } else { Kind::Other });
        end += 1 + name.len();
        let outer = ends[labels.kind as usize].replace(end).filter(|_| labels.kind != Kind::Other);
        put(&mut labels, "within", outer.map_or("", |end| &path[..end]));
    }
    labels
}

fn put(labels: &mut Labels, name: &'static str, spelt: &str) {
    labels.set(name, unescape(spelt.as_bytes()));
}

fn is_hex(text: &str, length: usize) -> bool {
    text.len() == length && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

fn is_uuid(text: &str) -> bool {
    text.len() == 36 && text.split('-').zip([8, 4, 4, 4, 12]).all(|(part, n)| is_hex(part, n))
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// The class and the uid in `kubepods-burstable-podUID.slice`.
fn pod_slice(name: &str) -> Option<(&'static str, String)> {
    let (front, uid) = name.strip_suffix(".slice")?.rsplit_once("-pod")?;
    Some((class_after_kubepods(front.rsplit('-'))?, uid.replace('_', "-")))
}

/// `inwards_first` are the words before a pod's own.
fn class_after_kubepods<'a>(
    mut inwards_first: impl Iterator<Item = &'a str>,
) -> Option<&'static str> {
    match (inwards_first.next()?, inwards_first.next()) {
        ("kubepods", _) => Some("guaranteed"),
        ("burstable", Some("kubepods")) => Some("burstable"),
        ("besteffort", Some("kubepods")) => Some("besteffort"),
        _ => None,
    }
}

/// A static pod has a hash for its uid.
fn enter_pod(labels: &mut Labels, (class, uid): (&str, String)) -> Option<Kind> {
    (is_uuid(&uid) || is_hex(&uid, 32)).then(|| {
        labels.unset(&CONTAINER);
        put(labels, "pod_uid", &uid);
        put(labels, "qos", class);
        Kind::Pod
    })
}

fn enter(labels: &mut Labels, kind: Kind, values: [&str; 3]) -> Option<Kind> {
    CONTAINER.into_iter().zip(values).for_each(|(name, value)| put(labels, name, value));
    Some(kind)
}

/// One name in a path. Each method changes the labels if the name is of its sort.
struct Step<'a> {
    name: &'a str,
    above: &'a [&'a str],
    parent: Kind,
}

impl Step<'_> {
    fn pod(&self, labels: &mut Labels) -> Option<Kind> {
        let plain = || {
            let uid = self.name.strip_prefix("pod")?;
            Some((class_after_kubepods(self.above.iter().rev().copied())?, uid.into()))
        };
        enter_pod(labels, pod_slice(self.name).or_else(plain)?)
    }

    fn container(&self, labels: &mut Labels) -> Option<Kind> {
        let runtime_of = |prefix| PREFIXES.iter().find(|(own, _)| *own == prefix).map(|one| one.1);
        let bare = self.name.strip_suffix(".scope");
        let (runtime, id) = match (self.above, &self.name.split(':').collect::<Vec<_>>()[..]) {
            // What systemd would have been asked for, from a runtime that does not ask it.
            (_, &[slice, prefix, id]) if is_hex(id, 64) => {
                let runtime = runtime_of(prefix)?;
                pod_slice(slice).and_then(|pod| enter_pod(labels, pod));
                (runtime, id)
            }
            ([.., "docker"], &[id]) if is_hex(id, 64) => ("docker", id),
            (["default" | "k8s.io" | "moby"], &[id]) => ("containerd", id),
            (_, &[id]) if is_hex(id, 64) => ("", id),
            ([.., "mesos"], &[id]) if is_uuid(id) => ("mesos", id),
            _ => match bare.and_then(|name| name.strip_prefix("runc-")) {
                Some(id) => ("runc", id),
                None => {
                    let (prefix, id) = bare.unwrap_or(self.name).rsplit_once('-')?;
                    (runtime_of(prefix).filter(|_| is_hex(id, 64))?, id)
                }
            },
        };
        enter(labels, Kind::Container, [runtime, id, ""])
    }

    fn machine(&self, labels: &mut Labels) -> Option<Kind> {
        let lxc = match (self.above, self.name.strip_prefix("lxc.payload.")) {
            (["lxc" | "lxc.payload"], _) => Some(self.name),
            (_, name) => name,
        };
        if let Some(name) = lxc {
            return enter(labels, Kind::Container, ["lxc", "", name]);
        }
        let scope = self.name.strip_prefix("machine-").and_then(|name| name.strip_suffix(".scope"));
        let name = scope.or(self.name.strip_suffix(".libvirt-qemu"))?;
        // systemd spells a byte as `\x2d`, and the output as `%2D`.
        let name = decode(name.replace("\\x", "%").as_bytes(), b'%', 2, 16);
        let rest = name.strip_prefix(b"qemu-")?;
        let number = rest.iter().position(|&byte| byte == b'-')?;
        enter(labels, Kind::Vm, ["libvirt", "", ""]);
        labels.set("container", &rest[number + 1..]);
        Some(Kind::Vm)
    }

    fn job(&self, labels: &mut Labels) -> Option<Kind> {
        if let (Kind::Job, Some(step)) = (self.parent, self.name.strip_prefix("step_")) {
            put(labels, "step", step);
            return Some(Kind::Other);
        }
        let is_slurms = match self.above {
            [.., scope] if scope.ends_with("slurmstepd.scope") => true,
            [.., top, user] => top.starts_with("slurm") && user.starts_with("uid_"),
            _ => false,
        };
        let is_unique_id = |name: &&str| {
            let is_base32 = |byte: u8| byte.is_ascii_digit() || byte.is_ascii_uppercase();
            name.len() == 14 && name.strip_prefix('s').is_some_and(|id| id.bytes().all(is_base32))
        };
        let number = self.name.strip_prefix("job_").filter(|id| is_number(id));
        let id = number.or(Some(self.name).filter(is_unique_id)).filter(|_| is_slurms)?;
        put(labels, "job_id", id);
        enter(labels, Kind::Job, ["slurm", "", ""])
    }
}

/// Whether `path` is `above`, or one of its descendants.
pub fn is_within(path: &str, above: &str) -> bool {
    path.strip_prefix(above)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/') || above == "/")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A path, then labels that it must have. `key=` means that it must lack that one.
    const CASES: &str = include_str!("paths.txt");

    fn spelt_out(text: &str) -> String {
        let uid = "0f3c9a52-7d14-4e6b-9c08-5a1d2e3f4b67";
        text.replace("<id>", &"a1".repeat(32))
            .replace("<outer>", &"b2".repeat(32))
            .replace("<hash>", &"5c".repeat(16))
            .replace("<uid>", uid)
            .replace("<u_id>", &uid.replace('-', "_"))
    }

    #[test]
    fn each_makers_path_gives_its_labels_and_no_wrong_one() {
        for case in spelt_out(CASES).lines() {
            let mut words = case.split_whitespace();
            let labels = labels_of(words.next().unwrap());
            for (name, value) in words.map(|word| word.split_once('=').unwrap()) {
                assert_eq!(labels.get(name).unwrap_or(""), value, "{name} of {case}");
            }
        }
    }

    #[test]
    fn ancestors_end_at_the_root() {
        assert_eq!(ancestors("/a/b").collect::<Vec<_>>(), ["/a/b", "/a", "/"]);
        assert_eq!(ancestors("(idle)").collect::<Vec<_>>(), ["(idle)"]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_label_is_safe_text_whatever_the_name(front in "(|lxc.payload.|runc-|machine-qemu-1-)", name: Vec<u8>, back in "(|.service|.scope)") {
            let labels = labels_of(&format!("/{front}{}{back}", crate::text::escape(&name)));
            for (_, value) in labels.iter() {
                prop_assert!(!value.starts_with(['=', '+', '-', '@']) && !value.contains(char::is_control));
            }
        }
    }
}
