//! Which rows are wanted, and the group that each is added to.
//!
//! A group that is one cgroup has that cgroup's rows, descendants included. Any other has only what
//! is each row's own, so that a child and its parent are not both counted.

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;

use super::args::Args;
use crate::{
    Cpu, IDLE, Labels,
    cgroups::{CgroupRequest, Depth, Value, read_list},
    error::Failure,
    labels::{self, StoredFilter, field_of_pod_label, is_label, lineage},
    model::{Count, Report, Row, Status},
    output::Origin,
    text::{escape_os, nearest, suggest},
};

pub const HOST: &str = "host";
pub const CGROUP: &str = "cgroup";
pub const CPU: &str = "cpu";
pub const CPU_MODEL: &str = "cpu_model";
const KERNEL: &str = "kernel";
const NOT_LABELS: [&str; 5] = [HOST, CGROUP, CPU, CPU_MODEL, KERNEL];

/// What it is not grouped by is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Group {
    pub host: Arc<str>,
    /// In the order of [`Grouping::names`].
    pub names: Vec<Box<str>>,
    /// `(idle)` is a group of its own whatever the fields, since it is no part of any cgroup.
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
    /// In this report, and in the last.
    shown: [Verdicts; 2],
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
                "for a pod's label write {}, else one of {all}",
                field_of_pod_label(text.trim_start_matches("label_"))
            );
            return Err(Failure::usage(format!(
                "cannot group by {}; {}",
                escape_os(text),
                suggest(nearest(text, known), &hint)
            )));
        }
    }))
}

impl Grouping {
    pub fn new(args: &Args) -> Result<Self> {
        let mut fields = Vec::new();
        let usual = if args.compare.is_empty() { &[HOST, CGROUP][..] } else { &[CGROUP] };
        let usual = usual.iter().copied().filter(|_| args.group_by.is_empty());
        for text in
            args.group_by.iter().map(String::as_str).chain(usual).chain(args.per_cpu.then_some(CPU))
        {
            fields.extend(field(text)?.filter(|field| !fields.contains(field)));
        }
        let mut values: Vec<_> = args.cgroups.iter().cloned().map(Value::new).collect();
        for file in &args.cgroups_from {
            values.extend(read_list(file)?);
        }
        // The names to group by are those of the rows below a chosen one.
        let depth =
            args.depth.or((!fields.iter().any(|field| field == CGROUP)).then_some(Depth::ALL));
        let request = CgroupRequest {
            values,
            excluded: args.exclude.clone(),
            depth,
            ..CgroupRequest::default()
        };

        Ok(Self {
            names: fields
                .iter()
                .filter(|field| ![HOST, CGROUP, CPU].contains(&field.as_str()))
                .cloned()
                .collect(),
            fields,
            filter: StoredFilter::new(request.resolve_for_stored_rows()?, args.chosen.matchers()?),
            shown: Default::default(),
        })
    }

    pub fn has(&self, field: &str) -> bool {
        self.fields.iter().any(|own| own == field)
    }

    fn is_shown(&mut self, row: Row<'_>) -> bool {
        let (path, labels) = row.shared();
        let (labels, [now, before]) = (labels.cloned().unwrap_or_default(), &mut self.shown);
        let kept = now.get(path).or(before.get(path)).filter(|(then, _)| *then == labels);
        let is_shown =
            kept.map_or_else(|| self.filter.shows(path, &labels), |&(_, is_shown)| is_shown);
        now.insert(path.clone(), (labels, is_shown));
        is_shown
    }

    /// Drops the rows that are not wanted, and gives what each other adds to its group.
    pub fn split(
        &mut self,
        report: &mut Report,
        (host, origin): (&Arc<str>, &Origin),
        mut add: impl FnMut(Group, Row<'_>, &[Count]) -> Result<()>,
    ) -> Result<()> {
        self.shown.swap(0, 1);
        self.shown[0].clear();
        report.keep(|row| self.is_shown(row));
        let [by_host, by_cgroup, by_cpu] = [HOST, CGROUP, CPU].map(|field| self.has(field));
        let (own, nobody) = ((!by_cgroup).then(|| own_parts(report)), Arc::<str>::default());
        for (index, row) in report.rows().enumerate() {
            let name = |field: &String| match field.as_str() {
                CPU_MODEL => origin.cpu_model.as_deref(),
                KERNEL => origin.kernel.as_deref(),
                _ => row.labels()?.get(field),
            };
            let group = Group {
                host: if by_host { host } else { &nobody }.clone(),
                names: self.names.iter().map(|field| name(field).unwrap_or("").into()).collect(),
                cgroup: if by_cgroup || row.cgroup() == IDLE { row.shared().0 } else { &nobody }
                    .clone(),
                pid: row.pid().filter(|_| by_cgroup),
                cpu: row.cpu().filter(|_| by_cpu),
            };
            add(group, row, own.as_ref().map_or(row.counts(), |own| &own[index]))?;
        }
        Ok(())
    }

    /// The globs that have matched nothing. A plain name that has not is an error.
    pub fn unmatched(&self) -> Result<Vec<String>> {
        Ok(self.filter.unmatched()?)
    }
}

/// For each row, the counts that are in no other. Only the value's part is stored.
fn own_parts(report: &Report) -> Vec<Vec<Count>> {
    let busy = || report.rows().enumerate().filter(|(_, row)| !row.is_at_rest());
    let places: HashMap<_, _> =
        busy().map(|(index, row)| ((row.cgroup(), row.cpu()), index)).collect();
    let mut parts: Vec<_> = report.rows().map(|row| row.counts().to_vec()).collect();
    for (_, row) in busy() {
        let mut above = lineage(row.cgroup()).skip(1);
        let Some(&parent) = above.find_map(|path| places.get(&(path, row.cpu()))) else { continue };
        for (own, child) in parts[parent].iter_mut().zip(row.counts()) {
            own.count = own.count.saturating_sub(child.count);
            own.enabled_ns = own.enabled_ns.saturating_sub(child.enabled_ns);
            own.running_ns = own.running_ns.saturating_sub(child.running_ns);
        }
    }
    for own in parts.iter_mut().flatten().filter(|own| own.status != Status::NotSupported) {
        own.value = own.self_value;
        // It was a descendant's counter that took turns.
        if own.running_ns == own.enabled_ns && own.value.unwrap_or(0) == own.count {
            (own.value, own.self_value, own.status) =
                (Some(own.count), Some(own.count), Status::Counted);
        }
    }
    parts
}
