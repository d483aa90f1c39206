//! Which rows are wanted, and the group that each is added to.
//!
//! A group that is one cgroup gets that cgroup's counts, descendants included. Any other group gets
//! only each row's own part, so that a child's counts are not added again with its parent's.

use std::{borrow::Cow, collections::HashMap, sync::Arc};

use anyhow::Result;

use super::options::Options;
use crate::{
    cgroups::{CgroupRequest, Depth, IDLE, lineage},
    error::Failure,
    host::cpus::Cpu,
    labels::{self, Labels, StoredFilter, field_of_pod_label, is_label},
    model::{Count, Report, Row, Status, Sum},
    output::Origin,
    text::{escape_os, nearest, suggest},
};

pub const HOST: &str = "host";
pub const CGROUP: &str = "cgroup";
pub const CPU: &str = "cpu";
pub const CPU_MODEL: &str = "cpu_model";
const KERNEL: &str = "kernel";
const NOT_LABELS: [&str; 5] = [HOST, CGROUP, CPU, CPU_MODEL, KERNEL];

/// The fields that are not grouped by are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Group {
    pub host: Arc<str>,
    /// In the order of [`Grouping::names`].
    pub names: Vec<Box<str>>,
    /// `(idle)` and `(host)` are groups of their own whatever the fields, since they are not part
    /// of any cgroup.
    pub cgroup: Arc<str>,
    pub pid: Option<u32>,
    pub cpu: Option<Cpu>,
}

/// Whether each cgroup is shown, while it has these labels.
type Verdicts = HashMap<Arc<str>, (Arc<Labels>, bool)>;

#[derive(Clone)]
pub struct Grouping {
    fields: Vec<String>,
    /// The fields that a row has only with `--names`, or not at all.
    pub names: Vec<String>,
    filter: StoredFilter,
    /// Those of this report, and of the previous one. Older ones are forgotten.
    verdicts: Verdicts,
    previous_verdicts: Verdicts,
}

fn field(text: &str) -> Result<Option<String>, Failure> {
    let text = text.trim();
    let known = NOT_LABELS.into_iter().chain(labels::FIELDS);
    Ok(Some(match text.to_lowercase().as_str() {
        "event" => return Ok(None),
        "pid" => CGROUP.into(),
        "unit" => labels::UNIT.into(),
        name if known.clone().any(|known| known == name) => name.into(),
        _ if is_label(text) => text.into(),
        _ => {
            let all = known.clone().collect::<Vec<_>>().join(", ");
            let hint = format!(
                "write {} for a pod's label, or use one of {all}",
                field_of_pod_label(text.trim_start_matches("label_"))
            );
            return Err(Failure::usage(format!("cannot group by {}", escape_os(text)))
                .with_hint(suggest(nearest(text, known), &hint)));
        }
    }))
}

impl Grouping {
    pub fn new(options: &Options) -> Result<Self> {
        let mut wanted = Vec::from_iter(options.group_by.iter().map(String::as_str));
        if wanted.is_empty() {
            let is_comparison = options.inputs.len() > 1;
            wanted = if is_comparison { vec![CGROUP] } else { vec![HOST, CGROUP] };
        }
        if options.per_cpu {
            wanted.push(CPU);
        }
        let mut fields = Vec::new();
        for text in wanted {
            if let Some(field) = field(text)?
                && !fields.contains(&field)
            {
                fields.push(field);
            }
        }
        let mut request: CgroupRequest = options.cgroups.clone();
        // The names to group by are in the rows below a selected cgroup.
        if !fields.iter().any(|field| field == CGROUP) {
            request.depth.get_or_insert(Depth::ALL);
        }

        Ok(Self {
            names: fields
                .iter()
                .filter(|field| ![HOST, CGROUP, CPU].contains(&field.as_str()))
                .cloned()
                .collect(),
            fields,
            filter: StoredFilter::new(request.resolve_for_stored_rows()?, options.matchers.clone()),
            verdicts: Verdicts::new(),
            previous_verdicts: Verdicts::new(),
        })
    }

    pub fn has(&self, field: &str) -> bool {
        self.fields.iter().any(|own| own == field)
    }

