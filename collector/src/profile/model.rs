//! A finished profile. Every text in it is safe to print.

use std::{rc::Rc, sync::Arc, time::Duration};

use crate::{kernel::sampler::Rate, labels::Labels};

/// The modules that every profile has. A frame in any but the first has no offset.
pub const KERNEL: u32 = 0;
pub const UNKNOWN: u32 = 1;
/// The address was mapped to something else while its samples were being summed.
pub const REMAPPED: u32 = 2;
/// Frames are missing at this place in a stack.
pub const TRUNCATED: u32 = 3;
/// The paths of those modules.
pub const FIXED_MODULES: [&str; 4] = ["[kernel]", "[unknown]", "[remapped]", "[truncated]"];
/// The path of each process's module for the code that it has compiled at run time.
pub const COMPILED: &str = "[compiled]";

/// The number of the frame in [`TRUNCATED`].
pub const TRUNCATED_FRAME: u32 = 0;
/// The most frames that are unwound from a copy of a stack.
pub const MAX_UNWOUND_FRAMES: usize = 1024;

#[derive(Debug, Default)]
pub struct Profile {
    /// Its only event is the time that threads spent off the CPU.
    pub is_off_cpu: bool,
    pub events: Vec<Event>,
    pub modules: Vec<Module>,
    pub frames: Vec<Frame>,
    pub stacks: Vec<Stack>,
    pub began: jiff::Timestamp,
    pub duration: Duration,
}

#[derive(Debug)]
pub struct Event {
    pub name: String,
    /// Its weights are nanoseconds.
    pub is_time: bool,
    pub rate: Rate,
}

/// Where code comes from: a file, or something with a name such as `[kernel]`.
#[derive(Debug)]
pub struct Module {
    pub path: String,
    /// In hex, or empty.
    pub build_id: String,
}

impl Module {
    pub fn short_name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceLine {
    pub file: Rc<str>,
    pub number: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Inlined {
    pub name: Rc<str>,
    pub line: Option<SourceLine>,
}

/// What debug information says about an instruction.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Source {
    /// In the function itself. For inlined code, that is the line of the call.
    pub line: Option<SourceLine>,
    /// Innermost first.
    pub inlined: Vec<Inlined>,
}

#[derive(Debug)]
pub struct Frame {
    /// The function's name or, if that is unknown, the file and `unnamed_at`.
    pub name: Rc<str>,
    /// Without a symbol: the offset at which the function starts, or else that of the instruction.
    pub unnamed_at: Option<u64>,
    pub module: usize,
    /// The address that the linker assigned or, if there is no file, the address in memory.
    pub address: u64,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ThreadIds {
    pub process: u32,
    pub thread: u32,
    pub parent: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Thread {
    /// `None` for the merged samples of many threads that have ended.
    pub ids: Option<ThreadIds>,
    pub name: String,
}

/// Whether a user stack is whole, and if not, why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StackEnd {
    /// It is whole, or there is no user stack.
    Complete,
    /// Neither unwind information nor a frame pointer led to a caller.
    Broken,
    /// Only frame pointers were followed, and a function has none.
    NoFramePointer,
    /// The same, because the CPU's table had no room for a copy of the stack.
    NoRoom,
    /// It was cut off at a limit.
    TooDeep,
    /// It has no frames, because the process's mappings are not known.
    Unmapped,
}

/// What a thread did while it was off the CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WaitState {
    Sleeping,
    Uninterruptible,
    Runnable,
}

impl WaitState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sleeping => "sleep",
            Self::Uninterruptible => "uninterruptible sleep",
            Self::Runnable => "run-queue wait",
        }
    }
}

/// The cgroup under which samples are reported.
#[derive(Debug)]
pub struct Row {
    pub path: String,
    /// Only with `--names`, and for a flame graph.
    pub labels: Option<Arc<Labels>>,
}

impl Row {
    /// The name of its pod, container or job.
    pub fn name(&self) -> Option<String> {
        self.labels.as_ref()?.title()
    }

    pub fn title(&self) -> String {
        match self.name() {
            Some(title) => format!("{} ({title})", self.path),
            None => self.path.clone(),
        }
    }
}

#[derive(Debug)]
pub struct Stack {
    pub event: usize,
    pub row: Rc<Row>,
    pub process: String,
    /// Only if the output format can hold it.
    pub thread: Option<Thread>,
    /// Innermost first.
    pub frames: Vec<u32>,
    /// The mapping in which the data address lies, if that was asked for and the event has one.
    pub data: Option<String>,
    /// Only in an off-CPU profile.
    pub state: Option<WaitState>,
    pub end: StackEnd,
    pub samples: u64,
    /// The sum of the samples' periods.
    pub weight: u64,
}

impl Profile {
    /// Removes the frames of the hook that took an off-CPU profile's stacks.
    pub fn remove_hook_frames(&mut self) {
        const MAX_HOOK_FRAMES: usize = 8;
        let is_scheduler =
            |&frame: &u32| self.frames[frame as usize].name.starts_with("__schedule");
        for stack in &mut self.stacks {
            let hook_frames = stack.frames.iter().take(MAX_HOOK_FRAMES).position(is_scheduler);
            stack.frames.drain(..hook_frames.unwrap_or(0));
        }
    }
}
