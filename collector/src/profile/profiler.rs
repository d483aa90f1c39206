//! A running profile.

use std::{
    ops::ControlFlow,
    os::fd::{AsFd as _, BorrowedFd},
    time::Instant,
};

use collector_common::{
    Owner,
    profile::{EVENTS, follow_state},
};
use rustix::process::Pid;

use super::{
    aggregator::{self, Aggregator, Unwind},
    files::{self, TaskIds},
    formats::{Format, View},
    model::{self, Profile, Stack},
    naming::name_frames,
    processes::is_gone,
    rows::Rows,
    symbols::Progress,
    warnings,
};
use crate::{
    cgroups::CgroupSpec,
    counter::CounterOptions,
    error::{Failure, Result},
    events::{Catalog, Event, EventSpec, Limitation},
    host::{cpus::CpuSet, monotonic_ns, privilege::Privilege},
    kernel::sampler::{Drained, Rate, Sampled, Sampler, Setup, default_event},
    labels::LabelSpec,
    text::escape_os,
};

/// How long a process is remembered after it exits, so that its last samples can be resolved.
const KEEP_AFTER_EXIT_NS: u64 = 1_000_000_000;

pub struct Request<'a> {
    pub cgroups: CgroupSpec,
    pub events: EventSpec,
    pub labels: LabelSpec,
    pub options: CounterOptions,
    pub rate: Option<Rate>,
    pub with_data: bool,
    /// In place of events, the time that threads spend off the CPU is measured.
    pub is_off_cpu: bool,
    pub unwind: Unwind,
    /// Only these processes and their descendants are sampled, with any that are followed later.
    pub followed: Option<&'a [Pid]>,
    /// What the profile will be written as.
    pub view: View,
    pub table_bytes: u64,
}

pub struct Profiler {
    events: Vec<Sampled>,
    sampler: Sampler,
    rows: Rows,
    aggregator: Aggregator,
    with_labels: bool,
    with_data: bool,
    is_off_cpu: bool,
    unwind: Unwind,
    view: View,
    online: CpuSet,
    began: jiff::Timestamp,
    began_instant: Instant,
    last_cleanup: u64,
}

/// Closing these can take longer than writing the profile, so the caller drops them afterwards.
pub struct KernelResources {
    _sampler: Sampler,
    _rows: Rows,
}

fn refuse_to_sample(event: &Event) -> Result<(), Failure> {
    let cannot = || format!("cannot sample {}", event.name);
    match &event.limitation {
        _ if event.is_package_wide() => Err(Failure::event(cannot())
            .with_cause("it counts for a whole CPU package or device")
            .with_hint("count it with `collector -e`, which shows it in the row (host)")),
        Some(Limitation::Unsupported(reason)) => {
            Err(Failure::unsupported(cannot()).with_cause(escape_os(reason)))
        }
        _ => Ok(()),
    }
}

impl Profiler {
    /// It takes no samples until [`Self::set_enabled`] says so.
    pub fn open(request: &Request<'_>) -> Result<Self> {
        let mut events = Vec::new();
        if let Some(set) = &request.events.explicit {
            for event in set.events() {
                refuse_to_sample(event)?;
                events.push(Sampled::new(event.clone(), request.rate)?);
            }
        }
        if events.len() > EVENTS {
            return Err(Failure::event(format!("a profile can sample at most {EVENTS} events"))
                .with_hint("name fewer with -e"));
        }
        let online = CpuSet::online()?;
        let checked = request.options.check()?;
        let cpus = checked.counted.and(&online);
        Privilege::require()?;
        if events.is_empty() && !request.is_off_cpu {
            events.push(Sampled::new(
                default_event(&Catalog::of_this_machine(), &cpus)?,
                request.rate,
            )?);
        }

        let mut rows = Rows::new(request.cgroups.clone(), &request.labels)?;
        rows.warnings.extend(checked.warnings);
        let Request { with_data, table_bytes, view, is_off_cpu, unwind, .. } = *request;
        let with_labels = request.labels.as_fields || view.format == Format::Svg;
        let follows = request.followed.is_some();
        let copies = unwind != Unwind::Fp;
        let setup = Setup {
            events: &events,
            is_off_cpu,
            copies,
            cpus: &cpus,
            with_data,
            follows,
            table_bytes,
        };
        let mut sampler =
            Sampler::open(&rows.follower.listener, &setup, request.followed.unwrap_or_default())?;
        for cgroup in rows.newly_ignored.drain(..) {
            sampler.ignore(cgroup);
        }
        // Only pprof's format can hold thread ids.
        let by_thread = view.format == Format::Pprof;
        let mut aggregator =
            Aggregator::new(aggregator::Settings { unwind, by_thread, is_off_cpu })?;
        for pid in request.followed.unwrap_or_default() {
            let pid = pid.as_raw_pid() as u32;
            let ids = TaskIds { process: pid, thread: pid, parent: pid };
            aggregator.processes.inspect(ids, || sampler.records());
        }

        Ok(Self {
            events,
            sampler,
            rows,
            aggregator,
            with_labels,
            with_data,
            is_off_cpu,
            unwind,
            view,
            online,
            began: jiff::Timestamp::now(),
            began_instant: Instant::now(),
            last_cleanup: 0,
        })
    }

