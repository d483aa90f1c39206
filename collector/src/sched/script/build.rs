//! Builds a script from a recording.
//!
//! In a recording, every wake-up comes before the wait that it ends. So no script that is built
//! here can deadlock, and neither can any selection of its tasks.

use std::io::Read;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::model::{RecordedTimes, Script, Statement, Task, TaskIndex};
use crate::{
    cgroups::CgroupPath,
    sched::{
        recording::{Identity, Reader},
        steps::{self, Step},
    },
    text::unescape,
};

/// A `wake` statement that no `wait` has consumed yet.
#[derive(Clone, Copy)]
struct PendingWake {
    waker: TaskIndex,
    /// Its index among the waker's statements.
    position: usize,
}

/// What must be known of a task when its fork is seen.
#[derive(Clone, Copy)]
struct Origin {
    pid: u32,
    is_main_thread: bool,
    /// No earlier task has been put in the same process.
    is_first_of_process: bool,
}

#[derive(Default)]
struct ScriptBuilder {
    tasks: Vec<Task>,
    /// For each task, the latest wake-up that was sent to it.
    pending_wakes: Vec<Option<PendingWake>>,
    origins: Vec<Origin>,
    /// How many tasks have had each tid.
    tid_uses: FxHashMap<u32, u32>,
    /// For each pid, the script's id for the latest process that had it.
    process_ids: FxHashMap<u32, String>,
}

impl Script {
    pub fn from_recording(reader: &mut Reader<impl Read>) -> Result<Self> {
        let mut builder = ScriptBuilder::default();
        steps::read(reader, |time, task, step| builder.add_step(time, task, step))?;
        for task in 0..builder.tasks.len() {
            builder.drop_pending_wake(task as TaskIndex);
        }
        for task in &mut builder.tasks {
            task.simplify();
        }
        Ok(Self { tasks: builder.tasks })
    }
}

/// Empty if the cgroup's path is not known.
fn cgroup_path(identity: &Identity) -> String {
    let path = CgroupPath::parse(&unescape(identity.cgroup.as_bytes()))
        .filter(|_| identity.cgroup.starts_with('/'));
    path.map(|path| path.to_string()).unwrap_or_default()
}

impl ScriptBuilder {
    /// A tid that the kernel has reused gets the suffix `.2`, `.3` and so on.
    fn add_task(&mut self, identity: Identity) {
        let Identity { tid, pid, .. } = identity;
        let is_main_thread = identity.is_main_thread();
        let uses = self.tid_uses.entry(tid).or_default();
        *uses += 1;
        let is_reused = *uses > 1;
        let id = if is_reused { format!("{tid}.{uses}") } else { tid.to_string() };
        if is_main_thread && is_reused {
            self.process_ids.insert(pid, id.clone());
        }
        let is_first_of_process = is_reused || !self.process_ids.contains_key(&pid);
        let process = self.process_ids.entry(pid).or_insert_with(|| pid.to_string()).clone();
        self.origins.push(Origin { pid, is_main_thread, is_first_of_process });
        self.tasks.push(Task {
            id,
            process,
            cgroup: cgroup_path(&identity),
            name: identity.name,
            recorded: Some(RecordedTimes::default()),
            ..Task::default()
        });
        self.pending_wakes.push(None);
    }

    /// A new thread is in its parent's process. A new process has no other task yet, even if
    /// earlier tasks had the same pid.
    fn assign_process(&mut self, parent: usize, child: usize) {
        let Origin { pid, is_main_thread, is_first_of_process } = self.origins[child];
        if !is_main_thread {
            self.tasks[child].process = self.tasks[parent].process.clone();
        } else if !is_first_of_process {
            self.tasks[child].process = format!("{pid}.0");
            self.process_ids.insert(pid, format!("{pid}.0"));
        }
    }

    /// Removes a wake-up that `task` turned out not to need.
    fn drop_pending_wake(&mut self, task: TaskIndex) {
        if let Some(PendingWake { waker, position }) = self.pending_wakes[task as usize].take() {
            self.tasks[waker as usize].statements[position] = Statement::NO_OP;
        }
    }

    fn add_step(&mut self, now: u64, task: TaskIndex, step: Step) {
        let index = task as usize;
        match step {
            Step::Added(identity) => self.add_task(*identity),
            Step::Changed(identity) => {
                self.tasks[index].cgroup = cgroup_path(&identity);
                self.tasks[index].name = identity.name;
            }
            Step::Start(time) => self.tasks[index].start = time,
            Step::Runqueue(time) => {
                let recorded = self.tasks[index].recorded.get_or_insert_default();
                recorded.runqueue = recorded.runqueue.saturating_add(time);
            }
            Step::SleepUntilEnd(_) => {}
            Step::Burn(time) => self.push(now, index, Statement::Burn(time)),
            Step::Sleep(time) => self.push(now, index, Statement::Sleep(time)),
            Step::Wait(waker, time) => {
                self.pending_wakes[index] = None;
                self.push(now, index, Statement::Wait(waker, time));
            }
            Step::Wake(waiter) => {
                self.drop_pending_wake(waiter);
                let position = self.tasks[index].statements.len();
                self.pending_wakes[waiter as usize] = Some(PendingWake { waker: task, position });
                self.push(now, index, Statement::Wake(waiter));
            }
            Step::Fork(child) => {
                self.assign_process(index, child as usize);
                self.push(now, index, Statement::Fork(child));
            }
            Step::Exit(code) => self.push(now, index, Statement::Exit(code)),
            Step::Lost(time) => self.push(now, index, Statement::Lost(time)),
        }
    }

    fn push(&mut self, now: u64, task: usize, statement: Statement) {
        let task = &mut self.tasks[task];
        task.recorded.get_or_insert_default().end = now;
        match (task.statements.last_mut(), statement) {
            (Some(Statement::Burn(sum)), Statement::Burn(time)) => *sum = sum.saturating_add(time),
            _ => task.statements.push(statement),
        }
    }
}
