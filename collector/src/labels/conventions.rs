//! How runtimes and batch schedulers name their cgroups. A name counts only in the place where its
//! maker puts it, so that a path of an unexpected shape gets no label rather than a wrong one.

use super::{Kind, Labels, UNIT};
use crate::{
    cgroups::split_systemd_request,
    text::{decode, escape, unescape},
};

const CONTAINER: [&str; 3] = ["runtime", "container_id", "container"];
/// What runtimes put before an id, and what each is called.
const PREFIXES: [(&str, &str); 7] = [
    ("cri-containerd", "containerd"),
    ("nerdctl", "containerd"),
    ("crio", "crio"),
    ("docker", "docker"),
    ("libpod", "podman"),
    ("libpod-payload", "podman"),
    ("runc", "runc"),
];

pub fn put(labels: &mut Labels, name: &'static str, spelt: &str) {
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

/// systemd spells a byte as `\x2d`. The result is as the output spells names.
fn unescape_unit(name: &str) -> String {
    escape(&decode(name.replace("\\x", "%").as_bytes(), b'%', 2, 16))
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

/// The values are the runtime, the id and the name.
pub fn enter(labels: &mut Labels, kind: Kind, values: [&str; 3]) -> Option<Kind> {
    CONTAINER.into_iter().zip(values).for_each(|(name, value)| put(labels, name, value));
    Some(kind)
}

/// One name in a path. Each method changes the labels if the name is of its sort.
pub struct Step<'a> {
    pub name: &'a str,
    pub above: &'a [&'a str],
    pub parent: Kind,
}

