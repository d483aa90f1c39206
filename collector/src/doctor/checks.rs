//! The checks that inspect the machine without counting anything.

use super::finding::{
    Finding,
    Verdict::{Fail, Note, Skipped},
};
use crate::{
    cgroups::{CgroupId, Hierarchy},
    counter::DEFAULT_MAX_CGROUPS,
    events::{Catalog, EventSet, pmu::Pmu},
    host::{cpus::CpuSet, has_nmi_watchdog, privilege::Privilege},
    kernel::{
        bpf::{Offsets, Pins},
        counting::KernelFeatures,
        perf::{Attr, Fit, fit},
    },
    text::{escape, escape_os},
};

pub fn run() -> Vec<Finding> {
    let privilege = Privilege::of_this_process();
    let is_privileged = privilege.blocker().is_none();
    let mut findings = vec![
        kernel(is_privileged),
        capabilities(&privilege),
        paranoid_level(&privilege),
        lockdown(&privilege),
        seccomp(&privilege),
    ];
    let mounts = Hierarchy::all().and_then(|all| Ok((Hierarchy::usual(&all)?.clone(), all.len())));
    match mounts {
        Ok((hierarchy, count)) => {
            findings.push(cgroups(&hierarchy, count - 1));
            findings.push(btf(&hierarchy));
        }
        Err(failure) => findings.push(Finding::from_failure("cgroups", Fail, &failure)),
    }
    match CpuSet::online() {
        Ok(online) => {
            findings.push(cpus(&online));
            findings.extend(pmus(&online, is_privileged));
        }
        Err(failure) => findings.push(Finding::from_failure("cpus", Fail, &failure)),
    }
    findings.extend(leftover_pins());
    findings
}

/// Reported only if a daemon has exited and left its counters pinned, which nothing else shows.
fn leftover_pins() -> Option<Finding> {
    let count = Pins::count_left();
    if count == 0 {
        return None;
    }
    let detail = format!("daemons that have exited but still hold pinned counters: {count}");
    let hint = "start them again, or free the counters with `collector serve --release`";
    Some(Finding::ok("pins", detail).mark(Note, hint))
}

fn kernel(is_privileged: bool) -> Finding {
    let system = rustix::system::uname();
    let release = escape(system.release().to_bytes());
    let name = format!("Linux {release} on {}", escape(system.machine().to_bytes()));
    if is_privileged && !KernelFeatures::reads_times() {
        let detail = format!("{name}, where BPF cannot read a counter's times");
        let hint = "nothing to do: collector takes the enabled and running times from clock \
                    events instead, which costs one more read for each group of events";
        return Finding::ok("kernel", detail).mark(Note, hint);
    }
    let mut numbers = release.split(|character: char| !character.is_ascii_digit());
    let mut next_number = || numbers.next().and_then(|text| text.parse::<u32>().ok()).unwrap_or(0);
    let version = [next_number(), next_number()];
    // Only a note: distributions backport features, so the test count decides.
    Finding::ok("kernel", name).mark_if(version < [5, 10], Note, "use Linux 5.10 or later")
}

fn capabilities(privilege: &Privilege) -> Finding {
    // Lockdown has a check of its own.
    let without_lockdown = Privilege { lockdown: None, ..privilege.clone() };
    match without_lockdown.blocker() {
        Some(blocker) => Finding::from_failure("privileges", Fail, &blocker),
        None if privilege.is_admin() => Finding::ok("privileges", "CAP_SYS_ADMIN"),
        None => Finding::ok("privileges", "CAP_BPF and CAP_PERFMON"),
    }
}

fn paranoid_level(privilege: &Privilege) -> Finding {
    const CHECK: &str = "perf_event_paranoid";
    let Some(level) = privilege.paranoid else {
        return Finding::ok(CHECK, "this sysctl does not exist")
            .mark(Note, "mount /proc/sys, and use a kernel with CONFIG_PERF_EVENTS");
    };
    Finding::ok(CHECK, level.to_string()).with_metric("level", level).mark_if(
        level > 2 && !privilege.is_admin(),
        Note,
        "at a level above 2, Debian and Ubuntu kernels require CAP_SYS_ADMIN. Grant that, or run \
         `sysctl kernel.perf_event_paranoid=2`",
    )
}

fn lockdown(privilege: &Privilege) -> Finding {
    let mode = privilege.lockdown.as_deref().unwrap_or("not reported");
    let blocks_bpf = mode == "confidentiality";
    Finding::ok("lockdown", mode).mark_if(blocks_bpf, Fail, "boot with lockdown=integrity")
}

