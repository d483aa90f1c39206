//! A finished profile. Every text in it is safe to print.

use std::{rc::Rc, sync::Arc, time::Duration};

use crate::{kernel::sampler::Rate, labels::Labels};

#[derive(Debug, Default)]
pub struct Profile {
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

#[derive(Debug)]
pub struct Frame {
    /// The function's name or, if that is unknown, the file, build id and offset.
    pub name: Rc<str>,
    pub module: usize,
    /// The address that the linker assigned or, if there is no file, the address in memory.
    pub address: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Thread {
    pub process: u32,
    pub thread: u32,
    pub parent: u32,
    pub name: String,
}

/// The cgroup under which samples are reported.
#[derive(Debug)]
pub struct Row {
    pub path: String,
    /// Only with `--names`.
    pub labels: Option<Arc<Labels>>,
}

impl Row {
    pub fn title(&self) -> String {
        match self.labels.as_ref().and_then(|labels| labels.title()) {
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
    pub samples: u64,
    /// The sum of the samples' periods.
    pub weight: u64,
}

impl Profile {
    /// The names from the cgroup to the innermost function, and then the data's mapping.
    pub fn names_from_root(&self, stack: &Stack) -> Vec<Rc<str>> {
        let frames =
            stack.frames.iter().rev().map(|&frame| self.frames[frame as usize].name.clone());
        let data = stack.data.iter().map(|data| format!("data:{data}").into());
        let owners = [stack.row.title().into(), stack.process.as_str().into()];
        owners.into_iter().chain(frames).chain(data).collect()
    }
}
