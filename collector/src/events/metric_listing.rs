//! The metrics and metric groups that `-M` takes on a CPU.

use std::collections::BTreeMap;

use super::{
    Catalog, Listed, Origin,
    metrics::BUILTIN_METRICS,
    portable::{GROUPS, PORTABLE},
};

impl Catalog {
    /// `all` adds those of the kernel's tables.
    pub(crate) fn metric_listing(&self, all: bool) -> Vec<Listed> {
        let mut listing = Vec::new();
        for builtin in BUILTIN_METRICS {
            listing.push(Listed::new(builtin.name, Origin::Metric, builtin.formula));
        }
        for portable in PORTABLE {
            let group = portable.group.map(|group| format!("; in {group}")).unwrap_or_default();
            let meaning = format!("{} ({}){group}", portable.description, portable.unit);
            let groups = portable.group.into_iter().map(String::from).collect();
            listing.push(Listed { groups, ..Listed::new(portable.name, Origin::Metric, meaning) });
        }
        for (name, description) in GROUPS {
            listing.push(Listed::new(name, Origin::MetricGroup, description));
        }
        let Some(tables) = all.then(|| self.vendor.tables().ok()?).flatten() else {
            return listing;
        };
        let mut groups = BTreeMap::<&str, Vec<&str>>::new();
        for metric in tables.metrics() {
            let listed = Listed::new(&metric.name, Origin::TableMetric, &metric.description);
            listing.push(Listed { groups: metric.groups.clone(), ..listed });
            for group in &metric.groups {
                groups.entry(group).or_default().push(&metric.name);
            }
        }
        for (name, members) in groups {
            listing.push(Listed::new(name, Origin::TableMetricGroup, members.join(", ")));
        }
        listing
    }
}
