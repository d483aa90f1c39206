//! `perf_event_open`, and what can be done with its descriptors.

use std::{
    ffi::CString,
    io,
    os::fd::{AsFd, AsRawFd as _, BorrowedFd, FromRawFd as _, OwnedFd},
};

use perf_event_open_sys::{
    bindings::{
        PERF_FLAG_FD_CLOEXEC, PERF_FORMAT_GROUP, PERF_FORMAT_TOTAL_TIME_ENABLED,
        PERF_FORMAT_TOTAL_TIME_RUNNING, PERF_TYPE_SOFTWARE, perf_event_attr,
    },
    ioctls, perf_event_open,
};

use crate::{
    error::Failure,
    events::{Encoding, Event, Modifiers},
    host::cpus::Cpu,
    text::escape_os,
};

/// What one counter counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Attr {
    pub kind: u32,
    pub configs: [u64; 4],
    pub modifiers: Modifiers,
}

impl Attr {
    pub fn of(encoding: &Encoding, modifiers: Modifiers) -> Self {
        Self { kind: encoding.kind, configs: encoding.configs, modifiers }
    }

    pub fn software(config: u32) -> Self {
        Self { kind: PERF_TYPE_SOFTWARE, configs: [config.into(), 0, 0, 0], ..Self::default() }
    }

    /// Intel's `slots`, as the leader that this `topdown-*` event needs.
    pub fn slots_leader(self) -> Self {
        const SLOTS: u64 = 0x400;
        Self { configs: [SLOTS, 0, 0, 0], ..self }
    }

    /// A leader starts disabled, and only it may be pinned or exclusive.
    pub(in crate::kernel) fn raw(&self, is_leader: bool) -> perf_event_attr {
        let modifiers = self.modifiers;
        let mut attr = perf_event_attr {
            type_: self.kind,
            size: size_of::<perf_event_attr>() as u32,
            read_format: (PERF_FORMAT_TOTAL_TIME_ENABLED
                | PERF_FORMAT_TOTAL_TIME_RUNNING
                | PERF_FORMAT_GROUP)
                .into(),
            ..Default::default()
        };
        attr.config = self.configs[0];
        attr.config1 = self.configs[1];
        attr.config2 = self.configs[2];
        attr.config3 = self.configs[3];
        attr.set_disabled(is_leader.into());
        attr.set_pinned((is_leader && modifiers.pinned).into());
        attr.set_exclusive((is_leader && modifiers.exclusive).into());
        attr.set_exclude_user(modifiers.exclude_user.into());
        attr.set_exclude_kernel(modifiers.exclude_kernel.into());
        attr.set_exclude_hv(modifiers.exclude_hv.into());
        attr.set_exclude_idle(modifiers.exclude_idle.into());
        attr.set_exclude_host(modifiers.exclude_host.into());
        attr.set_exclude_guest(modifiers.exclude_guest.into());
        attr.set_precise_ip(modifiers.precise.into());
        attr
    }
}

/// What `read(2)` gives for a group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    pub enabled: u64,
    pub running: u64,
    /// The leader's, then the members'.
    pub counts: Vec<u64>,
}

/// Where a counter counts. `None` is any thread, or any CPU.
#[cfg(feature = "cli")]
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub thread: Option<rustix::process::Pid>,
    pub cpu: Option<Cpu>,
}

/// How a thread's counter follows it.
#[cfg(feature = "cli")]
#[derive(Clone, Copy, Debug)]
pub struct Inheritance {
    /// Also count the threads and child processes that it starts.
    pub inherit: bool,
    pub enable_on_exec: bool,
}

#[derive(Debug)]
pub struct Counter {
    fd: OwnedFd,
    reads_its_group: bool,
}

impl AsFd for Counter {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

/// One event's counts since the last reading.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Delta {
    pub count: u64,
    pub enabled: u64,
    pub running: u64,
}

impl Delta {
    pub fn add(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.enabled = self.enabled.saturating_add(other.enabled);
        self.running = self.running.saturating_add(other.running);
    }
}

impl Counter {
    /// Counts everything on `cpu`. Without a `leader` it leads a group, which starts disabled.
    pub fn on_cpu(attr: &Attr, cpu: Cpu, leader: Option<&Self>) -> io::Result<Self> {
        Self::open(attr.raw(leader.is_none()), -1, cpu.0 as i32, leader)
    }

    pub fn on_this_thread(attr: &Attr) -> io::Result<Self> {
        Self::open(attr.raw(true), 0, -1, None)
    }

    /// A counter that is read by itself, also if it is in a group: the kernel refuses to read a
    /// group that a child has inherited only a part of.
    #[cfg(feature = "cli")]
    pub fn alone(
        attr: &Attr,
        place: Place,
        inheritance: Inheritance,
        leader: Option<&Self>,
    ) -> io::Result<Self> {
        let mut raw = attr.raw(leader.is_none());
        raw.read_format &= !u64::from(PERF_FORMAT_GROUP);
        raw.set_inherit((inheritance.inherit && place.thread.is_some()).into());
        raw.set_enable_on_exec(inheritance.enable_on_exec.into());
        Self::open(
            raw,
            place.thread.map_or(-1, |thread| thread.as_raw_pid()),
            place.cpu.map_or(-1, |cpu| cpu.0 as i32),
            leader,
        )
    }

