//! `collector explain`: why a cgroup is slow, and who is to blame.
//!
//! A `source` gives reports, live or from files. `analysis` follows each cgroup through them, with
//! `episodes` for when it lost much, `speed` for its IPC, and `suspects` for what its neighbours did
//! meanwhile. That ends in a `finding`, which `wording` puts into sentences for `text`, `json` and
//! `page`.

mod analysis;
mod charts;
mod episodes;
mod finding;
mod json;
mod page;
mod run;
mod source;
mod speed;
mod suspects;
#[cfg(test)]
mod tests;
mod text;
mod wording;

pub use run::{Options, OutputFormat, run};
pub use source::{Live, Source, Stored};
