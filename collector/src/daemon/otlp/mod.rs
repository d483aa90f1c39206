//! Pushing to an OpenTelemetry receiver, by OTLP over HTTP.
//!
//! The sums are cumulative, so a push that is given up costs a point in time and no count.

mod encode;
mod push;
mod settings;
mod wire;

pub use push::Pusher;
pub use settings::Settings;
