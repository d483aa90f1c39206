//! `collector profile`: which code causes an event.
//!
//! The BPF programs sum samples by task and stack. The [`Profiler`] drains those sums several times
//! a second, unwinds the stacks that were copied, and resolves each address to an offset in a file
//! while its process's mappings are still known. When profiling stops, the offsets are resolved to function names, and the profile
//! is written in one of the formats.

// In the order in which a sample passes through them. Each imports only from those above it.

mod model;

mod address_space;
mod files;

mod elf;

mod symbols;
mod unwind;

mod modules;
mod processes;
mod rows;
mod totals;

mod aggregator;
mod naming;

mod formats;
mod runtimes;

mod warnings;

mod profiler;

mod session;

pub use aggregator::Unwind;
pub use formats::{Format, View};
pub use profiler::Request;
pub use session::{Options, run};