    fn is_shown(&mut self, row: Row<'_>) -> bool {
        let (path, labels) = row.shared();
        let labels = labels.cloned().unwrap_or_default();
        let kept = self.verdicts.get(path).or(self.previous_verdicts.get(path));
        let kept = kept.filter(|(then, _)| *then == labels);
        let is_shown =
            kept.map_or_else(|| self.filter.shows(path, &labels), |&(_, is_shown)| is_shown);
        self.verdicts.insert(path.clone(), (labels, is_shown));
        is_shown
    }

    /// Drops the rows that are not selected, and calls `add` with each other row, its group, and
    /// the counts that it adds to that group.
    pub fn split(
        &mut self,
        report: &mut Report,
        (host, origin): (&Arc<str>, &Origin),
        mut add: impl FnMut(Group, Row<'_>, &[Count]) -> Result<()>,
    ) -> Result<()> {
        std::mem::swap(&mut self.verdicts, &mut self.previous_verdicts);
        self.verdicts.clear();
        report.keep(|row| self.is_shown(row));
        let [by_host, by_cgroup, by_cpu] = [HOST, CGROUP, CPU].map(|field| self.has(field));
        let own = (!by_cgroup).then(|| own_parts(report));
        let empty = Arc::<str>::default();
        for (index, row) in report.rows().enumerate() {
            let name = |field: &String| match field.as_str() {
                CPU_MODEL => origin.cpu_model.as_deref(),
                KERNEL => origin.kernel.as_deref(),
                _ => row.labels()?.get(field),
            };
            let group = Group {
                host: if by_host { host } else { &empty }.clone(),
                names: self.names.iter().map(|field| name(field).unwrap_or("").into()).collect(),
                cgroup: if by_cgroup || row.cgroup() == IDLE || row.is_host() {
                    row.shared().0
                } else {
                    &empty
                }
                .clone(),
                pid: row.pid().filter(|_| by_cgroup),
                cpu: row.cpu().filter(|_| by_cpu),
            };
            add(group, row, own.as_ref().map_or(row.counts(), |own| &own[index]))?;
        }
        Ok(())
    }

    /// Warnings for the globs that have matched nothing. For a plain name, that is an error.
    pub fn unmatched(&self) -> Result<Vec<String>> {
        Ok(self.filter.unmatched()?)
    }
}

/// For each row, its counts without those of the rows below it. Only `value` has that part stored.
fn own_parts(report: &Report) -> Vec<Vec<Count>> {
    let busy = || report.rows().enumerate().filter(|(_, row)| !row.is_at_rest());
    let indices: HashMap<_, _> =
        busy().map(|(index, row)| ((Cow::from(row.cgroup()), row.cpu()), index)).collect();
    let mut parts: Vec<_> = report.rows().map(|row| row.counts().to_vec()).collect();
    let mut children = HashMap::<usize, Vec<Sum>>::new();
    for (_, row) in busy() {
        let mut above = lineage(row.cgroup()).skip(1);
        let Some(&parent) = above.find_map(|path| indices.get(&(path, row.cpu()))) else {
            continue;
        };
        let sums =
            children.entry(parent).or_insert_with(|| vec![Sum::default(); row.counts().len()]);
        for (sum, &count) in sums.iter_mut().zip(row.counts()) {
            sum.add(count);
        }
    }
    for (parent, sums) in children {
        for (own, below) in parts[parent].iter_mut().zip(sums) {
            own.count = own.count.saturating_sub(below.count);
            own.enabled_ns = own.enabled_ns.saturating_sub(below.enabled_ns);
            own.running_ns = own.running_ns.saturating_sub(below.running_ns);
            let squared_error = Sum::from(*own).squared_error.saturating_sub(below.squared_error);
            own.error = Sum { squared_error, ..below }.error();
        }
    }
    for own in parts.iter_mut().flatten().filter(|own| own.status != Status::NotSupported) {
        own.value = own.self_value;
        // Only a descendant's count was an estimate, so this part is exact.
        if own.error == 0 && own.running_ns == own.enabled_ns && own.value.unwrap_or(0) == own.count
        {
            own.value = Some(own.count);
            own.self_value = Some(own.count);
            own.status = Status::Counted;
        }
    }
    parts
}
