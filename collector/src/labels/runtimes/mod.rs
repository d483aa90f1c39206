//! Querying a container runtime over its socket. Only lists are ever requested.

mod client;
mod cri;
mod docker;
mod source;

pub use source::all;
