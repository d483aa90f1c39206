//! Errors: [`Failure`] inside the crate, and [`Error`] for users of the library.

mod failure;
mod public;

pub use failure::{During, Failure, FailureKind, Result};
pub use public::{Error, Result as PublicResult};
