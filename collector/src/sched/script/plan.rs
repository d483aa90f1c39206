//! How a script's tasks become processes and threads.

use std::collections::HashMap;

use rustc_hash::FxHashMap;

use super::{
    error::ScriptError,
    model::{MAX_TASKS, Script, Statement, TaskIndex},
};

/// Tasks that no other task forks may all be alive at once.
const MAX_UNFORKED: usize = 20_000;

const SELECT_FEWER: &str = "select fewer tasks with -s";

#[derive(Debug, Default)]
pub struct Process {
    /// The task that another process forks to create this process.
    pub forked: Option<TaskIndex>,
    /// Its tasks that no task forks. They are created along with the process.
    pub unforked: Vec<TaskIndex>,
    pub task_count: u32,
}

/// Wake-ups are counted separately for each pair of tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Channel {
    pub waker: TaskIndex,
    pub waiter: TaskIndex,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub processes: Vec<Process>,
    /// For each task, its index in `processes`.
    pub process_of: Vec<usize>,
    /// Numbers the channels from 0.
    pub channels: FxHashMap<Channel, usize>,
}

impl Plan {
    pub(super) fn new(script: &Script) -> Result<Self, ScriptError> {
        let tasks = &script.tasks;
        if tasks.len() > MAX_TASKS {
            let message =
                format!("it has {} tasks, and a replay can have at most {MAX_TASKS}", tasks.len());
            return Err(ScriptError::new(message, SELECT_FEWER));
        }
        let mut plan = Self::default();
        let mut process_indexes = HashMap::new();
        for task in tasks {
            let next = process_indexes.len();
            plan.process_of.push(*process_indexes.entry(&task.process).or_insert(next));
        }
        plan.processes.resize_with(process_indexes.len(), Process::default);

        let mut is_forked = vec![false; tasks.len()];
        for (index, task) in (0..).zip(tasks) {
            for (position, &statement) in task.statements.iter().enumerate() {
                match statement {
                    Statement::Wake(waiter) => {
                        let next = plan.channels.len();
                        plan.channels.entry(Channel { waker: index, waiter }).or_insert(next);
                    }
                    Statement::Fork(child) => {
                        plan.add_fork(script, index, child, &mut is_forked)
                            .map_err(|error| error.in_task(task, Some(position)))?
                    }
                    _ => {}
                }
            }
        }
        for (task, &process) in plan.process_of.iter().enumerate() {
            let process = &mut plan.processes[process];
            process.task_count += 1;
            if !is_forked[task] {
                process.unforked.push(task as TaskIndex);
            }
        }
        let unforked = is_forked.iter().filter(|&&is_forked| !is_forked).count();
        if unforked > MAX_UNFORKED {
            let message = format!(
                "{unforked} tasks start without being forked, and a replay can have at most \
                 {MAX_UNFORKED} such tasks"
            );
            return Err(ScriptError::new(message, SELECT_FEWER));
        }
        Ok(plan)
    }

    fn add_fork(
        &mut self,
        script: &Script,
        parent: TaskIndex,
        child: TaskIndex,
        is_forked: &mut [bool],
    ) -> Result<(), ScriptError> {
        let id = &script.tasks[child as usize].id;
        if is_forked[child as usize] {
            return Err(ScriptError::new(
                format!("forks {id}, which is forked elsewhere too"),
                "remove one fork, because a task can start only once",
            ));
        }
        is_forked[child as usize] = true;
        let process = self.process_of[child as usize];
        if process == self.process_of[parent as usize] {
            return Ok(());
        }
        if self.processes[process].forked.is_some() {
            return Err(ScriptError::new(
                format!("forks {id} into a process that another fork creates"),
                "fork it from a task of that process, because only those can add threads to it",
            ));
        }
        self.processes[process].forked = Some(child);
        Ok(())
    }
}
