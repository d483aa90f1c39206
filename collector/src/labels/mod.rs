//! The names that people know cgroups by: pods, containers, units and jobs.
//!
//! `path` reads what a path says by itself. The `Directory` adds what the kubelet and the runtimes
//! know. The `Namer` joins the two, and says which cgroups a `Sieve` lets through.

mod directory;
mod kubelet;
mod namer;
mod path;
mod recall;
#[cfg(feature = "runtimes")]
mod runtimes;
mod sieve;

use std::{borrow::Cow, path::PathBuf};

pub use directory::Doorbell;
pub use namer::Namer;
pub use path::{ancestors, lineage, may_be_in_a_directory};
pub use recall::is_label;
use serde::{Deserialize, Serialize};
pub use sieve::{By, Sieve, Wanted};

use crate::{
    error::{Error, Result},
    text::escape_cell,
};

/// The labels that need not be asked for, in the order of their fields.
pub const FIELDS: [&str; 13] = [
    "runtime",
    "container_id",
    "container",
    "image",
    "pod_uid",
    "pod",
    "namespace",
    "qos",
    "unit_name",
    "job_id",
    "step",
    "within",
    KIND,
];
/// With those of `--pod-labels`.
pub const MAX_FIELDS: usize = 256;
pub const KIND: &str = "kind";
/// A row has a field `unit` already, so there systemd's unit goes by this name.
pub const UNIT: &str = "unit_name";

pub const KUBELET_LOGS: &str = "/var/log";

/// What a cgroup is the whole of. Its descendants are [`Kind::Other`], with the same labels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Kind {
    /// A slice, a session, or a part of one of the others.
    #[default]
    Other,
    /// A container.
    Container,
    /// A Kubernetes pod.
    Pod,
    /// A systemd service.
    Service,
    /// A batch job.
    Job,
    /// A virtual machine.
    Vm,
}

impl Kind {
    pub(crate) const ALL: [Self; 6] =
        [Self::Other, Self::Container, Self::Pod, Self::Service, Self::Job, Self::Vm];

    /// As the label `kind` spells it.
    pub fn as_str(self) -> &'static str {
        ["other", "container", "pod", "service", "job", "vm"][self as usize]
    }
}

/// What is known of a cgroup. The values are safe to print.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Labels {
    kind: Kind,
    pairs: Vec<(Cow<'static, str>, Box<str>)>,
}

impl Labels {
    /// What the cgroup itself is.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// One label, by the name of its field in a row, such as `pod`.
    pub fn get(&self, name: &str) -> Option<&str> {
        if name == KIND {
            return Some(self.kind.as_str());
        }
        self.iter().find(|&(own, _)| own == name).map(|(_, value)| value)
    }

    /// Every label that has a value, but for the kind.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.pairs.iter().map(|(name, value)| (&**name, &**value))
    }

    /// `value` is as its source gave it. An empty one is none.
    fn set(&mut self, name: impl Into<Cow<'static, str>>, value: impl AsRef<[u8]>) {
        let name = name.into();
        self.pairs.retain(|(own, _)| *own != name);
        if !value.as_ref().is_empty() {
            self.pairs.push((name, escape_cell(value.as_ref()).into()));
        }
    }

    fn unset(&mut self, names: &[&str]) {
        self.pairs.retain(|(name, _)| !names.contains(&&**name));
    }

    /// Takes from `other` the labels that are missing here.
    fn fill_from(&mut self, other: &Self) {
        for pair in &other.pairs {
            if self.get(&pair.0).is_none() {
                self.pairs.push(pair.clone());
            }
        }
    }

    /// The shortest name by which a person knows the cgroup itself, if it has one.
    pub fn title(&self) -> Option<String> {
        let pod = self.get("namespace").zip(self.get("pod"));
        let pod = pod.map(|(namespace, pod)| format!("{namespace}/{pod}"));
        match (self.kind, pod, self.get("container")) {
            (Kind::Pod, pod, _) => pod,
            (Kind::Container, Some(pod), Some(container)) => Some(format!("{pod}/{container}")),
            (Kind::Container | Kind::Vm, _, Some(container)) => Some(container.into()),
            (Kind::Container, pod, None) => {
                let id = self.get("container_id")?;
                let short = &id[..id.floor_char_boundary(12)];
                Some(format!("{}/{short}", pod.as_deref().or(self.get("runtime"))?))
            }
            (Kind::Job, ..) => Some(format!("job {}", self.get("job_id")?)),
            _ => None,
        }
    }
}

/// Where names are looked up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sources {
    /// The folder that holds `pods` and `containers`, if not the usual one.
    pub kubelet_logs: Option<PathBuf>,
    pub cri: Option<PathBuf>,
    pub docker: Option<PathBuf>,
    /// The keys of the pod labels to take.
    pub pod_labels: Vec<String>,
}

impl Sources {
    /// The names of all the fields that `--names` adds.
    pub fn fields(&self) -> Result<Vec<String>> {
        if !self.pod_labels.is_empty() && self.cri.is_none() && self.docker.is_none() {
            return Err(Error::Setting(
                "only a runtime knows a pod's labels; add --cri SOCKET or --docker SOCKET".into(),
            ));
        }
        let most = MAX_FIELDS - FIELDS.len();
        if self.pod_labels.len() > most {
            return Err(Error::Setting(format!(
                "--pod-labels takes at most {most} keys; give fewer"
            )));
        }
        let mut fields = FIELDS.map(String::from).to_vec();
        for key in &self.pod_labels {
            let field = field_of_pod_label(key);
            // Spreadsheets and SQL take two names that differ in case for one.
            if key.is_empty() || fields.iter().any(|other| other.eq_ignore_ascii_case(&field)) {
                return Err(Error::Setting(format!(
                    "--pod-labels: {key:?} is empty, or would be called {field} like another; drop it"
                )));
            }
            fields.push(field);
        }
        Ok(fields)
    }
}

/// As kube-state-metrics spells it.
pub fn field_of_pod_label(key: &str) -> String {
    format!("label_{}", key.replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
}
