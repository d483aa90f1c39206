//! Interprets a recording's scheduler events as the steps that each task took.
//!
//! A task does not choose to be preempted, so the burns before and after a preemption join up. A
//! sleep that another recorded task ends is a wait for that task. Any other sleep keeps its length.

use std::io::Read;

use anyhow::Result;

use super::recording::{Event, EventKind, Identity, Reader, TaskNumber};

/// A wake-up can be recorded this long before the sleep that it ends, if they are on two CPUs.
const WAKE_UP_RACE_NS: u64 = 1_000_000;

/// Times are in nanoseconds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// The task is new to the recording.
    Added(Box<Identity>),
    /// Its name or its cgroup has changed.
    Changed(Box<Identity>),
    /// It started at this time. A task that was asleep when the recording began has no such step.
    Start(u64),
    /// It used this much CPU time.
    Burn(u64),
    Runqueue(u64),
    Sleep(u64),
    /// It slept until that task's latest [`Step::Wake`] for it.
    Wait(TaskNumber, u64),
    /// It woke that task, which may turn out not to have been asleep.
    Wake(TaskNumber),
    Fork(TaskNumber),
    Exit(u8),
    /// It was still asleep when the recording ended.
    SleepUntilEnd(u64),
    /// Its events were lost for this long.
    Lost(u64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    New,
    Runnable,
    Running,
    Asleep,
    /// Between [`EventKind::Resync`] and the event that shows what it is doing.
    Unknown,
    Gone,
}

/// A wake-up that arrived while the task was still awake.
#[derive(Clone, Copy)]
struct EarlyWakeUp {
    waker: Option<TaskNumber>,
    time: u64,
}

#[derive(Clone, Copy)]
struct Task {
    state: State,
    since: u64,
    early_wake_up: Option<EarlyWakeUp>,
}

struct Interpreter<F> {
    tasks: Vec<Task>,
    now: u64,
    last_loss: Option<u64>,
    visit: F,
}

/// Calls `visit` with the time, the task and its step, in the order of the recording.
pub fn read(
    reader: &mut Reader<impl Read>,
    visit: impl FnMut(u64, TaskNumber, Step),
) -> Result<()> {
    let mut interpreter = Interpreter { tasks: Vec::new(), now: 0, last_loss: None, visit };
    while let Some(event) = reader.next()? {
        interpreter.interpret(event);
    }
    for task in 0..interpreter.tasks.len() as TaskNumber {
        interpreter.close(task);
    }
    Ok(())
}

impl<F: FnMut(u64, TaskNumber, Step)> Interpreter<F> {
    fn emit(&mut self, task: TaskNumber, step: Step) {
        (self.visit)(self.now, task, step);
    }

    /// Returns the task as it was, and how long it had been in that state.
    fn set_state(&mut self, task: TaskNumber, state: State) -> (Task, u64) {
        let task = &mut self.tasks[task as usize];
        let before = *task;
        task.state = state;
        task.since = self.now;
        (before, self.now - before.since)
    }

