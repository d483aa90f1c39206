//! What the unwinders know about an address, and what they return.

use std::rc::Rc;

use super::rule::Rule;
use crate::profile::model::{StackEnd, TRUNCATED_FRAME};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CodeKind {
    File,
    PythonInterpreter,
    /// It was compiled at run time.
    Compiled,
}

/// An address in a process's code.
#[derive(Clone, Debug)]
pub struct Code {
    pub frame: u32,
    pub module: u32,
    pub kind: CodeKind,
    /// Without one, the code is assumed to keep a frame pointer.
    pub rule: Option<Rc<Rule>>,
}

/// A user stack.
#[derive(Debug, PartialEq, Eq)]
pub struct Unwound {
    /// Innermost first, with [`TRUNCATED_FRAME`] wherever frames are missing.
    pub frames: Vec<u32>,
    pub end: StackEnd,
}

impl Unwound {
    pub fn of(codes: &[Code], end: StackEnd) -> Self {
        let marker = (end != StackEnd::Complete).then_some(TRUNCATED_FRAME);
        Self { frames: codes.iter().map(|code| code.frame).chain(marker).collect(), end }
    }
}

/// A return address is that of the instruction after the call, which may be another function's.
pub fn call_sites(addresses: &[u64]) -> impl Iterator<Item = u64> {
    addresses.iter().enumerate().map(|(depth, address)| address - u64::from(depth > 0))
}
