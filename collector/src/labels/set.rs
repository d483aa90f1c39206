//! One cgroup's labels.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::text::escape_cell;

/// The built-in labels, in the order of their fields.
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

/// Docker's short id. A shorter prefix of an id could be meant as a name.
pub const SHORT_ID: usize = 12;
pub const FULL_ID: usize = 64;

/// What a cgroup represents. Its descendants are [`Kind::Other`], with the same labels.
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
    pub(super) kind: Kind,
    pub(super) pairs: Vec<(Cow<'static, str>, Box<str>)>,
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

    /// Every label that has a value, except the kind.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.pairs.iter().map(|(name, value)| (&**name, &**value))
    }

    /// `value` is as its source gave it. An empty one is none.
    pub(super) fn set(&mut self, name: impl Into<Cow<'static, str>>, value: impl AsRef<[u8]>) {
        let name = name.into();
        self.pairs.retain(|(own, _)| *own != name);
        if !value.as_ref().is_empty() {
            self.pairs.push((name, escape_cell(value.as_ref()).into()));
        }
    }

    pub(super) fn unset(&mut self, names: &[&str]) {
        self.pairs.retain(|(name, _)| !names.contains(&&**name));
    }

    /// Takes from `other` the labels that are missing here.
    pub(super) fn fill_from(&mut self, other: &Self) {
        for pair in &other.pairs {
            if self.get(&pair.0).is_none() {
                self.pairs.push(pair.clone());
            }
        }
    }

    /// What to call the cgroup at `path` where nothing else says which it is.
    pub(crate) fn name_or_path(&self, path: &str) -> String {
        // Quadlet gives each container a service of its own.
        let is_unnamed_quadlet = self.get("container").is_none()
            && path.rsplit('/').next().is_some_and(|name| name.starts_with("libpod-payload-"));
        let unit = self.get(UNIT);
        match (self.title(), unit) {
            (_, Some(unit)) if is_unnamed_quadlet && unit.ends_with(".service") => unit.into(),
            (Some(title), _) => title,
            (_, Some(unit)) if self.kind == Kind::Service => unit.into(),
            (_, Some(unit)) if path.ends_with(&format!("/{unit}")) => unit.into(),
            _ => path.into(),
        }
    }

    /// A hash is cut as Docker cuts it. Other ids may differ only at their end.
    pub(crate) fn short_id(&self) -> Option<&str> {
        let id = self.get("container_id")?;
        Some(id.get(..SHORT_ID).filter(|_| id.len() == FULL_ID).unwrap_or(id))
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
                let id = self.short_id()?;
                let owner = pod.as_deref().or(self.get("runtime"));
                Some(owner.map_or(id.into(), |owner| format!("{owner}/{id}")))
            }
            (Kind::Job, ..) => Some(format!("job {}", self.get("job_id")?)),
            // The path of a systemd service ends in its name already.
            (Kind::Service, ..) => {
                self.get(UNIT).filter(|unit| !unit.ends_with(".service")).map(Into::into)
            }
            _ => None,
        }
    }
}