    pub(in crate::kernel) fn open(
        mut raw: perf_event_attr,
        thread: i32,
        cpu: i32,
        leader: Option<&Self>,
    ) -> io::Result<Self> {
        let leader = leader.map_or(-1, |leader| leader.fd.as_raw_fd());
        // SAFETY: `raw` carries its own size, and a result that is not negative is a new
        // descriptor.
        unsafe {
            match perf_event_open(&raw mut raw, thread, cpu, leader, PERF_FLAG_FD_CLOEXEC.into()) {
                ..0 => Err(io::Error::last_os_error()),
                fd => Ok(Self {
                    fd: OwnedFd::from_raw_fd(fd),
                    reads_its_group: raw.read_format & u64::from(PERF_FORMAT_GROUP) != 0,
                }),
            }
        }
    }

    /// The leader, then the members: on a CPU, or else on this thread.
    pub fn group(attrs: impl IntoIterator<Item = Attr>, cpu: Option<Cpu>) -> io::Result<Vec<Self>> {
        let (thread, cpu) = cpu.map_or((0, -1), |cpu| (-1, cpu.0 as i32));
        let mut group = Vec::new();
        for attr in attrs {
            group.push(Self::open(attr.raw(group.is_empty()), thread, cpu, group.first())?);
        }
        Ok(group)
    }

    pub fn set_enabled(&self, enabled: bool) -> io::Result<()> {
        let request = if enabled { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: neither request takes a pointer.
        checked(unsafe { request(self.fd.as_raw_fd(), 0) })
    }

    /// Makes a tracepoint count only the records for which `filter` holds.
    pub fn set_filter(&self, filter: &str) -> io::Result<()> {
        let filter = CString::new(filter)?;
        // SAFETY: the request reads a string, which ends with a NUL and outlives the call.
        checked(unsafe { ioctls::SET_FILTER(self.fd.as_raw_fd(), filter.as_ptr().cast_mut()) })
    }

    /// The same with the filter of `event`, if it has one.
    pub fn apply_filter_of(&self, event: &Event) -> Result<(), Failure> {
        let Some(filter) = &event.filter else { return Ok(()) };
        self.set_filter(filter).map_err(|error| {
            let directory = event.name.split(':').take(2).collect::<Vec<_>>().join("/");
            let filter = escape_os(filter);
            Failure::usage(format!("the kernel refuses the filter `{filter}` for {}", event.name))
                .with_cause(error.to_string())
                .with_hint(format!(
                    "write a condition such as 'fd == 1' on the fields in \
                     /sys/kernel/tracing/events/{directory}/format"
                ))
        })
    }

    /// Runs a program whenever this trace event fires, on any CPU.
    pub fn set_program(&self, program: impl AsFd) -> io::Result<()> {
        // SAFETY: the request takes a descriptor.
        checked(unsafe { ioctls::SET_BPF(self.fd.as_raw_fd(), program.as_fd().as_raw_fd() as u32) })
    }

    /// Sends this event's records to the ring buffer of another on its CPU.
    #[cfg(feature = "profile")]
    pub fn set_output(&self, to: &Self) -> io::Result<()> {
        // SAFETY: the request takes a descriptor.
        checked(unsafe { ioctls::SET_OUTPUT(self.fd.as_raw_fd(), to.fd.as_raw_fd()) })
    }

    /// The leader's counts since `last`, which is replaced.
    pub fn read_since(&self, last: &mut Delta) -> io::Result<Option<Delta>> {
        let Some(Reading { enabled, running, counts }) = self.read()? else { return Ok(None) };
        let last = std::mem::replace(last, Delta { count: counts[0], enabled, running });
        Ok(Some(Delta {
            count: counts[0].saturating_sub(last.count),
            enabled: enabled.saturating_sub(last.enabled),
            running: running.saturating_sub(last.running),
        }))
    }

    /// Reads a leader's group. `None` for a pinned group that has lost the PMU.
    pub fn read(&self) -> io::Result<Option<Reading>> {
        let mut words = [0u64; 8 + crate::events::MAX_EVENTS];
        let length = rustix::io::retry_on_intr(|| {
            rustix::io::read(&self.fd, bytemuck::cast_slice_mut::<u64, u8>(&mut words))
        })?;
        Ok(match words[..length / 8] {
            [count, enabled, running] if !self.reads_its_group => {
                Some(Reading { enabled, running, counts: vec![count] })
            }
            [_, enabled, running, ref counts @ ..] => {
                Some(Reading { enabled, running, counts: counts.to_vec() })
            }
            _ => None,
        })
    }
}

fn checked(result: i32) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
