//! The kernel's records about processes: forks, execs, mappings and exits. A process may be gone
//! before its first sample is read, and then this is all that is known of its memory.
//!
//! The layouts are those of `perf_event_open(2)`.

use std::sync::atomic::Ordering;

use perf_event_open_sys::bindings::{
    PERF_COUNT_SW_DUMMY, PERF_RECORD_COMM, PERF_RECORD_EXIT, PERF_RECORD_FORK, PERF_RECORD_LOST,
    PERF_RECORD_MISC_COMM_EXEC, PERF_RECORD_MMAP2, PERF_RECORD_THROTTLE, PERF_RECORD_UNTHROTTLE,
    PERF_SAMPLE_TIME, perf_event_attr, perf_event_mmap_page,
};

use crate::{
    error::{Failure, Result},
    host::{cpus::Cpu, privilege::explain},
    kernel::{
        bpf::shared::Memory,
        perf::{Attr, Counter},
    },
    text::until_nul,
};

/// What the kernel lets anyone lock for each CPU.
const BUFFER_BYTES: usize = 512 << 10;

/// A range of a process's memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mapped {
    pub start: u64,
    pub end: u64,
    /// In its file.
    pub offset: u64,
    pub is_code: bool,
    /// 0 without a file.
    pub inode: u64,
    /// With the inode's number, these tell one file from another; 0 where they are not known.
    pub device_and_generation: [u64; 2],
    /// A path, or a name such as `[stack]`.
    pub name: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Record {
    Forked {
        process: u32,
        parent: u32,
    },
    Executed {
        process: u32,
    },
    Mapped {
        process: u32,
        mapped: Mapped,
    },
    /// One of its threads has ended.
    Exited {
        process: u32,
    },
    /// This many records were dropped because the buffer was full.
    Lost(u64),
    /// The kernel has stopped or restarted an event that took too many samples.
    Throttled {
        event: u64,
        is_stopped: bool,
    },
}

pub(super) struct PerfBuffer {
    pub cpu: Cpu,
    pub event: Counter,
    memory: Memory,
    /// The time of the last record.
    time: u64,
}

impl PerfBuffer {
    pub fn open(cpu: Cpu, with_data: bool) -> Result<Self> {
        let mut raw = Attr::software(PERF_COUNT_SW_DUMMY).raw(false);
        raw.sample_type = PERF_SAMPLE_TIME.into();
        raw.set_sample_id_all(1);
        raw.set_task(1);
        raw.set_comm(1);
        raw.set_comm_exec(1);
        raw.set_mmap(1);
        raw.set_mmap2(1);
        raw.set_mmap_data(with_data.into());
        raw.set_watermark(1);
        raw.wakeup_watermark = BUFFER_BYTES as u32 / 8;
        let event = Counter::open(Self::with_monotonic_clock(raw), -1, cpu.0 as i32, None)
            .map_err(|cause| explain(format_args!("follow the processes on CPU {cpu}"), cause))?;
        let length = rustix::param::page_size() + BUFFER_BYTES;
        let memory = Memory::map(&event, length).map_err(|cause| {
            // As text, so that the general hint for ENOMEM does not replace this one.
            Failure::permission(format!("cannot map the perf ring buffer of CPU {cpu}"))
                .with_cause(cause.to_string())
                .with_hint("raise the limit on locked memory (ulimit -l), or grant CAP_IPC_LOCK")
        })?;
        Ok(Self { cpu, event, memory, time: 0 })
    }

    /// Selects the clock that the BPF program uses. Events that share a buffer must share a clock.
    pub fn with_monotonic_clock(mut raw: perf_event_attr) -> perf_event_attr {
        raw.set_use_clockid(1);
        raw.clockid = libc::CLOCK_MONOTONIC;
        raw
    }

