//! Checks that every task of a script ends.
//!
//! Each pair of tasks has its own count of wake-ups, so the outcome does not depend on the order in
//! which tasks run. One simulated run therefore shows whether the script can deadlock.

use super::{
    error::ScriptError,
    model::{Script, Statement, TaskIndex},
    plan::{Channel, Plan},
};

pub fn check(script: &Script, plan: &Plan) -> Result<(), ScriptError> {
    let positions = simulate(script, plan);
    let next_statement = |task: usize| script.tasks[task].statements.get(positions[task]?);
    let has_ended = |task: usize| positions[task].is_some() && next_statement(task).is_none();
    let mut waits = Vec::new();
    for task in 0..positions.len() {
        if let Some(&Statement::Wait(waker, _)) = next_statement(task) {
            waits.push((task, waker as usize));
        }
    }

    // A wait for a task that has ended is a cause, whereas other waits may only be its effects.
    let cause = waits.iter().find(|&&(_, waker)| has_ended(waker)).or(waits.first());
    if let Some(&(waiter, waker)) = cause {
        let (reason, hint) = if has_ended(waker) {
            let id = &script.tasks[waiter].id;
            ("ends without waking it", format!("add `wake {id}` there, or remove this wait"))
        } else if positions[waker].is_some() {
            ("is itself waiting", "put one task's `wake` before its `wait`".into())
        } else {
            ("has not been forked by then", "fork it sooner".into())
        };
        let id = &script.tasks[waker].id;
        let error =
            ScriptError::new(format!("would deadlock: it waits for {id}, which {reason}"), hint);
        return Err(error.in_task(&script.tasks[waiter], positions[waiter]));
    }
    if let Some(task) = positions.iter().position(Option::is_none) {
        let message = "never starts, because only its own descendants fork it";
        return Err(ScriptError::new(message, "remove one fork").in_task(&script.tasks[task], None));
    }
    Ok(())
}

/// Runs every task as far as it can go. Returns the index of each task's next statement, or `None`
/// for a task that never starts.
fn simulate(script: &Script, plan: &Plan) -> Vec<Option<usize>> {
    let mut runnable: Vec<TaskIndex> = Vec::new();
    for process in plan.processes.iter().filter(|process| process.forked.is_none()) {
        runnable.extend(&process.unforked);
    }
    let mut positions = vec![None; script.tasks.len()];
    let mut wake_ups = vec![0u64; plan.channels.len()];
    let mut has_waiter = vec![false; plan.channels.len()];
    while let Some(task) = runnable.pop() {
        let position = positions[task as usize].get_or_insert(0);
        while let Some(&statement) = script.tasks[task as usize].statements.get(*position) {
            match statement {
                Statement::Wait(waker, _) => {
                    let channel = Channel { waker, waiter: task };
                    let Some(&channel) = plan.channels.get(&channel) else { break };
                    has_waiter[channel] = wake_ups[channel] == 0;
                    if has_waiter[channel] {
                        break;
                    }
                    wake_ups[channel] -= 1;
                }
                Statement::Wake(waiter) => {
                    let channel = plan.channels[&Channel { waker: task, waiter }];
                    wake_ups[channel] += 1;
                    if has_waiter[channel] {
                        has_waiter[channel] = false;
                        runnable.push(waiter);
                    }
                }
                Statement::Fork(child) => {
                    runnable.push(child);
                    let process = &plan.processes[plan.process_of[child as usize]];
                    if process.forked == Some(child) {
                        runnable.extend(&process.unforked);
                    }
                }
                _ => {}
            }
            *position += 1;
        }
    }
    positions
}