    /// Returns a function that makes the profile follow a child process from its `exec` on. The
    /// child must not have called `exec` yet.
    pub fn follower(&self) -> impl FnOnce(Pid) + Send {
        let followed = &self.sampler.followed;
        move |pid| followed.set(pid, follow_state::FROM_EXEC)
    }

    pub fn events(&self) -> Vec<model::Event> {
        if self.is_off_cpu {
            return vec![model::Event {
                name: "off-cpu".into(),
                is_time: true,
                rate: Rate::Period(1),
            }];
        }
        let event = |Sampled { event, rate }: &Sampled| model::Event {
            name: event.name.clone(),
            is_time: event.is_time(),
            rate: *rate,
        };
        self.events.iter().map(event).collect()
    }

    pub fn set_enabled(&mut self, enabled: bool) -> Result<()> {
        self.sampler.set_enabled(enabled)?;
        if !enabled {
            self.drain_until(u64::MAX)?;
            self.aggregator.totals.end_waits(self.sampler.end_waits()?);
        }
        Ok(())
    }

    pub fn take_warnings(&mut self) -> Vec<crate::Warning> {
        std::mem::take(&mut self.rows.warnings)
    }

    /// When one of these is readable, [`Self::drain`] should be called without delay.
    pub fn wakeup_fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.sampler.wakeup_fds().chain([self.rows.follower.as_fd()])
    }

    pub fn drain(&mut self) -> Result<()> {
        let now = monotonic_ns();
        self.drain_until(now)?;
        if now - self.last_cleanup > KEEP_AFTER_EXIT_NS {
            self.last_cleanup = now;
            self.aggregator.processes.forget_before(now - KEEP_AFTER_EXIT_NS);
            self.aggregator.totals.merge_ended_threads(is_gone);
            self.rows.refresh_labels();
        }
        Ok(())
    }

    fn drain_until(&mut self, time: u64) -> Result<()> {
        let Drained { sums, waits } = self.sampler.drain()?;
        self.rows.follower.catch_up()?;
        for mut sum in sums {
            let task = sum.stack.task;
            // When every event is sampled, the kernel gives the BPF program no period.
            if let Some(period) = self.events.get(task.event as usize).and_then(Sampled::period) {
                sum.counts.weight = sum.counts.samples.saturating_mul(period);
            }
            if let Some(path) = self.rows.path(Owner(task.cgroup)) {
                self.aggregator.add(sum, path);
            }
        }
        for cgroup in self.rows.newly_ignored.drain(..) {
            self.sampler.ignore(cgroup);
        }
        self.aggregator.resolve_until(time, || self.sampler.records());
        self.aggregator.totals.end_waits(waits);
        for (image, is_copied) in std::mem::take(&mut self.aggregator.copying_changes) {
            self.sampler.set_copying(image, is_copied);
        }
        Ok(())
    }

    /// Returns the profile and the warnings about it. `progress` is called every second while it
    /// waits for symbols, and can end that wait.
    pub fn stop(
        mut self,
        progress: impl FnMut(Progress) -> ControlFlow<()>,
    ) -> Result<(Profile, Vec<Failure>, KernelResources)> {
        let duration = self.began_instant.elapsed();
        self.set_enabled(false)?;
        let events = self.events();
        let rows = self.rows.finish(self.with_labels);
        let mut all_warnings: Vec<_> = self.take_warnings().iter().map(Failure::new).collect();
        for (event, losses) in events.iter().zip(self.sampler.losses()?) {
            all_warnings.extend(warnings::of_event(&event.name, losses));
        }
        let Aggregator { processes, modules, totals, .. } = self.aggregator;
        all_warnings.extend(warnings::of_records(&processes.losses));
        // Reading symbols may need the file descriptors that these hold.
        drop(processes);
        let named = name_frames(modules.finish(), self.view.shows_sources(), progress);

        let stacks = totals.iter().filter_map(|(key, frames, total)| {
            Some(Stack {
                event: key.event as usize,
                row: rows.get(&key.cgroup)?.clone(),
                process: key.process.clone(),
                thread: key.thread.clone(),
                frames,
                data: key.data.clone(),
                state: key.state,
                end: key.end,
                samples: total.samples,
                weight: total.weight,
            })
        });
        let mut profile = Profile {
            is_off_cpu: self.is_off_cpu,
            events,
            modules: named.modules,
            frames: named.frames,
            stacks: stacks.collect(),
            began: self.began,
            duration,
        };
        if self.is_off_cpu {
            profile.remove_hook_frames();
        }
        all_warnings.extend(warnings::of_stacks(&profile, self.unwind));
        all_warnings.extend(named.warnings);
        all_warnings.extend(warnings::of_files(files::failed_opens()));
        all_warnings.extend(warnings::of_kernel(named.kernel_is_hidden));
        all_warnings.extend(warnings::of_cpus(&self.online));
        all_warnings.extend(warnings::of_threads(totals.merged_threads));
        if self.with_data
            && let Some(warning) = warnings::of_data(&profile)
        {
            all_warnings.insert(0, warning);
        }
        all_warnings.extend(warnings::of_format(self.view.format, &profile));
        Ok((profile, all_warnings, KernelResources { _sampler: self.sampler, _rows: self.rows }))
    }
}
