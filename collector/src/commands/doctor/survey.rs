//! The checks that look at the machine and count nothing.

use super::{
    Finding,
    Verdict::{Fail, Note, Skipped},
};
use crate::{
    cgroups::{CgroupId, Hierarchy},
    events::{Catalog, EventSet, pmu::Pmu},
    host::{cpus::CpuSet, has_nmi_watchdog, privilege::Privilege},
    kernel::{
        bpf::{Offsets, Pins},
        counting::Abilities,
        perf::{Attr, gets_scheduled},
    },
    text::{escape, escape_os},
};

pub fn findings() -> Vec<Finding> {
    let privilege = Privilege::of_this_process();
    let may_try = privilege.obstacle().is_none();
    let hierarchies =
        Hierarchy::all().and_then(|all| Ok((Hierarchy::usual(&all)?.clone(), all.len() - 1)));
    let mut findings = vec![kernel(may_try)];
    findings.extend(permissions(&privilege));
    match hierarchies {
        Ok((hierarchy, others)) => findings.extend([cgroups(&hierarchy, others), btf(&hierarchy)]),
        Err(error) => findings.push(Finding::from_error("cgroups", Fail, error)),
    }
    match CpuSet::online() {
        Ok(online) => {
            findings.push(cpus(&online));
            findings.extend(pmus(&online, may_try));
        }
        Err(error) => findings.push(Finding::from_error("cpus", Fail, error)),
    }
    findings.extend(pins());
    findings
}

/// Only if a daemon has left its counters pinned, which nothing else shows.
fn pins() -> Option<Finding> {
    let left = Pins::count_left();
    let finding =
        Finding::ok("pins", format!("daemons that have ended and still hold counters: {left}"));
    (left > 0).then(|| finding.but(Note, "start them again, or run `collector serve --release`"))
}

fn kernel(may_try: bool) -> Finding {
    let system = rustix::system::uname();
    let release = escape(system.release().to_bytes());
    let mut numbers =
        release.split(|c: char| !c.is_ascii_digit()).map(|number| number.parse().unwrap_or(0));
    let version: [u32; 2] = [(); 2].map(|()| numbers.next().unwrap_or(0));
    let name = format!("Linux {release} on {}", escape(system.machine().to_bytes()));
    if may_try && !Abilities::reads_times() {
        let detail = format!("{name}, where BPF cannot read a counter's times");
        return Finding::ok("kernel", detail)
            .but(Note, "none is needed: clocks stand in, for one more read in each group");
    }
    // Only a note: distributions port features back, and the count below decides.
    Finding::ok("kernel", name).but_if(version < [5, 10], Note, "use Linux 5.10 or later")
}

fn permissions(privilege: &Privilege) -> [Finding; 4] {
    let unlocked = Privilege { lockdown: None, ..privilege.clone() };
    let capabilities = match unlocked.obstacle() {
        Some(obstacle) => Finding::from_error("privileges", Fail, obstacle),
        None => Finding::ok(
            "privileges",
            if privilege.is_admin() { "CAP_SYS_ADMIN" } else { "CAP_BPF and CAP_PERFMON" },
        ),
    };
    let paranoid = match privilege.paranoid {
        None => Finding::ok("perf_event_paranoid", "there is no such sysctl").but(Note, "mount /proc/sys, and use a kernel with CONFIG_PERF_EVENTS"),
        Some(level) => Finding::ok("perf_event_paranoid", level.to_string()).with("level", level).but_if(
            level > 2 && !privilege.is_admin(),
            Note,
            "above 2, Debian's and Ubuntu's kernels want CAP_SYS_ADMIN; grant that, or run `sysctl kernel.perf_event_paranoid=2`",
        ),
    };
    let mode = privilege.lockdown.as_deref();
    let lockdown = Finding::ok("lockdown", mode.unwrap_or("not reported")).but_if(
        mode == Some("confidentiality"),
        Fail,
        "boot with lockdown=integrity",
    );
    let seccomp = Finding::ok(
        "seccomp",
        if privilege.seccomp { "a filter is in force" } else { "no filter" },
    );
    [
        capabilities,
        paranoid,
        lockdown,
        seccomp.but_if(privilege.seccomp, Note, "it must allow bpf and perf_event_open"),
    ]
}

