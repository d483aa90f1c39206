//! `collector sched`.

pub mod record;
pub mod replay;

const MS: u64 = 1_000_000;
