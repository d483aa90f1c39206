//! How a script's tasks become processes and threads, and the proof that all of them end.
//!
//! Each pair of tasks has its own count of wake-ups, so no order of running gives another outcome
//! than any other. One dry run therefore shows whether it can deadlock.

use std::collections::HashMap;

use rustc_hash::FxHashMap;

use super::{Index, Mistake, Script, Statement};

pub const MAX_TASKS: usize = 200_000;
/// Those that nobody forks are all alive at once, for all that can be told.
const MAX_UNFORKED: usize = 20_000;

#[derive(Debug, Default)]
pub struct Process {
    /// The task that another process forks to make this one.
    pub forked: Option<Index>,
    /// Its tasks that nobody forks. They exist from when it does.
    pub unforked: Vec<Index>,
    pub tasks: u32,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub processes: Vec<Process>,
    /// By task.
    pub process_of: Vec<usize>,
    /// By waker and waiter, the number of their count of wake-ups.
    pub channels: FxHashMap<[Index; 2], usize>,
}

impl Script {
    fn mistake(&self, task: usize, statement: Option<usize>, message: String) -> Mistake {
        let own = &self.tasks[task];
        let line =
            statement.and_then(|at| own.lines.1.get(at)).map_or(own.lines.0, |&line| line as usize);
        Mistake { line, message: format!("[{}/{}] {message}", own.name, own.id) }
    }

    pub fn plan(&self) -> Result<Plan, Mistake> {
        let too_many = |what: String| {
            Err(Mistake { line: 0, message: format!("{what}; choose fewer with -s") })
        };
        if self.tasks.len() > MAX_TASKS {
            return too_many(format!(
                "it has {} tasks, and a replay has at most {MAX_TASKS}",
                self.tasks.len()
            ));
        }
        let (mut plan, mut numbers) = (Plan::default(), HashMap::new());
        for task in &self.tasks {
            let next = numbers.len();
            plan.process_of.push(*numbers.entry(&task.process).or_insert(next));
        }
        plan.processes.resize_with(numbers.len(), Process::default);

        let mut is_forked = vec![false; self.tasks.len()];
        for (index, task) in self.tasks.iter().enumerate() {
            for (at, &statement) in task.statements.iter().enumerate() {
                let refuse = |message| Err(self.mistake(index, Some(at), message));
                match statement {
                    Statement::Wake(other) => {
                        let next = plan.channels.len();
                        plan.channels.entry([index as Index, other]).or_insert(next);
                    }
                    Statement::Fork(child) => {
                        let (id, process) =
                            (&self.tasks[child as usize].id, plan.process_of[child as usize]);
                        if std::mem::replace(&mut is_forked[child as usize], true) {
                            return refuse(format!(
                                "forks {id}, which is forked elsewhere too; a task starts once"
                            ));
                        }
                        if process != plan.process_of[index]
                            && plan.processes[process].forked.replace(child).is_some()
                        {
                            return refuse(format!(
                                "forks {id} into a process that another fork makes; only its own tasks can add threads to it"
                            ));
                        }
                    }
                    _ => {}
                }
            }
        }
        for (task, &process) in plan.process_of.iter().enumerate() {
            plan.processes[process].tasks += 1;
            plan.processes[process].unforked.extend((!is_forked[task]).then_some(task as Index));
        }
        let unforked = is_forked.iter().filter(|&&is_forked| !is_forked).count();
        if unforked > MAX_UNFORKED {
            return too_many(format!(
                "{unforked} tasks start without a fork, and a replay has at most {MAX_UNFORKED} of those"
            ));
        }
        self.dry_run(&plan).map(|()| plan)
    }

    fn dry_run(&self, plan: &Plan) -> Result<(), Mistake> {
        let first = plan.processes.iter().filter(|process| process.forked.is_none());
        let mut runnable: Vec<_> =
            first.flat_map(|process| process.unforked.iter().copied()).collect();
        // By task, its next statement; `None` until it starts.
        let mut places = vec![None; self.tasks.len()];
        let (mut wake_ups, mut is_awaited) =
            (vec![0u64; plan.channels.len()], vec![false; plan.channels.len()]);
        while let Some(task) = runnable.pop() {
            let at = places[task as usize].get_or_insert(0);
            while let Some(&statement) = self.tasks[task as usize].statements.get(*at) {
                match statement {
                    Statement::Wait(other, _) => {
                        let Some(&channel) = plan.channels.get(&[other, task]) else { break };
                        is_awaited[channel] = wake_ups[channel] == 0;
                        let Some(left) = wake_ups[channel].checked_sub(1) else { break };
                        wake_ups[channel] = left;
                    }
                    Statement::Wake(other) => {
                        let channel = plan.channels[&[task, other]];
                        wake_ups[channel] += 1;
                        runnable.extend(std::mem::take(&mut is_awaited[channel]).then_some(other));
                    }
                    Statement::Fork(child) => {
                        let process = &plan.processes[plan.process_of[child as usize]];
                        runnable.push(child);
                        runnable.extend(
                            process.unforked.iter().filter(|_| process.forked == Some(child)),
                        );
                    }
                    _ => {}
                }
                *at += 1;
            }
        }
        self.first_that_is_stuck(&places).map_or(Ok(()), Err)
    }

    /// A wait for a task that has ended is a cause; other waits may only be its effects.
    fn first_that_is_stuck(&self, places: &[Option<usize>]) -> Option<Mistake> {
        let next = |task: usize| places[task].map(|at| self.tasks[task].statements.get(at));
        let waits = || {
            (0..places.len()).filter_map(|task| match next(task)?? {
                &Statement::Wait(other, _) => Some((task, other as usize)),
                _ => None,
            })
        };
        let has_ended = |task| next(task) == Some(None);
        let Some((task, other)) =
            waits().find(|&(_, other)| has_ended(other)).or_else(|| waits().next())
        else {
            let never = places.iter().position(Option::is_none)?;
            return Some(
                self.mistake(
                    never,
                    None,
                    "never starts, since it is forked only by its own descendants; drop one fork"
                        .into(),
                ),
            );
        };
        let why = match next(other) {
            Some(None) => format!(
                "ends without waking it; add `wake {}` there, or drop this wait",
                self.tasks[task].id
            ),
            Some(Some(_)) => "is itself waiting; let one of them wake before it waits".into(),
            None => "has not been forked by then; fork it sooner".into(),
        };
        let message = format!("would deadlock: it waits for {}, which {why}", self.tasks[other].id);
        Some(self.mistake(task, places[task], message))
    }
}
