//! Java, Node.js and Python show their own functions only if they are started with a flag.

use std::collections::BTreeMap;

use super::model::{COMPILED, Frame, Profile, StackEnd};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runtime {
    Java,
    Node,
    Python,
}

impl Runtime {
    fn of_frame(profile: &Profile, frame: &Frame) -> Option<Self> {
        match profile.modules[frame.module].short_name() {
            "libjvm.so" => Some(Self::Java),
            file if ["node", "nodejs"].contains(&file) || file.starts_with("libnode.so") => {
                Some(Self::Node)
            }
            _ if frame.name.starts_with("_PyEval_EvalFrame") => Some(Self::Python),
            _ => None,
        }
    }
}

/// What the stacks of a runtime lack.
#[derive(Clone, Copy)]
pub enum Lack {
    JavaCallers,
    JavaNames,
    NodeNames,
    PythonNames,
}

impl Lack {
    pub const ALL: [Self; 4] =
        [Self::JavaCallers, Self::JavaNames, Self::NodeNames, Self::PythonNames];

    /// What is missing, and how to get it.
    pub fn description(self) -> (&'static str, &'static str) {
        match self {
            Self::JavaCallers => {
                ("the callers of Java methods", "start java with -XX:+PreserveFramePointer")
            }
            Self::JavaNames => (
                "the names of Java methods",
                "run `jcmd PID Compiler.perfmap` just before the profile ends",
            ),
            Self::NodeNames => (
                "the names of JavaScript functions",
                "start node with --perf-basic-prof --interpreted-frames-native-stack",
            ),
            Self::PythonNames => (
                "Python functions",
                "start Python 3.12 or later with -X perf, or set PYTHONPERFSUPPORT=1",
            ),
        }
    }
}

/// The samples of the processes with one name.
#[derive(Default)]
pub struct Usage {
    pub runtime: Option<Runtime>,
    in_python: u64,
    /// By their innermost frame in code that was compiled at run time.
    named: u64,
    unnamed: u64,
    truncated: u64,
}

impl Usage {
    /// The samples that have this lack, unless they are only a small part.
    pub fn lacking(&self, lack: Lack) -> u64 {
        let compiled = self.named + self.unnamed;
        let (runtime, samples, of) = match lack {
            Lack::JavaCallers => (Runtime::Java, self.truncated, compiled),
            Lack::JavaNames => (Runtime::Java, self.unnamed, compiled),
            Lack::NodeNames => (Runtime::Node, self.unnamed, compiled),
            // A stack that is cut may end before Python's own frames.
            Lack::PythonNames if self.named > 0 || self.truncated > self.in_python / 4 => return 0,
            Lack::PythonNames => (Runtime::Python, self.in_python, 0),
        };
        if self.runtime == Some(runtime) && samples > of / 4 { samples } else { 0 }
    }
}

pub fn by_process(profile: &Profile) -> BTreeMap<&str, Usage> {
    let runtimes: Vec<_> =
        profile.frames.iter().map(|frame| Runtime::of_frame(profile, frame)).collect();
    let mut usages = BTreeMap::<_, Usage>::new();
    for stack in &profile.stacks {
        let usage = usages.entry(stack.process.as_str()).or_default();
        let runtime = stack.frames.iter().find_map(|&frame| runtimes[frame as usize]);
        // Without frame pointers, a stack in compiled Java code never reaches the JVM.
        usage.runtime =
            usage.runtime.or(runtime).or((stack.process == "java").then_some(Runtime::Java));
        let mut frames = stack.frames.iter().map(|&frame| &profile.frames[frame as usize]);
        match frames.find(|frame| profile.modules[frame.module].path == COMPILED) {
            Some(Frame { unnamed_at: None, .. }) => usage.named += stack.samples,
            Some(_) => usage.unnamed += stack.samples,
            None => {}
        }
        if runtime == Some(Runtime::Python) {
            usage.in_python += stack.samples;
        }
        if matches!(stack.end, StackEnd::Broken | StackEnd::NoFramePointer) {
            usage.truncated += stack.samples;
        }
    }
    usages
}
