//! The options about names, resolved.

use std::path::PathBuf;

use super::{FIELDS, MAX_FIELDS, Matcher, WorkloadRules};
use crate::error::{Failure, Result};

/// Which labels select cgroups, where labels come from, and whether the output has them.
#[derive(Clone, Debug, Default)]
pub struct LabelSpec {
    pub matchers: Vec<Matcher>,
    pub sources: Sources,
    /// `--names`
    pub as_fields: bool,
}

/// Where names are looked up.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// The directory that holds `pods` and `containers`, if not the usual one.
    pub kubelet_logs: Option<PathBuf>,
    pub cri: Option<PathBuf>,
    pub docker: Option<PathBuf>,
    /// The keys of the pod labels to take.
    pub pod_labels: Vec<String>,
    pub workloads: WorkloadRules,
}

impl Sources {
    /// The names of all the fields that `--names` adds.
    pub fn fields(&self) -> Result<Vec<String>> {
        if !self.pod_labels.is_empty() && self.cri.is_none() && self.docker.is_none() {
            return Err(Failure::usage("only the container runtime knows a pod's labels")
                .with_hint("add --cri SOCKET or --docker SOCKET"));
        }
        let most = MAX_FIELDS - FIELDS.len();
        if self.pod_labels.len() > most {
            return Err(Failure::usage(format!("--pod-labels takes at most {most} keys"))
                .with_hint("give fewer"));
        }
        let mut fields = FIELDS.map(String::from).to_vec();
        for key in &self.pod_labels {
            let field = field_of_pod_label(key);
            // Spreadsheets and SQL take two names that differ in case for one.
            if key.is_empty() || fields.iter().any(|other| other.eq_ignore_ascii_case(&field)) {
                return Err(Failure::usage(format!(
                    "--pod-labels: {key:?} is empty, or would be called {field} like another"
                ))
                .with_hint("remove it"));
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
