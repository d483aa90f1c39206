//! The limit on open files.

use rustix::{
    event::{EventfdFlags, eventfd},
    io::Errno,
};

use crate::error::{During as _, Result};

/// Fails unless a few more files can be opened. Files in `/proc` and `/sys` are read on demand, and
/// an `EMFILE` there would look like a feature that the machine lacks.
pub fn keep_spare_descriptors() -> Result<()> {
    const SPARE: usize = 8;
    let open_one = |_| eventfd(0, EventfdFlags::CLOEXEC);
    match (0..SPARE).map(open_one).collect::<Result<Vec<_>, _>>() {
        Err(error @ Errno::MFILE) => Err(error).during("open files"),
        _ => Ok(()),
    }
}
