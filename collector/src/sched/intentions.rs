//! A recording's events, read as what each task meant to do.
//!
//! Losing the CPU is no intention, so the burns around it join up. A sleep that another recorded
//! task ends is a wait for that task; any other lasts as long as it did.

use std::io::Read;

use anyhow::Result;

use super::recording::{Event, Identity, Reader, TaskNumber, What};

/// A wake-up can be recorded just before the sleep that it ends, when the two are on different CPUs.
const RACE_NS: u64 = 1_000_000;

/// The numbers are nanoseconds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Appear(Box<Identity>),
    Become(Box<Identity>),
    /// At this time. A task that was asleep when the recording began has none.
    Start(u64),
    Burn(u64),
    Runqueue(u64),
    Sleep(u64),
    /// For the last `Offer` that this other task has made to it.
    Wait(TaskNumber, u64),
    /// A wake-up, which the other task may turn out not to need.
    Offer(TaskNumber),
    Fork(TaskNumber),
    Exit(u8),
    /// It was asleep when the recording ended.
    Rest(u64),
    Unknown(u64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    New,
    Runnable,
    Running,
    Asleep,
    /// Between `Reappears` and the event that says what it is doing.
    Found,
    Gone,
}

#[derive(Clone, Copy)]
struct Task {
    state: State,
    since: u64,
    /// A wake-up that found it awake: from whom, and when.
    early: Option<(Option<TaskNumber>, u64)>,
}

struct Interpreter<F> {
    tasks: Vec<Task>,
    now: u64,
    last_loss: Option<u64>,
    /// Gets the time, the task and its step.
    visit: F,
}

pub fn read(
    reader: &mut Reader<impl Read>,
    visit: impl FnMut(u64, TaskNumber, Step),
) -> Result<()> {
    let mut interpreter = Interpreter { tasks: Vec::new(), now: 0, last_loss: None, visit };
    while let Some(event) = reader.next()? {
        interpreter.take(event);
    }
    (0..interpreter.tasks.len() as TaskNumber).for_each(|task| interpreter.close(task));
    Ok(())
}

impl<F: FnMut(u64, TaskNumber, Step)> Interpreter<F> {
    fn step(&mut self, task: TaskNumber, step: Step) {
        (self.visit)(self.now, task, step);
    }

    /// Returns the task as it was, and for how long it had been so.
    fn turn(&mut self, task: TaskNumber, state: State) -> (Task, u64) {
        let own = &mut self.tasks[task as usize];
        let before = *own;
        (own.state, own.since) = (state, self.now);
        (before, self.now - before.since)
    }

    fn take(&mut self, Event { time, task, burn, what }: Event) {
        self.now = time;
        match what {
            What::Appears(identity) => {
                self.tasks.push(Task { state: State::New, since: 0, early: None });
                self.step(task, Step::Appear(identity));
            }
            What::Lost(_) => self.last_loss = Some(time),
            What::Ends => {}
            _ if self.tasks[task as usize].state == State::Gone => {}
            What::Becomes(identity) => self.step(task, Step::Become(identity)),
            What::IsBorn => _ = self.bear(task),
            What::Forks(child) => {
                self.act(task, burn, State::Running);
                if self.bear(child) {
                    self.step(task, Step::Fork(child));
                }
            }
            What::Arrives(_) => {
                // If it seems to be running, it has left unseen.
                let own = &mut self.tasks[task as usize].state;
                *own = if *own == State::Running { State::Runnable } else { *own };
                self.act(task, burn, State::Running);
                self.tasks[task as usize].early = None;
            }
            What::Leaves => self.act(task, burn, State::Runnable),
            What::Blocks => self.act(task, burn, State::Asleep),
            What::IsWoken => self.wake(task, None),
            What::Wakes(other) => {
                self.act(task, burn, State::Running);
                self.step(task, Step::Offer(other));
                self.wake(other, Some(task));
            }
            What::Exits(code) => {
                self.act(task, burn, State::Gone);
                self.step(task, Step::Exit(code));
            }
            What::Vanishes => self.close(task),
            What::Reappears => {
                let (_, unknown) = self.turn(task, State::Found);
                self.tasks[task as usize].early = None;
                self.step(task, Step::Unknown(unknown));
            }
        }
    }

    fn bear(&mut self, task: TaskNumber) -> bool {
        let is_new = self.tasks[task as usize].state == State::New;
        if is_new {
            self.turn(task, State::Runnable);
            self.step(task, Step::Start(self.now));
        }
        is_new
    }

    fn wake(&mut self, task: TaskNumber, by: Option<TaskNumber>) {
        match self.tasks[task as usize].state {
            // It may have been made, or have run, where events were lost.
            State::New if self.last_loss.is_some() => _ = self.bear(task),
            State::New | State::Asleep => {
                let (_, slept) = self.turn(task, State::Runnable);
                self.tasks[task as usize].early = None;
                self.step(task, by.map_or(Step::Sleep(slept), |by| Step::Wait(by, slept)));
            }
            State::Found => _ = self.turn(task, State::Runnable),
            State::Runnable | State::Running | State::Gone => {
                self.tasks[task as usize].early = Some((by, self.now))
            }
        }
    }

    /// The task is on a CPU now, whatever it seemed to be doing.
    fn act(&mut self, task: TaskNumber, burn: u64, next: State) {
        let (before, elapsed) = self.turn(task, next);
        let rest = elapsed.saturating_sub(burn);
        let early = before.early.filter(|&(_, at)| before.since.saturating_sub(at) < RACE_NS);
        match (before.state, early) {
            (State::New, _) => self.step(task, Step::Start(rest)),
            (State::Runnable, _) => self.step(task, Step::Runqueue(rest)),
            (State::Asleep, Some((by, _))) => {
                self.tasks[task as usize].early = None;
                by.into_iter().for_each(|by| self.step(task, Step::Wait(by, 0)));
                self.step(task, Step::Runqueue(rest));
            }
            // Some kernels trace nothing while their first process runs.
            (State::Asleep, None) => self.step(task, Step::Sleep(rest)),
            (State::Running | State::Found | State::Gone, _) => {}
        }
        if burn > 0 {
            self.step(task, Step::Burn(burn));
        }
    }

    fn close(&mut self, task: TaskNumber) {
        let (before, elapsed) = self.turn(task, State::Gone);
        match before.state {
            State::Gone | State::New => {}
            _ if self.last_loss > Some(before.since) => self.step(task, Step::Unknown(elapsed)),
            State::Asleep => self.step(task, Step::Rest(elapsed)),
            State::Runnable => self.step(task, Step::Runqueue(elapsed)),
            State::Running | State::Found => {}
        }
    }
}
