//! The findings as JSON Lines.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::{
    episodes::Stretch,
    finding::{Culprit, Finding},
    wording::{Wording, timestamp},
};
use crate::{
    labels::{self, Labels},
    model::Cause,
};

pub fn render(findings: &[Finding], wording: &Wording, label_names: &BTreeSet<String>) -> String {
    let named = |cgroup: &str, labels: &Labels| {
        let mut object = Map::from_iter([("cgroup".into(), cgroup.into())]);
        for name in labels::FIELDS.into_iter().chain(label_names.iter().map(String::as_str)) {
            object.insert(name.into(), labels.get(name).into());
        }
        object
    };
    let culprit = |own: &Culprit| {
        let blame = json!({"share": own.share, "certainty": own.certainty.as_str()});
        joined(named(&own.cgroup, &own.labels), blame)
    };
    let line = |finding: &Finding| {
        let advice = wording.advice(finding);
        let slowdown = finding.slowdown.map(|own| {
            let share =
                own.share.map(|it| json!({"name": it.name, "usual": it.usual, "now": it.now}));
            json!({"usual": own.usual_ipc, "now": own.ipc, "topdown": share})
        });
        let mut object = named(&finding.cgroup, &finding.labels);
        object.extend(sums(&finding.whole, ["from", "to"]));
        let rest = json!({
            "host": finding.host,
            "cause": finding.verdict.as_str(),
            "verdict": wording.verdict(finding),
            "trouble": finding.trouble.as_ref().map(|own| sums(own, ["began", "ended"])),
            "ipc": slowdown,
            "culprits": Vec::from_iter(finding.culprits.iter().map(culprit)),
            "advice": format!("{} Run next: {}", advice.sentence, advice.command),
            "command": advice.command,
        });
        format!("{}\n", joined(object, rest))
    };
    findings.iter().map(line).collect()
}

fn joined(mut object: Map<String, Value>, more: Value) -> Value {
    object.extend(more.as_object().cloned().unwrap_or_default());
    object.into()
}

fn sums(stretch: &Stretch, [start, end]: [&str; 2]) -> Map<String, Value> {
    let Stretch { span, losses, waits, .. } = stretch;
    let parts = Cause::ALL.map(|cause| (cause.as_str(), losses.part(cause)));
    let fields = [
        (start, format!("{:.3}", timestamp(span.start)).into()),
        (end, format!("{:.3}", timestamp(span.end)).into()),
        ("running_ns", losses.running_ns.into()),
        ("lost_ns", losses.lost_ns().into()),
        ("parts", Value::from_iter(parts)),
        ("runqueue_wait_p99_ns", waits.histogram.p99_ns().into()),
    ];
    fields.into_iter().map(|(name, value)| (name.into(), value)).collect()
}
