//! What the running kernel can tell of I/O waits, memory stalls and steal, and where it keeps that.

use std::ffi::CStr;

use collector_common::{Shape, StallOffsets};

use super::btf::Btf;
use crate::host::{machine::reports_steal_time, read_line};

/// The offsets for these lost time events, as far as the kernel has them.
pub(super) fn stall_offsets(btf: &Btf, events: &[u64]) -> StallOffsets {
    let wants = |any: &[u64]| any.iter().any(|which| events.contains(which));
    let bit = |name| btf.offset_in_bits("task_struct", name).unwrap_or(0);
    let mut offsets = StallOffsets::default();
    if wants(&[Shape::IO_WAIT, Shape::PAGING_WAIT]) {
        offsets.in_iowait = bit("in_iowait");
    }
    // While PSI is off, the kernel does not set the bit, and this file cannot be read.
    if wants(&[Shape::MEMORY_STALL, Shape::PAGING_WAIT, Shape::LIMIT_HITS])
        && read_line("/proc/pressure/memory").is_some()
    {
        offsets.in_memstall = bit("in_memstall");
    }
    if wants(&[Shape::IO_BYTES]) {
        offsets = with_io_bytes(btf, offsets).unwrap_or(offsets);
    }
    if wants(&[Shape::LIMIT_HITS]) {
        offsets = with_memory_limits(btf, offsets).unwrap_or(offsets);
    }
    // The way to a CPU's run queue is known only with CPU quotas.
    if wants(&[Shape::STOLEN])
        && btf.offset("cfs_rq", "throttle_count").is_some()
        && reports_steal_time()
    {
        offsets.steal_time = btf.offset("rq", "prev_steal_time").unwrap_or(0);
    }
    offsets
}

fn with_io_bytes(btf: &Btf, offsets: StallOffsets) -> Option<StallOffsets> {
    let accounting = btf.offset("task_struct", "ioac")?;
    Some(StallOffsets {
        read_bytes: accounting + btf.offset("task_io_accounting", "read_bytes")?,
        write_bytes: accounting + btf.offset("task_io_accounting", "write_bytes")?,
        ..offsets
    })
}

fn with_memory_limits(btf: &Btf, offsets: StallOffsets) -> Option<StallOffsets> {
    let controller = btf.enum_value("cgroup_subsys_id", "memory_cgrp_id")?;
    let counter =
        btf.offset("mem_cgroup", "memory")?.checked_sub(btf.offset("mem_cgroup", "css")?)?;
    Some(StallOffsets {
        memory_cgroup: btf.offset("css_set", "subsys")?
            + u64::from(controller) * size_of::<usize>() as u64,
        memory_usage: counter + btf.offset("page_counter", "usage")?,
        memory_max: counter + btf.offset("page_counter", "max")?,
        memory_high: counter + btf.offset("page_counter", "high")?,
        ..offsets
    })
}

/// The programs that measure memory stalls on the CPU, each with a tracepoint that this kernel has.
pub(super) fn memory_hooks(
    btf: &Btf,
    offsets: &StallOffsets,
) -> Vec<(&'static str, &'static CStr)> {
    // The ends first, so that no reclaim seems to go on for ever.
    let all = [
        ("reclaim_ended", c"mm_vmscan_direct_reclaim_end"),
        ("reclaim_ended", c"mm_vmscan_memcg_reclaim_end"),
        ("reclaim_ended", c"mm_vmscan_node_reclaim_end"),
        ("reclaim_ended", c"mm_compaction_end"),
        ("reclaim_begun", c"mm_vmscan_direct_reclaim_begin"),
        ("reclaim_begun", c"mm_vmscan_memcg_reclaim_begin"),
        ("reclaim_begun", c"mm_vmscan_node_reclaim_begin"),
        ("reclaim_begun", c"mm_compaction_begin"),
        ("io_requested", c"block_bio_queue"),
    ];
    let exists = |tracepoint: &CStr| btf.tracepoint(&tracepoint.to_string_lossy()).is_some();
    all.into_iter().filter(|(_, own)| offsets.in_memstall != 0 && exists(own)).collect()
}

/// Whether this kernel has what a lost time event needs.
#[cfg(feature = "cli")]
pub fn has_lost_time(event: u64) -> bool {
    Btf::of_this_kernel()
        .is_ok_and(|btf| why_not_counted(&stall_offsets(&btf, &[event]), event).is_none())
}

/// Why a lost time event cannot be counted with these offsets.
pub fn why_not_counted(offsets: &StallOffsets, event: u64) -> Option<&'static str> {
    Some(match event {
        Shape::IO_WAIT | Shape::PAGING_WAIT if offsets.in_iowait == 0 => {
            "this kernel does not mark the tasks that wait for I/O"
        }
        Shape::MEMORY_STALL | Shape::PAGING_WAIT | Shape::LIMIT_HITS
            if offsets.in_memstall == 0 =>
        {
            "it needs pressure stall information (PSI); boot with psi=1"
        }
        Shape::IO_BYTES if offsets.read_bytes == 0 => {
            "it needs a kernel with CONFIG_TASK_IO_ACCOUNTING"
        }
        Shape::LIMIT_HITS if offsets.memory_cgroup == 0 => "it needs the memory controller",
        Shape::STOLEN if offsets.steal_time == 0 => {
            "no hypervisor has reported steal time to this kernel"
        }
        _ => return None,
    })
}
