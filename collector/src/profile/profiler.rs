//! A running profile.

use std::{
    os::fd::{AsFd as _, BorrowedFd},
    time::Instant,
};

use collector_common::{
    Owner,
    profile::{EVENTS, kin},
};
use rustix::process::Pid;

use super::{
    caveats,
    formats::Format,
    model::{self, Profile, Stack},
    rows::Rows,
    tally::{Tally, Total},
};
use crate::{
    cgroups::CgroupSpec,
    counter::CounterOptions,
    error::{Failure, Result},
    events::{Catalog, EventSpec},
    host::{cpus::CpuSet, monotonic_ns, privilege::Privilege},
    kernel::sampler::{Rate, Sampled, Sampler, Setup, default_event},
    labels::LabelSpec,
};

/// How long a process is remembered after its end, for the samples of its last moments.
const AFTERLIFE_NS: u64 = 1_000_000_000;

pub struct Request<'a> {
    pub cgroups: CgroupSpec,
    pub events: EventSpec,
    pub labels: LabelSpec,
    pub options: CounterOptions,
    pub rate: Option<Rate>,
    pub with_data: bool,
    /// Only these processes and their descendants are sampled, with any that are followed later.
    pub followed: Option<&'a [Pid]>,
    /// What the profile will be written as.
    pub format: Format,
    pub table_bytes: u64,
}

pub struct Profiler {
    pub events: Vec<Sampled>,
    sampler: Sampler,
    rows: Rows,
    tally: Tally,
    with_labels: bool,
    with_data: bool,
    format: Format,
    online: CpuSet,
    began: (jiff::Timestamp, Instant),
    forgot_at: u64,
}

/// The kernel's objects. Closing them can take longer than writing the profile, so it comes after.
pub struct Remains {
    _kept: (Sampler, Rows),
}

impl Profiler {
    /// It takes no samples until [`Self::set_enabled`] says so.
    pub fn open(request: &Request<'_>) -> Result<Self> {
        let asked = request.events.explicit.iter().flat_map(|set| set.events().to_vec());
        let mut events: Vec<_> =
            asked.map(|event| Sampled::new(event, request.rate)).collect::<Result<_>>()?;
        if events.len() > EVENTS {
            return Err(Failure::event(format!(
                "a profile takes at most {EVENTS} events; name fewer"
            )));
        }
        let online = CpuSet::online()?;
        let checked = request.options.check()?;
        let cpus = checked.counted.and(&online);
        Privilege::require()?;
        if events.is_empty() {
            events.push(Sampled::new(
                default_event(&Catalog::of_this_machine(), &cpus)?,
                request.rate,
            )?);
        }

        let mut rows = Rows::new(request.cgroups.clone(), &request.labels)?;
        rows.warnings.extend(checked.warnings);
        let Request { with_data, table_bytes, format, .. } = *request;
        let with_labels = request.labels.as_fields;
        let follows = request.followed.is_some();
        let setup = Setup { events: &events, cpus: &cpus, with_data, follows, table_bytes };
        let mut sampler =
            Sampler::open(&rows.follower.listener, &setup, request.followed.unwrap_or_default())?;
        rows.unchosen.drain(..).for_each(|cgroup| sampler.ignore(cgroup));
        // No other format has a place for a thread's number.
        let mut tally = Tally::new(format == Format::Pprof)?;
        for pid in request.followed.unwrap_or_default() {
            tally.processes.meet([pid.as_raw_pid() as u32; 3], || sampler.records());
        }
        let began = (jiff::Timestamp::now(), Instant::now());
        Ok(Self {
            events,
            sampler,
            rows,
            tally,
            with_labels,
            with_data,
            format,
            online,
            began,
            forgot_at: 0,
        })
    }

    /// A call that follows a child, which must not have called `exec` yet, from when it does.
    pub fn follower(&self) -> impl FnOnce(Pid) + Send {
        let followed = &self.sampler.kin;
        move |pid| followed.set(pid, kin::FROM_EXEC)
    }