fn seccomp(privilege: &Privilege) -> Finding {
    if privilege.seccomp {
        Finding::ok("seccomp", "a filter is active")
            .mark(Note, "make sure that it allows the system calls bpf and perf_event_open")
    } else {
        Finding::ok("seccomp", "no filter")
    }
}

fn cgroups(hierarchy: &Hierarchy, other_mounts: usize) -> Finding {
    let mut count = 1;
    let top = match hierarchy.open().and_then(|top| top.walk(|_| count += 1).map(|_| top.id)) {
        Ok(top) => top,
        Err(failure) => return Finding::from_failure("cgroups", Fail, &failure),
    };
    let mut detail = format!("{count} in {hierarchy}");
    if other_mounts > 0 {
        detail = format!("{detail}, and there are {other_mounts} other cgroup mounts");
    }
    Finding::ok("cgroups", detail)
        .with_metric("cgroups", count)
        .mark_if(count > DEFAULT_MAX_CGROUPS, Note, format!("run with --max-cgroups {}", 2 * count))
        .mark_if(
            top != CgroupId::ROOT,
            Note,
            "only some of the host's cgroups are visible. To see the others by name, use the \
             host's cgroup namespace and cgroup mount",
        )
}

fn btf(hierarchy: &Hierarchy) -> Finding {
    match Offsets::find(hierarchy, &[]) {
        Ok(Offsets::WithBtf { .. }) => {
            Finding::ok("btf", "describes every kernel structure that collector reads")
        }
        Ok(Offsets::WithoutBtf { reason, .. }) => Finding::ok("btf", reason).mark(
            Note,
            "use a kernel with CONFIG_DEBUG_INFO_BTF. Without it counting works, but costs more, \
             and is less exact when a task moves to another cgroup",
        ),
        Err(failure) => Finding::from_failure("btf", Fail, &failure),
    }
}

fn cpus(online: &CpuSet) -> Finding {
    let isolated = CpuSet::isolated();
    let hint = format!(
        "each report interrupts the isolated CPU {isolated}. To leave it undisturbed, run with \
         -C {}",
        online.without(&isolated)
    );
    Finding::ok("cpus", format!("{online} online")).with_metric("online", online.len()).mark_if(
        !isolated.is_empty(),
        Note,
        hint,
    )
}

fn pmus(online: &CpuSet, is_privileged: bool) -> Vec<Finding> {
    let catalog = Catalog::of_this_machine();
    let findings: Vec<_> =
        catalog.cores().map(|pmu| free_counters(&catalog, pmu, online, is_privileged)).collect();
    if findings.is_empty() {
        let hint = "software events and tracepoints work without one. For hardware events such as \
                    cycles, have the hypervisor expose the PMU, or use bare metal";
        return vec![Finding::ok("pmu", "there is no hardware PMU").mark(Note, hint)];
    }
    findings
}

/// As many counters are free as the largest group that stays on the PMU has events.
fn free_counters(catalog: &Catalog, pmu: &Pmu, online: &CpuSet, is_privileged: bool) -> Finding {
    const MAX_COUNTERS: usize = 32;
    let name = escape_os(&pmu.name);
    let cpu = pmu.cpus.as_ref().map_or(online.clone(), |own| own.and(online)).iter().next();
    if cpu.is_none() || !is_privileged {
        return Finding::ok("pmu", format!("{name}; its counters were not tested"))
            .mark(Skipped, "the test needs permission to count, and an online CPU with this PMU");
    }
    let largest_group = |event: &str| {
        let mut set = EventSet::default();
        set.parse_events(catalog, &format!("{}/{event}/", pmu.name)).ok()?;
        let attr = Attr::of(&set.events()[0].encodings[0], set.events()[0].modifiers);
        (1..=MAX_COUNTERS).take_while(|&count| fit(&vec![attr; count], cpu) == Fit::Whole).last()
    };
    // Branch misses come first, because no CPU has a fixed counter for them.
    let free = largest_group("branch-misses").or_else(|| largest_group("instructions"));
    let free = free.unwrap_or(0);
    Finding::ok("pmu", format!("{name}, with {free} general-purpose counters free"))
        .with_metric("free_counters", free)
        .mark_if(
            has_nmi_watchdog(),
            Note,
            "the NMI watchdog may be using one more. `sysctl kernel.nmi_watchdog=0` frees it",
        )
        .mark_if(
            free == 0,
            Note,
            "stop the program that uses them all, such as perf, a monitoring agent, another \
             collector or a virtual machine",
        )
}