    pub fn take(&mut self) -> Vec<(u64, Record)> {
        let words = self.memory.words();
        let (control, data) = words.split_at(words.len() - BUFFER_BYTES / 8);
        let head = &control[std::mem::offset_of!(perf_event_mmap_page, data_head) / 8];
        let tail = &control[std::mem::offset_of!(perf_event_mmap_page, data_tail) / 8];
        let from = tail.load(Ordering::Relaxed);
        let to = head.load(Ordering::Acquire);
        let word = |place| data[place as usize % data.len()].load(Ordering::Relaxed);
        let copy: Vec<_> = (from / 8..to / 8).map(word).collect();
        tail.store(to, Ordering::Release);
        parse_all(&copy, &mut self.time)
    }
}

/// A loss is dated right after the record before it, since it began then.
fn parse_all(mut words: &[u64], time: &mut u64) -> Vec<(u64, Record)> {
    let mut records = Vec::new();
    while let Some(&header) = words.first()
        && let Some((record, rest)) = words.split_at_checked(((header >> 48) as usize / 8).max(1))
    {
        if let Some((at, record)) = parse(header as u32, (header >> 32) as u16, &record[1..]) {
            *time = at.unwrap_or(*time);
            records.push((*time, record));
        }
        words = rest;
    }
    records
}

fn parse(kind: u32, misc: u16, body: &[u64]) -> Option<(Option<u64>, Record)> {
    let process = *body.first()? as u32;
    let at = *body.last()?;
    let record = match (kind, body) {
        (PERF_RECORD_LOST, &[_, lost, ..]) => return Some((None, Record::Lost(lost))),
        (PERF_RECORD_THROTTLE | PERF_RECORD_UNTHROTTLE, &[at, event, ..]) => {
            let is_stopped = kind == PERF_RECORD_THROTTLE;
            return Some((Some(at), Record::Throttled { event, is_stopped }));
        }
        // It is outside our PID namespace.
        _ if process == 0 => return None,
        (PERF_RECORD_FORK, &[ids, ..]) if (ids >> 32) as u32 != process => {
            Record::Forked { process, parent: (ids >> 32) as u32 }
        }
        (PERF_RECORD_COMM, _) if u32::from(misc) & PERF_RECORD_MISC_COMM_EXEC != 0 => {
            Record::Executed { process }
        }
        (PERF_RECORD_EXIT, _) => Record::Exited { process },
        (
            PERF_RECORD_MMAP2,
            &[_, start, length, offset, device, inode, generation, modes, ref name @ .., _],
        ) => {
            let name = until_nul(bytemuck::cast_slice(name));
            let mapped = Mapped {
                start,
                end: start.checked_add(length)?,
                offset,
                is_code: modes as i32 & libc::PROT_EXEC != 0,
                inode,
                device_and_generation: [device, generation],
                name: if name == b"//anon" { Vec::new() } else { name.to_vec() },
            };
            Record::Mapped { process, mapped }
        }
        _ => return None,
    };
    Some((Some(at), record))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn record(kind: u32, body: &[u64]) -> Vec<u64> {
        [&[u64::from(kind) | (8 + 8 * body.len() as u64) << 48], body].concat()
    }

    #[test]
    fn a_new_thread_is_not_a_fork_and_a_loss_is_dated_from_the_record_before_it() {
        let words = [
            record(PERF_RECORD_FORK, &[7 << 32 | 7, 7 << 32 | 8, 40, 40]),
            record(PERF_RECORD_FORK, &[7 << 32 | 9, 7 << 32 | 9, 50, 50]),
            record(PERF_RECORD_LOST, &[1, 12, 90]),
        ];
        assert_eq!(
            parse_all(&words.concat(), &mut 0),
            [(50, Record::Forked { process: 9, parent: 7 }), (50, Record::Lost(12))]
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_record_of_any_shape_leaves_the_next_readable(
            kind in 0..20u32,
            body in prop::collection::vec(any::<u64>(), 0..14),
        ) {
            let words = [record(kind, &body), record(PERF_RECORD_EXIT, &[3, 3, 60, 60])].concat();
            prop_assert_eq!(parse_all(&words, &mut 0).pop(), Some((60, Record::Exited { process: 3 })));
        }
    }
}
