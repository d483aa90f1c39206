//! Java, Node.js and Python show their own functions only if they are started with a flag.

use std::collections::BTreeMap;

use super::model::{COMPILED, Frame, Profile, StackEnd};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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

    pub fn name(self) -> &'static str {
        match self {
            Self::Java => "Java",
            Self::Node => "JavaScript",
            Self::Python => "Python",
        }
    }

    pub fn hint(self) -> &'static str {
        match self {
            Self::Java => {
                "start java with -XX:+PreserveFramePointer, and run `jcmd PID Compiler.perfmap` \
                 before the profile ends"
            }
            Self::Node => "start node with --perf-basic-prof --interpreted-frames-native-stack",
            Self::Python => "start Python 3.12 or later with -X perf, or set PYTHONPERFSUPPORT=1",
        }
    }
}

/// The samples of the processes with one name.
#[derive(Default)]
pub struct Usage {
    pub runtime: Option<Runtime>,
    in_python: u64,
    in_named_code: u64,
    in_unnamed_code: u64,
    broken: u64,
}

impl Usage {
    /// The samples that would show more if the runtime had its flag.
    pub fn hidden_samples(&self) -> u64 {
        match self.runtime {
            Some(Runtime::Python) if self.in_named_code == 0 => self.in_python,
            Some(Runtime::Java) if self.broken > self.in_named_code / 2 => {
                self.broken.max(self.in_unnamed_code)
            }
            Some(Runtime::Java | Runtime::Node) if self.in_named_code == 0 => self.in_unnamed_code,
            _ => 0,
        }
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
        let frames = stack.frames.iter().map(|&frame| &profile.frames[frame as usize]);
        let mut compiled =
            frames.filter(|frame| profile.modules[frame.module].path == COMPILED).peekable();
        if compiled.peek().is_some() {
            if compiled.any(|frame| frame.unnamed_at.is_none()) {
                usage.in_named_code += stack.samples;
            } else {
                usage.in_unnamed_code += stack.samples;
            }
        }
        if runtime == Some(Runtime::Python) {
            usage.in_python += stack.samples;
        }
        if matches!(stack.end, StackEnd::Broken | StackEnd::NoFramePointer) {
            usage.broken += stack.samples;
        }
    }
    usages
}
