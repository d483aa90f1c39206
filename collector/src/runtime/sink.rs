//! Where a counting command's reports go.

use std::io;

use super::destination::Destination;
use crate::{model::Report, output::Writer};

/// It is called on the writer thread, and so may block.
pub trait Sink: Send + 'static {
    fn write(&mut self, report: &Report, is_last: bool) -> io::Result<()>;
}

impl Sink for Writer<Destination> {
    fn write(&mut self, report: &Report, _is_last: bool) -> io::Result<()> {
        Self::write(self, report)
    }
}
