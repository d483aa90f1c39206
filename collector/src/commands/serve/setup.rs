//! From options to all that a reload can change. Making one changes nothing, so it is `--check`.

use anyhow::Result;

use super::{
    access::Access, args::Args, books::Choices, lifetimes::Lifetimes, snapshot::Style,
    totals::Limits,
};
use crate::{Builder, Collector, cgroups::Hierarchy, labels::Namer};

pub struct Setup {
    /// With the cgroups' options only.
    pub builder: Builder,
    pub hierarchy: Hierarchy,
    namer: Namer,
    access: Access,
}

impl Setup {
    pub fn new(args: &Args) -> Result<Self> {
        let builder = args.cgroups.apply(Collector::builder())?;
        let (hierarchy, selection) =
            builder.resolve().map_err(|error| args.cgroups.explain(error))?;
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
                names: args.cgroups.names.names,
                cadvisor: args.cadvisor_metrics,
                pod_labels: builder.sources.pod_labels,
            },
        };
        Ok((choices, access))
    }
}