impl Step<'_> {
    pub fn read(&self, labels: &mut Labels) -> Kind {
        let conventions = [
            Self::pod,
            Self::kata,
            Self::oci_container,
            Self::nomad_task,
            Self::platform_container,
            Self::lxc,
            Self::proxmox_vm,
            Self::machine,
            Self::nspawn_payload,
            Self::slurm_job,
            Self::pbs_job,
            Self::service,
        ];
        conventions.into_iter().find_map(|read| read(self, labels)).unwrap_or(Kind::Other)
    }

    fn pod(&self, labels: &mut Labels) -> Option<Kind> {
        let plain = || {
            let uid = self.name.strip_prefix("pod")?;
            Some((class_after_kubepods(self.above.iter().rev().copied())?, uid.into()))
        };
        enter_pod(labels, pod_slice(self.name).or_else(plain)?)
    }

    /// One cgroup holds a pod's VM, and has the id of its sandbox.
    fn kata(&self, labels: &mut Labels) -> Option<Kind> {
        let (kind, id) = match self.above {
            [.., "kata_overhead"] => (Kind::Other, self.name),
            _ => (Kind::Container, self.name.strip_prefix("kata_")?),
        };
        let id = Some(id.trim_start_matches("crio-")).filter(|id| is_hex(id, 64))?;
        enter(labels, kind, ["kata", id, ""])
    }

    fn oci_container(&self, labels: &mut Labels) -> Option<Kind> {
        let runtime_of = |prefix| PREFIXES.iter().find(|(own, _)| *own == prefix).map(|one| one.1);
        if let Some([slice, prefix, id]) = split_systemd_request(self.name) {
            let runtime = runtime_of(prefix)?;
            if pod_slice(slice).and_then(|pod| enter_pod(labels, pod)).is_some() {
                // It counts in its pod, and not in the runtime's service.
                put(labels, UNIT, slice);
            }
            return enter(labels, Kind::Container, [runtime, id, ""]);
        }
        let bare = self.name.strip_suffix(".scope");
        let (runtime, id) = match (self.above, self.name) {
            ([.., "docker"], id) if is_hex(id, 64) => ("docker", id),
            (["default" | "k8s.io" | "moby"], id) => ("containerd", id),
            (_, id) if is_hex(id, 64) => ("", id),
            ([.., "mesos"], id) if is_uuid(id) => ("mesos", id),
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

    /// `ALLOCATION.TASK`, with `.scope` on cgroup v2. A task's name may have dots.
    fn nomad_task(&self, labels: &mut Labels) -> Option<Kind> {
        let name = match self.above {
            [.., "nomad.slice"] | [.., "nomad.slice", "share.slice" | "reserve.slice"] => {
                self.name.strip_suffix(".scope")?
            }
            [.., "nomad"] | [.., "nomad", "share" | "reserve"] => self.name,
            _ => return None,
        };
        let (_, task) = name.split_once('.').filter(|(allocation, _)| is_uuid(allocation))?;
        enter(labels, Kind::Container, ["nomad", "", task])
    }

    /// Fargate, Cloud Foundry and YARN, where the whole name is the id.
    fn platform_container(&self, labels: &mut Labels) -> Option<Kind> {
        let (first, rest) = self.name.split_once(['-', '_'])?;
        let is_yarns = || {
            let numbers = rest.strip_prefix('e').unwrap_or(rest).split('_');
            (4..=5).contains(&numbers.clone().count()) && numbers.clone().all(is_number)
        };
        let runtime = match self.above {
            [.., "ecs"] | [.., "ecs", _] if is_hex(first, 32) && is_number(rest) => "ecs",
            [.., "garden"] | [.., "garden", "good" | "bad"] if is_hex(first, 8) => "garden",
            _ if first == "container" && is_yarns() => "yarn",
            _ => return None,
        };
        enter(labels, Kind::Container, [runtime, self.name, ""])
    }

    fn lxc(&self, labels: &mut Labels) -> Option<Kind> {
        let name = match self.above {
            ["lxc" | "lxc.payload"] => self.name,
            _ => self.name.strip_prefix("lxc.payload.")?,
        };
        enter(labels, Kind::Container, ["lxc", "", name])
    }

    fn proxmox_vm(&self, labels: &mut Labels) -> Option<Kind> {
        let [.., "qemu.slice"] = self.above else { return None };
        let number = self.name.strip_suffix(".scope").filter(|name| is_number(name))?;
        enter(labels, Kind::Vm, ["proxmox", "", number])
    }

    /// libvirt's domains, and whatever else registers with systemd-machined.
    fn machine(&self, labels: &mut Labels) -> Option<Kind> {
        let scope = self.name.strip_prefix("machine-").and_then(|name| name.strip_suffix(".scope"));
        let partition = [".libvirt-qemu", ".libvirt-lxc"].map(|end| self.name.strip_suffix(end));
        let name = unescape_unit(scope.or(partition[0]).or(partition[1])?);
        let words = Vec::from_iter(name.split('-'));
        // The domain's number may follow a user's name.
        let domain =
            words.iter().position(|word| is_number(word)).map(|number| &words[number + 1..]);
        let (kind, runtime, words) = match (words[0], domain.filter(|words| !words.is_empty())) {
            ("qemu", Some(domain)) => (Kind::Vm, "libvirt", domain),
            ("lxc", Some(domain)) => (Kind::Container, "libvirt", domain),
            _ if partition[0].is_some() => (Kind::Vm, "libvirt", &words[..]),
            _ if partition[1].is_some() => (Kind::Container, "libvirt", &words[..]),
            // systemd-vmspawn has put a random 64-bit number first.
            (first, Some(machine)) if is_number(first) && first.len() > 10 => {
                (Kind::Vm, "machined", machine)
            }
            _ if self.above.last() == Some(&"machine.slice") => {
                (Kind::Container, "machined", &words[..])
            }
            _ => return None,
        };
        enter(labels, kind, [runtime, "", &words.join("-")])
    }

    /// systemd-nspawn runs a container in this child of its unit.
    fn nspawn_payload(&self, labels: &mut Labels) -> Option<Kind> {
        let ([.., "machine.slice", unit], "payload") = (self.above, self.name) else { return None };
        let service = || unit.strip_prefix("systemd-nspawn@")?.strip_suffix(".service");
        let scope = unit.strip_suffix(".scope").filter(|_| self.parent == Kind::Other);
        enter(labels, Kind::Container, ["nspawn", "", &unescape_unit(scope.or_else(service)?)])
    }

    /// A job whose cgroup could not be removed is renamed to `ID.orphan`.
    fn pbs_job(&self, labels: &mut Labels) -> Option<Kind> {
        let [.., unit, "jobid"] = self.above else { return None };
        if !unit.ends_with(".service") || !self.name.starts_with(|c: char| c.is_ascii_digit()) {
            return None;
        }
        put(labels, "job_id", self.name.trim_end_matches(".orphan"));
        enter(labels, Kind::Job, ["pbs", "", ""])
    }

    fn service(&self, labels: &mut Labels) -> Option<Kind> {
        match (self.above, self.name) {
            (_, name) if name.ends_with(".service") => {}
            // Talos has no systemd.
            ([.., "podruntime"], "runtime" | "kubelet" | "etcd")
            | (["system"], "runtime" | "apid" | "trustd" | "udevd" | "dashboard") => {
                put(labels, UNIT, self.name);
            }
            _ => return None,
        }
        Some(Kind::Service)
    }

    fn slurm_job(&self, labels: &mut Labels) -> Option<Kind> {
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
