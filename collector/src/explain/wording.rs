//! A finding in sentences, which are the same in the terminal, in JSON and on the page.

use jiff::{Timestamp, tz::TimeZone};

use super::finding::{Culprit, Finding};
use crate::{
    labels::{Kind, Labels, UNIT},
    model::{Cause, Losses, Verdict},
    output::numbers::{self, shown},
    report::Span,
};

/// More are in the JSON.
pub const CULPRITS: usize = 3;

/// What the words depend on, besides the finding.
#[derive(Clone, Default)]
pub struct Wording {
    pub is_live: bool,
    /// The stored run, as a word for the shell, if there is just one.
    pub store: Option<String>,
    pub has_several_hosts: bool,
}

pub struct Advice {
    pub sentence: String,
    pub command: String,
}

pub fn time(ns: u64) -> String {
    shown(numbers::time, ns)
}

pub fn timestamp(ns: i64) -> Timestamp {
    Timestamp::from_nanosecond(ns.into()).unwrap_or_default()
}

/// In the local zone.
pub fn clock(ns: i64, pattern: &str) -> String {
    timestamp(ns).to_zoned_datetime(TimeZone::system()).strftime(pattern).to_string()
}

pub fn shell_word(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-+:@%".contains(c);
    if text.chars().all(is_plain) {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

/// The shortest options that select a cgroup.
fn selection(path: &str, labels: &Labels) -> String {
    let id = labels.short_id();
    let unit = labels.get(UNIT).filter(|unit| path.strip_prefix("/system.slice/") == Some(unit));
    let (option, value) = match (labels.kind(), labels.title(), id, unit) {
        (Kind::Pod, Some(name), ..) if labels.get("pod_uid").is_some() => ("--pod", name),
        (Kind::Container, _, Some(id), _) => ("--container", id.into()),
        (Kind::Service, _, _, Some(unit)) if !unit.contains('\\') => ("--unit", unit.into()),
        _ => ("--cgroups", path.into()),
    };
    format!("{option} {}", shell_word(&value))
}

fn culprit_name(culprit: &Culprit) -> String {
    if &*culprit.cgroup == "/" { "the tasks in the root cgroup".into() } else { culprit.name() }
}

fn percent(part: u64, losses: &Losses) -> String {
    let all = losses.running_ns as f64 + losses.lost_ns() as f64;
    format!("{:.0}%", 100.0 * part as f64 / all.max(1.0))
}

impl Wording {
    pub fn name(&self, finding: &Finding) -> String {
        match self.has_several_hosts {
            true => format!("{} on {}", finding.name(), finding.host),
            false => finding.name(),
        }
    }

    pub fn verdict(&self, finding: &Finding) -> String {
        let name = self.name(finding);
        let stretch = finding.explained();
        let losses = &stretch.losses;
        let lost = |part| format!("{name} lost {} of its time", percent(part, losses));
        let cause = match finding.verdict {
            Verdict::Lost(cause) => cause,
            Verdict::Healthy if losses.running_ns == 0 => return format!("{name} did not run."),
            Verdict::Healthy => return format!("{name} lost little time: nothing holds it back."),
            Verdict::Unknown if finding.trouble.is_some() => {
                let lost = lost(losses.unsplit_ns);
                return format!("{lost} waiting for a CPU, but behind what was not recorded.");
            }
            Verdict::Unknown => {
                return format!(
                    "Whether {name} lost time is unknown: not every cause was measured."
                );
            }
        };
        let lost = lost(losses.measured(cause));
        let first = finding.culprits.first();
        let suspect = first.map(|own| format!(", possibly because of {}", culprit_name(own)));
        let suspect = suspect.unwrap_or_default();
        match cause {
            Cause::CpuNeighbour => match first.filter(|first| first.share > 0.5) {
                Some(first) => format!("{lost} waiting for a CPU behind {}.", culprit_name(first)),
                None => format!("{lost} waiting for a CPU behind several other cgroups."),
            },
            Cause::OwnThreads => format!("{lost} waiting for a CPU behind its own threads."),
            Cause::Quota => format!("{lost} throttled by a CPU quota."),
            Cause::Io if first.is_none() && stretch.has_hit_its_limit => {
                format!("{lost} waiting for block I/O, while it was at its own memory limit.")
            }
            Cause::Io => format!("{lost} waiting for block I/O{suspect}."),
            Cause::Memory if stretch.has_hit_its_limit => {
                format!("{lost} at its own memory limit.")
            }
            Cause::Memory => format!("{lost} to a shortage of memory{suspect}."),
            Cause::Steal => format!("{lost} to the hypervisor, which took its CPU away."),
            Cause::SlowerCpu => format!("{lost} to a fall in its IPC{suspect}."),
        }
    }

    /// Pairs of a heading and a text. The advice is not among them.
    pub fn details(&self, finding: &Finding) -> Vec<(&'static str, String)> {
        let stretch = finding.explained();
        let losses = &stretch.losses;
        let mut details = vec![("when", self.when(finding))];

        let mut parts = Vec::from_iter(Cause::ALL.map(|own| (own.as_str(), losses.measured(own))));
        parts.push(("waiting for a CPU", losses.unsplit_ns));
        parts.retain(|&(_, part)| part > losses.lost_ns() / 100);
        parts.sort_by_key(|&(_, part)| std::cmp::Reverse(part));
        let parts = Vec::from_iter(parts.iter().map(|(name, ns)| format!("{name} {}", time(*ns))));
        let mut spent = format!("ran {}, lost {}", time(losses.running_ns), time(losses.lost_ns()));
        if !parts.is_empty() {
            spent += &format!(" ({})", parts.join(", "));
        }
        details.push(("time", spent));

        if let Some(p99_ns) = stretch.waits.histogram.p99_ns() {
            details.push(("CPU waits", format!("p99 {}", time(p99_ns))));
        }
        if let Some(slowdown) = finding.slowdown {
            let mut text = format!("fell from {:.2} to {:.2}", slowdown.usual_ipc, slowdown.ipc);
            if let Some(share) = slowdown.share {
                text +=
                    &format!("; {} rose from {:.0}% to {:.0}%", share.name, share.usual, share.now);
            }
            details.push(("IPC", text));
        }
        if let Some(first) = finding.culprits.first() {
            let culprit =
                |own: &Culprit| format!("{} {:.0}%", culprit_name(own), 100.0 * own.share);
            let all = Vec::from_iter(finding.culprits.iter().take(CULPRITS).map(culprit));
            details
                .push(("to blame", format!("{} ({})", all.join(", "), first.certainty.as_str())));
        }
        let missing = Cause::ALL.into_iter().filter(|&cause| losses.part(cause).is_none());
        let missing = Vec::from_iter(missing.map(Cause::as_str));
        if !missing.is_empty() {
            details.push(("not measured", missing.join(", ")));
        }
        details
    }

    fn when(&self, finding: &Finding) -> String {
        let Span { start, end, .. } = finding.explained().span;
        let whole = finding.whole.span;
        let is_one_day = clock(start, "%F") == clock(end, "%F");
        let mut text = format!(
            "{} to {}",
            clock(start, if self.is_live { "%T" } else { "%F %T" }),
            clock(end, if is_one_day { "%T %Z" } else { "%F %T %Z" })
        );
        let is_all = start <= whole.start && end >= whole.end;
        if finding.trouble.is_some() && !self.is_live {
            text += match (start <= whole.start, end >= whole.end) {
                (true, true) => ", which is the whole time range",
                (true, false) => "; it was under way when the time range began",
                (false, true) => "; it was still going on when the time range ended",
                (false, false) => "",
            };
        }
        if finding.episodes > 1 && !is_all {
            text += &format!("; the worst of {} such periods", finding.episodes);
        }
        text
    }

    pub fn advice(&self, finding: &Finding) -> Advice {
        let own = selection(&finding.cgroup, &finding.labels);
        let stretch = finding.explained();
        let first = finding.culprits.first();
        let culprit = first.map(culprit_name);
        let profile = |selection: &str| format!("collector profile {selection} -d 10s");
        let count = |events: &str| format!("collector -e {events} -d 10s");
        let (sentence, command) = match (finding.verdict, culprit) {
            (Verdict::Healthy, _) => (
                "If it is slow, look at its own code, and at the locks and servers that it waits for"
                    .into(),
                profile(&own),
            ),
            (Verdict::Unknown, _) if self.is_live => {
                ("This kernel does not show every cause".into(), "collector doctor".into())
            }
            (Verdict::Unknown, _) => (
                "Store with --neighbours from now on, and measure on that host meanwhile".into(),
                format!("collector explain {own}"),
            ),
            (Verdict::Lost(Cause::CpuNeighbour), culprit) => (
                format!(
                    "Raise its CPU weight or request, or limit or move {}",
                    culprit.unwrap_or("some of the other cgroups".into())
                ),
                first.map_or("collector top".into(), |first| {
                    profile(&selection(&first.cgroup, &first.labels))
                }),
            ),
            (Verdict::Lost(Cause::OwnThreads), _) => {
                ("Give it more CPUs, or have it run fewer threads at once".into(), profile(&own))
            }
            (Verdict::Lost(Cause::Quota), _) => (
                "Raise its CPU limit or its parent's, or have it use less CPU".into(),
                profile(&own),
            ),
            (Verdict::Lost(Cause::Io), culprit) => (
                match culprit {
                    Some(culprit) => format!("If {culprit} uses the same disk, limit its I/O"),
                    None if stretch.has_hit_its_limit => {
                        "Raise its memory limit, since it may be reading what it could not cache".into()
                    }
                    None => "No neighbour did much I/O, so check its disk and its own I/O limit".into(),
                },
                format!("{} --off-cpu", profile(&own)),
            ),
            (Verdict::Lost(Cause::Memory), _) if stretch.has_hit_its_limit => (
                "Raise its memory limit, or have it use less memory".into(),
                format!("{} -e page-faults", profile(&own)),
            ),
            (Verdict::Lost(Cause::Memory), culprit) => (
                format!(
                    "The host or a parent cgroup is short of memory, so limit or move {}",
                    culprit.unwrap_or("what uses most".into())
                ),
                count("memory-stall,page-faults,major-faults"),
            ),
            (Verdict::Lost(Cause::Steal), _) => (
                "Move the virtual machine to a host that is less busy, or to dedicated CPUs".into(),
                format!("{} --cgroups / --per-cpu", count("cpu-clock,steal-time")),
            ),
            (Verdict::Lost(Cause::SlowerCpu), _) => (
                "Either its work has changed, or it shares caches, cores or memory bandwidth".into(),
                format!("collector -M ipc,topdown,cache {own} -d 10s"),
            ),
        };
        // What has ended cannot be measured again, but it can be played back.
        let has_ended = stretch.span.end < finding.whole.span.end;
        let command = match &self.store {
            Some(store) if has_ended && !self.has_several_hosts => {
                format!("collector top {store} --from {:.0}", timestamp(stretch.span.start))
            }
            _ => command,
        };
        Advice { sentence: sentence + ".", command }
    }
}
