//! `--state DIR`: what the next daemon needs in order to go on where this one stopped.

mod directory;
mod format;
mod identity;
mod saver;
mod takeover;
#[cfg(test)]
mod tests;
mod version_1;

pub use directory::{StateDirectory, has_saved_state, release};
pub use format::Record;
pub use saver::Saver;
pub use takeover::{Inherited, open_engine};
