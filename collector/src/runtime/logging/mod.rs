//! Lines on standard error. Log with `tracing`'s `error!`, `warn!` and `info!`.
//!
//! A warning that keeps recurring is written once a minute. So is any event that has the field
//! `part`, with which the daemon reports a failure that it survives. Logging never blocks.

mod format;
mod subscriber;
mod writer;

pub use format::Format;
pub use subscriber::{enable_debug, init, set_format, set_quiet};
pub use writer::{dropped_lines, finish, flush, set_exit_timeout, start_writer_thread};

pub fn warn_all(warnings: impl IntoIterator<Item = impl std::fmt::Display>) {
    for warning in warnings {
        tracing::warn!("{warning}");
    }
}
