//! From a recording to a script. Every wait's wake-up comes before it in the recording's order, so
//! no script that is made here, and no part of one, can deadlock.

use std::io::Read;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{Index, Script, Statement, Task};
use crate::{
    cgroups::CgroupPath,
    sched::{
        intentions::{self, Step},
        recording::{Identity, Reader},
    },
    text::unescape,
};

#[derive(Default)]
struct Builder {
    tasks: Vec<Task>,
    /// For each task, the last wake-up that it was offered and has not taken: whose, and where.
    offers: Vec<Option<(Index, usize)>>,
    /// For each task: its tid and pid, and whether it was the first of its process to appear.
    numbers: Vec<(u32, u32, bool)>,
    /// How many tasks have had each id.
    uses: FxHashMap<u32, u32>,
    /// By pid, what the last process to have it is called.
    processes: FxHashMap<u32, String>,
}

impl Script {
    pub fn of(reader: &mut Reader<impl Read>) -> Result<Self> {
        let mut builder = Builder::default();
        intentions::read(reader, |time, task, step| builder.take(time, task, step))?;
        (0..builder.tasks.len()).for_each(|task| builder.withdraw(task as Index));
        builder.tasks.iter_mut().for_each(Task::tidy);
        Ok(Self { tasks: builder.tasks })
    }
}

/// Empty for one that has no path.
fn cgroup(identity: &Identity) -> String {
    let path = CgroupPath::parse(&unescape(identity.cgroup.as_bytes()))
        .filter(|_| identity.cgroup.starts_with('/'));
    path.map(|path| path.to_string()).unwrap_or_default()
}

impl Builder {
    /// An id that the kernel has used again gets `.2`, `.3` and so on.
    fn appear(&mut self, identity: Identity) {
        let uses = *self.uses.entry(identity.tid).and_modify(|uses| *uses += 1).or_insert(1);
        let id =
            if uses > 1 { format!("{}.{uses}", identity.tid) } else { identity.tid.to_string() };
        if identity.tid == identity.pid && uses > 1 {
            self.processes.insert(identity.pid, id.clone());
        }
        let is_first = !self.processes.contains_key(&identity.pid) || uses > 1;
        let process =
            self.processes.entry(identity.pid).or_insert(identity.pid.to_string()).clone();
        self.numbers.push((identity.tid, identity.pid, is_first));
        self.tasks.push(Task {
            id,
            process,
            cgroup: cgroup(&identity),
            name: identity.name,
            recorded: Some([0; 2]),
            ..Task::default()
        });
        self.offers.push(None);
    }

    /// A new thread is in its maker's process, and a new process has no task but its first, whatever
    /// earlier ones had the same number.
    fn adopt(&mut self, parent: usize, child: usize) {
        let (tid, pid, is_first) = self.numbers[child];
        if tid != pid {
            self.tasks[child].process = self.tasks[parent].process.clone();
        } else if !is_first {
            self.tasks[child].process = format!("{pid}.0");
            self.processes.insert(pid, format!("{pid}.0"));
        }
    }

    fn withdraw(&mut self, task: Index) {
        if let Some((waker, place)) = self.offers[task as usize].take() {
            self.tasks[waker as usize].statements[place] = Statement::Burn(0);
        }
    }

    fn take(&mut self, now: u64, index: Index, step: Step) {
        let step = match step {
            Step::Appear(identity) => return self.appear(*identity),
            step => step,
        };
        if let Step::Fork(child) = step {
            self.adopt(index as usize, child as usize);
        }
        if let Step::Offer(other) = step {
            self.withdraw(other);
            self.offers[other as usize] =
                Some((index, self.tasks[index as usize].statements.len()));
        }
        let task = &mut self.tasks[index as usize];
        let [runqueue, end] = task.recorded.get_or_insert_default();
        let statement = match step {
            Step::Become(identity) => {
                return (task.cgroup, task.name) = (cgroup(&identity), identity.name);
            }
            Step::Start(time) => return task.start = time,
            Step::Runqueue(time) => return *runqueue = runqueue.saturating_add(time),
            Step::Appear(_) | Step::Rest(_) => return,
            Step::Burn(time) => Statement::Burn(time),
            Step::Sleep(time) => Statement::Sleep(time),
            Step::Wait(other, time) => {
                self.offers[index as usize] = None;
                Statement::Wait(other, time)
            }
            Step::Offer(other) => Statement::Wake(other),
            Step::Fork(child) => Statement::Fork(child),
            Step::Exit(code) => Statement::Exit(code),
            Step::Unknown(time) => Statement::Lost(time),
        };
        *end = now;
        match (task.statements.last_mut(), statement) {
            (Some(Statement::Burn(sum)), Statement::Burn(time)) => *sum = sum.saturating_add(time),
            _ => task.statements.push(statement),
        }
    }
}