fn cgroups(hierarchy: &Hierarchy, others: usize) -> Finding {
    let mut count = 1;
    match hierarchy.open().and_then(|top| top.walk(|_| count += 1).map(|_| top.id)) {
        Err(error) => Finding::from_error("cgroups", Fail, error),
        Ok(top) => {
            let beside = if others > 0 {
                format!(", beside {others} other cgroup mounts")
            } else {
                String::new()
            };
            let finding = Finding::ok("cgroups", format!("{count} in {hierarchy}{beside}"))
                .with("cgroups", count);
            finding
                .but_if(count > crate::DEFAULT_MAX_CGROUPS, Note, format!("run with --max-cgroups {}", 2 * count))
                .but_if(top != CgroupId::ROOT, Note, "only a part of the host is visible; to name the rest, use the host's cgroup namespace and mount")
        }
    }
}

fn btf(hierarchy: &Hierarchy) -> Finding {
    match Offsets::find(hierarchy, false) {
        Ok(Offsets::WithBtf { .. }) => Finding::ok("btf", "describes all that the hook reads"),
        Ok(Offsets::WithoutBtf { reason, .. }) => Finding::ok("btf", reason).but(Note, "counting works, at more cost and with looser moves; use a kernel with CONFIG_DEBUG_INFO_BTF"),
        Err(error) => Finding::from_error("btf", Fail, error),
    }
}

fn cpus(online: &CpuSet) -> Finding {
    let isolated = CpuSet::isolated();
    let finding = Finding::ok("cpus", format!("{online} online")).with("online", online.len());
    finding.but_if(
        !isolated.is_empty(),
        Note,
        format!(
            "reports interrupt the isolated CPU {isolated}; -C {} keeps it undisturbed",
            online.without(&isolated)
        ),
    )
}

fn pmus(online: &CpuSet, may_try: bool) -> Vec<Finding> {
    let catalog = Catalog::of_this_machine();
    let findings: Vec<_> =
        catalog.cores().map(|pmu| counters(&catalog, pmu, online, may_try)).collect();
    if findings.is_empty() {
        let hint = "software events and tracepoints work; for cycles, have the hypervisor expose the PMU, or use bare metal";
        return vec![Finding::ok("pmu", "there is no hardware PMU").but(Note, hint)];
    }
    findings
}

/// How many counters are free, by the largest group of one event that gets scheduled.
fn counters(catalog: &Catalog, pmu: &Pmu, online: &CpuSet, may_try: bool) -> Finding {
    const MOST: usize = 32;
    let name = escape_os(&pmu.name);
    let cpu = pmu.cpus.as_ref().map_or(online.clone(), |own| own.and(online)).iter().next();
    let (Some(cpu), true) = (cpu, may_try) else {
        return Finding::ok("pmu", format!("{name}; its counters were not tried"))
            .but(Skipped, "that needs the privileges, and a CPU of its own online");
    };
    let free = |event: &str| {
        let mut set = EventSet::default();
        set.parse_events(catalog, &format!("{}/{event}/", pmu.name)).ok()?;
        let attr = Attr::of(&set.events()[0].encodings[0], set.events()[0].modifiers);
        (1..=MOST).take_while(|&count| gets_scheduled(&vec![attr; count], Some(cpu))).last()
    };
    // Branch misses first, because no CPU has a fixed counter for them.
    let free = free("branch-misses").or_else(|| free("instructions")).unwrap_or(0);
    let watchdog = has_nmi_watchdog();
    Finding::ok("pmu", format!("{name}, with {free} general counters free"))
        .with("free_counters", free)
        .but_if(
            watchdog,
            Note,
            "the NMI watchdog may hold one more; `sysctl kernel.nmi_watchdog=0` frees it",
        )
        .but_if(
            free == 0,
            Note,
            "stop the program that has pinned them all (perf, an agent, a guest)",
        )
}
