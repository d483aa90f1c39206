//! Judging the chains of frame pointers that the kernel has followed.

use collector_common::profile::FRAMES;

use super::code::{Code, Unwound};
use crate::profile::model::{StackEnd, TRUNCATED_FRAME};

/// A process's stacks are copied until it has had this many samples.
const MIN_SAMPLES: u64 = 500;
/// And after that for as long as frame pointers fail for more than one sample in this many.
const SAMPLES_PER_FAILURE: u64 = 100;
/// The C library's frames between a thread's first function and its entry point.
const MAX_ROOT_FRAMES: usize = 2;
/// No process has this many ways to start a thread.
const MAX_ROOTS: usize = 32;

/// What is known about one process's frame pointers.
#[derive(Debug, Default)]
pub struct FramePointers {
    /// A program may keep frame pointers although the C library that starts it does not. For such a
    /// frame in the C library, these are its callers, as a copy has shown them.
    roots: Vec<(u32, Vec<u32>)>,
    samples: u64,
    failures: u64,
}

impl FramePointers {
    /// Whether its stacks are worth copying.
    pub fn needs_copies(&self) -> bool {
        self.samples < MIN_SAMPLES || self.failures * SAMPLES_PER_FAILURE > self.samples
    }

    /// Learns from a stack that was unwound from a copy.
    pub fn learn(&mut self, codes: &[Code], end: StackEnd) {
        let outer = codes.len().saturating_sub(MAX_ROOT_FRAMES + 1);
        for depth in (outer..codes.len()).filter(|_| end == StackEnd::Complete) {
            if let [code, callers @ ..] = &codes[depth..]
                && callers.first().is_some_and(|caller| caller.module == code.module)
                && breaks_the_chain(code)
                && self.root(code).is_none()
                && self.roots.len() < MAX_ROOTS
            {
                self.roots.push((code.frame, callers.iter().map(|caller| caller.frame).collect()));
            }
        }
        let mut below_root = codes.iter().take_while(|code| self.root(code).is_none());
        self.failures +=
            u64::from(codes.len() as u64 >= FRAMES || below_root.any(breaks_the_chain));
        self.samples += 1;
    }

    /// Counts samples that had no copy.
    pub fn count(&mut self, stack: &Unwound, samples: u64) {
        self.samples += samples;
        if matches!(stack.end, StackEnd::NoFramePointer | StackEnd::TooDeep) {
            self.failures += samples;
        }
    }

    fn root(&self, code: &Code) -> Option<&[u32]> {
        self.roots.iter().find(|(frame, _)| *frame == code.frame).map(|(_, callers)| &callers[..])
    }

    /// The part of a chain that can be trusted. `codes` are those of its `addresses` up to the
    /// first that is not code.
    ///
    /// A function without a frame pointer hides its caller, and what follows may be noise. It is
    /// believed only if it leads all the way to the thread's entry point.
    pub fn checked(&self, codes: &[Code], addresses: usize) -> Unwound {
        let mut frames = Vec::with_capacity(codes.len() + MAX_ROOT_FRAMES);
        let mut first_gap = None;
        for code in codes {
            frames.push(code.frame);
            let is_outermost = code.rule.as_ref().is_some_and(|rule| rule.is_outermost());
            if let Some(callers) = self.root(code).or(is_outermost.then_some(&[])) {
                frames.extend(callers);
                let end = first_gap.map_or(StackEnd::Complete, |_| StackEnd::NoFramePointer);
                return Unwound { frames, end };
            }
            if breaks_the_chain(code) {
                frames.push(TRUNCATED_FRAME);
                first_gap.get_or_insert(frames.len());
            }
        }
        if let Some(length) = first_gap {
            frames.truncate(length);
            return Unwound { frames, end: StackEnd::NoFramePointer };
        }
        let end = match codes.len() {
            found if found as u64 == FRAMES => StackEnd::TooDeep,
            found if found == addresses && found > 1 => StackEnd::Complete,
            _ => StackEnd::Broken,
        };
        Unwound::of(codes, end)
    }
}

fn breaks_the_chain(code: &Code) -> bool {
    code.rule.as_ref().is_some_and(|rule| rule.frame_record().is_none() && !rule.is_outermost())
}

/// A chain as the kernel gave it, for `--unwind fp`.
pub fn unchecked(codes: &[Code], addresses: usize) -> Unwound {
    let end = match codes.len() {
        // The C library that calls `main` may have no frame pointers, and then the rest is noise.
        1 => StackEnd::NoFramePointer,
        2 if addresses > 2 => StackEnd::NoFramePointer,
        found if found as u64 == FRAMES => StackEnd::TooDeep,
        _ => StackEnd::Complete,
    };
    Unwound::of(codes, end)
}