    fn interpret(&mut self, Event { time, task, burn, kind }: Event) {
        self.now = time;
        match kind {
            EventKind::Added(identity) => {
                self.tasks.push(Task { state: State::New, since: 0, early_wake_up: None });
                self.emit(task, Step::Added(identity));
            }
            EventKind::Lost(_) => self.last_loss = Some(time),
            EventKind::End => {}
            _ if self.tasks[task as usize].state == State::Gone => {}
            EventKind::Changed(identity) => self.emit(task, Step::Changed(identity)),
            EventKind::Forked => _ = self.start_if_new(task),
            EventKind::Fork(child) => {
                self.seen_on_cpu(task, burn, State::Running);
                if self.start_if_new(child) {
                    self.emit(task, Step::Fork(child));
                }
            }
            EventKind::SwitchIn(_) => {
                // If it seems to be running already, its switch out was not recorded.
                let state = &mut self.tasks[task as usize].state;
                if *state == State::Running {
                    *state = State::Runnable;
                }
                self.seen_on_cpu(task, burn, State::Running);
                self.tasks[task as usize].early_wake_up = None;
            }
            EventKind::Preempted => self.seen_on_cpu(task, burn, State::Runnable),
            EventKind::Blocked => self.seen_on_cpu(task, burn, State::Asleep),
            EventKind::Woken => self.wake(task, None),
            EventKind::Wake(other) => {
                self.seen_on_cpu(task, burn, State::Running);
                self.emit(task, Step::Wake(other));
                self.wake(other, Some(task));
            }
            EventKind::Exit(code) => {
                self.seen_on_cpu(task, burn, State::Gone);
                self.emit(task, Step::Exit(code));
            }
            EventKind::MovedOut => self.close(task),
            EventKind::Resync => {
                let (_, lost) = self.set_state(task, State::Unknown);
                self.tasks[task as usize].early_wake_up = None;
                self.emit(task, Step::Lost(lost));
            }
        }
    }

    /// Returns whether it was new.
    fn start_if_new(&mut self, task: TaskNumber) -> bool {
        let is_new = self.tasks[task as usize].state == State::New;
        if is_new {
            self.set_state(task, State::Runnable);
            self.emit(task, Step::Start(self.now));
        }
        is_new
    }

    fn wake(&mut self, task: TaskNumber, waker: Option<TaskNumber>) {
        match self.tasks[task as usize].state {
            // It may have been forked, or have run, while events were lost.
            State::New if self.last_loss.is_some() => _ = self.start_if_new(task),
            State::New | State::Asleep => {
                let (_, slept) = self.set_state(task, State::Runnable);
                self.tasks[task as usize].early_wake_up = None;
                self.emit(task, waker.map_or(Step::Sleep(slept), |waker| Step::Wait(waker, slept)));
            }
            State::Unknown => _ = self.set_state(task, State::Runnable),
            State::Runnable | State::Running | State::Gone => {
                self.tasks[task as usize].early_wake_up =
                    Some(EarlyWakeUp { waker, time: self.now });
            }
        }
    }

    /// Accounts for the time since the last event of a task that is on a CPU, whatever state it
    /// seemed to be in.
    fn seen_on_cpu(&mut self, task: TaskNumber, burn: u64, next: State) {
        let (before, elapsed) = self.set_state(task, next);
        let off_cpu = elapsed.saturating_sub(burn);
        let is_recent =
            |wake_up: &EarlyWakeUp| before.since.saturating_sub(wake_up.time) < WAKE_UP_RACE_NS;
        match (before.state, before.early_wake_up.filter(is_recent)) {
            (State::New, _) => self.emit(task, Step::Start(off_cpu)),
            (State::Runnable, _) => self.emit(task, Step::Runqueue(off_cpu)),
            (State::Asleep, Some(wake_up)) => {
                self.tasks[task as usize].early_wake_up = None;
                if let Some(waker) = wake_up.waker {
                    self.emit(task, Step::Wait(waker, 0));
                }
                self.emit(task, Step::Runqueue(off_cpu));
            }
            // Some kernels trace nothing while process 1 runs, so a wake-up can be missing.
            (State::Asleep, None) => self.emit(task, Step::Sleep(off_cpu)),
            (State::Running | State::Unknown | State::Gone, _) => {}
        }
        if burn > 0 {
            self.emit(task, Step::Burn(burn));
        }
    }

    /// Accounts for the time since the last event of a task that is no longer recorded.
    fn close(&mut self, task: TaskNumber) {
        let (before, elapsed) = self.set_state(task, State::Gone);
        match before.state {
            State::Gone | State::New => {}
            _ if self.last_loss > Some(before.since) => self.emit(task, Step::Lost(elapsed)),
            State::Asleep => self.emit(task, Step::SleepUntilEnd(elapsed)),
            State::Runnable => self.emit(task, Step::Runqueue(elapsed)),
            State::Running | State::Unknown => {}
        }
    }
}
