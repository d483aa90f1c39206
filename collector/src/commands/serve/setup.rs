//! From options to all that a reload can change. Making one changes nothing, so it is `--check`.

use anyhow::Result;

use super::{
    access::Access, args::Args, books::Choices, config::Config, lifetimes::Lifetimes,
    snapshot::Style, totals::Limits,
};
use crate::{Builder, Collector, cgroups::Hierarchy, commands::Usage, kernel::Pins, labels::Namer};

pub struct Setup {
    /// With the cgroups' options only.
    pub builder: Builder,
    pub hierarchy: Hierarchy,
    namer: Namer,
    access: Access,
}

impl Setup {
    /// Once the daemon has run, a cgroup that is gone must not keep it from running again.
    pub fn new(config: &Config, has_run: bool) -> Result<Self> {
        let args = &config.args;
        if args.cgroups.cgroups_from.iter().any(|file| file == "-") {
            return Err(Usage(
                "a reload could not read standard input again; give --cgroups-from a file".into(),
            )
            .into());
        }
        args.lifetimes.as_deref().map(Lifetimes::check).transpose()?;
        Pins::find_bpffs(args.bpffs.as_deref())?;
        let mut builder = args.cgroups.apply(Collector::builder())?;
        builder.cgroups.is_patient = has_run;
        let (hierarchy, selection) = builder
            .resolve()
            .map_err(|error| config.blame(&["cgroups", "exclude"], args.cgroups.explain(error)))?;
        let namer = Namer::new(&builder.sources, builder.sieve(selection)?.picky())?;
        Ok(Self { builder, hierarchy, namer, access: Access::read(args)? })
    }

    /// Opens the files that are written.
    pub fn open(self, args: &Args) -> Result<(Choices, Access)> {
        let Self { builder, namer, access, .. } = self;
        let lifetimes = args.lifetimes.as_deref().map(|path| Lifetimes::open(path, &namer.fields));
        let choices = Choices {
            lifetimes: lifetimes.transpose()?,
            namer,
            limits: Limits { max_series: args.max_series, keep_dead: args.keep_dead },
            style: Style {
                names: args.cgroups.names.chosen.names,
                cadvisor: args.cadvisor_metrics,
                pod_labels: builder.sources.pod_labels,
            },
        };
        Ok((choices, access))
    }
}