    pub fn set_enabled(&self, enabled: bool) -> Result<()> {
        self.sampler.set_enabled(enabled)
    }

    pub fn take_warnings(&mut self) -> Vec<crate::Warning> {
        std::mem::take(&mut self.rows.warnings)
    }

    /// One is readable when [`Self::drain`] should be called before its usual time.
    pub fn doorbells(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.sampler.doorbells().chain([self.rows.follower.as_fd()])
    }

    pub fn drain(&mut self) -> Result<()> {
        let now = monotonic_ns();
        self.drain_until(now)?;
        if now - self.forgot_at > AFTERLIFE_NS {
            self.forgot_at = now;
            self.tally.processes.forget_before(now - AFTERLIFE_NS);
            self.rows.refresh_labels();
        }
        Ok(())
    }

    fn drain_until(&mut self, time: u64) -> Result<()> {
        let sums = self.sampler.drain()?;
        self.rows.follower.catch_up()?;
        for mut sum in sums {
            let task = sum.stack.task;
            // The kernel tells a program no period where every event is a sample.
            if let Some(period) = self.events.get(task.event as usize).and_then(Sampled::period) {
                sum.counts.weight = sum.counts.samples.saturating_mul(period);
            }
            if let Some(path) = self.rows.path(Owner(task.cgroup)) {
                self.tally.add(sum, path);
            }
        }
        self.rows.unchosen.drain(..).for_each(|cgroup| self.sampler.ignore(cgroup));
        self.tally.work_until(time, || self.sampler.records());
        Ok(())
    }

    /// The profile and its caveats. `progress` hears how many of how many files have been read.
    pub fn stop(
        mut self,
        progress: impl FnMut(usize, usize),
    ) -> Result<(Profile, Vec<String>, Remains)> {
        self.sampler.set_enabled(false)?;
        let duration = self.began.1.elapsed();
        self.drain_until(u64::MAX)?;
        let rows = self.rows.finish(self.with_labels);
        let mut said: Vec<_> = self.take_warnings().iter().map(ToString::to_string).collect();
        let Tally { processes, modules, mut totals, .. } = self.tally;
        totals.retain(|key, _| rows.contains_key(&key.cgroup));
        let troubles: Vec<_> = caveats::of_records(&processes.troubles).collect();
        // Naming may need the descriptors that these hold.
        drop(processes);
        let named = modules.name(progress);

        for (sampled, losses) in self.events.iter().zip(self.sampler.losses()?) {
            said.extend(caveats::of_event(&sampled.event.name, losses));
        }
        said.extend(troubles.into_iter().chain(caveats::of_stacks(&totals)));
        said.extend(caveats::of_files(super::files::refused()));
        said.extend(caveats::of_kernel(named.kernel_is_hidden));
        said.extend(caveats::of_cpus(&self.online));

        let stacks = totals.into_iter().map(|(key, Total { samples, weight })| Stack {
            event: key.event as usize,
            row: rows[&key.cgroup].clone(),
            process: key.process,
            thread: key.thread,
            frames: key.meaning.frames,
            data: key.meaning.data,
            samples,
            weight,
        });
        let event = |Sampled { event, rate }| model::Event {
            is_time: event.is_time(),
            name: event.name,
            rate,
        };
        let profile = Profile {
            events: self.events.into_iter().map(event).collect(),
            modules: named.modules,
            frames: named.frames,
            stacks: stacks.collect(),
            began: self.began.0,
            duration,
        };
        let of_data = self.with_data.then(|| caveats::of_data(&profile)).flatten();
        let said = of_data
            .into_iter()
            .chain(said)
            .chain(caveats::of_format(self.format, &profile))
            .collect();
        Ok((profile, said, Remains { _kept: (self.sampler, self.rows) }))
    }
}
