//! A script is an editable description of what each task does. `docs/sched.md` has its grammar.

mod build;
mod deadlock;
mod error;
mod model;
mod parse;
mod plan;
mod print;
mod select;

pub use model::{Script, Statement, Task, TaskIndex};
pub use plan::{Channel, Plan};

use error::ScriptError;

impl Script {
    /// Assigns the tasks to processes, and checks that every task will end.
    pub fn plan(&self) -> Result<Plan, ScriptError> {
        let plan = Plan::new(self)?;
        deadlock::check(self, &plan)?;
        Ok(plan)
    }
}
