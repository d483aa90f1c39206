//! Totals as rows with the fields of a stored run. A comparison's rows also have the field `side`.

use std::sync::Arc;

use anyhow::Result;

use super::totals::{Summary, Total, push_unique};
use crate::{
    model::Report,
    output::{Format, Writer},
};

const SIDE: &str = "side";

/// Each total as a report, with its host. There is at least one, so that a header is written.
fn reports(summaries: &[Summary]) -> Vec<(Report, &str)> {
    let mut fields = Vec::new();
    for total in summaries.iter().filter_map(|summary| summary.totals.first()) {
        for name in total.report.label_names() {
            push_unique(&mut fields, name);
        }
    }
    if summaries.len() > 1 {
        fields.push(SIDE.into());
    }
    let fields: Arc<[String]> = fields.into();

    let mut reports = Vec::new();
    for (summary, side) in summaries.iter().zip(["A", "B"]) {
        for Total { group, hosts, report } in &summary.totals {
            let host = if summary.hosts.len() == 1 { &hosts[0] } else { &group.host };
            reports.push((report.clone().relabelled(fields.clone(), (SIDE, side)), &**host));
        }
    }
    if reports.is_empty() {
        reports.push((Report::without_rows(summaries[0].events.clone()), ""));
    }
    // The first report decides which fields all rows have.
    if summaries.iter().any(|summary| summary.events.has_errors()) {
        let events = &mut reports[0].0.events;
        *events = Arc::new((**events).clone().with_errors(true));
    }
    if reports.iter().any(|(report, _)| report.has_waits()) {
        reports[0].0.waits.get_or_insert_default();
    }
    reports
}

pub fn to_text(summaries: &[Summary], format: Format) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes, format);
    for (report, host) in reports(summaries) {
        writer.set_host(host);
        writer.write(&report)?;
    }
    Ok(bytes)
}

#[cfg(feature = "parquet")]
pub fn to_parquet(summaries: &[Summary]) -> Result<Vec<u8>> {
    let reports = reports(summaries);
    // The file names a kernel and a CPU model only if all inputs agree on them.
    let mut origins = summaries.iter().flat_map(|summary| &summary.origins);
    let origin = origins.next().filter(|&first| origins.all(|other| other == first));
    let origin = origin.cloned().unwrap_or_default();

    let mut bytes = Vec::new();
    let mut encoder = crate::output::parquet::Encoder::new(&mut bytes, &reports[0].0, &origin)?;
    for (report, host) in &reports {
        encoder.write(report, host)?;
    }
    encoder.finish()?;
    Ok(bytes)
}
