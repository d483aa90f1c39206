//! Selects some of a script's tasks, for `--select`.

use super::model::{Script, Statement, Task, TaskIndex};
use crate::{
    cgroups::{CgroupPath, Patterns, directories},
    error::{Failure, Result},
    text::{escape_os, nearest, suggest, unescape},
};

impl Script {
    /// For each task, whether it has one of these ids or names, or is in one of these cgroups.
    /// Every value must match some task. Without values, every task is selected.
    pub fn select(&self, values: &[String]) -> Result<Vec<bool>> {
        let mut selected = vec![values.is_empty(); self.tasks.len()];
        for value in values {
            if self.is_list(value) {
                for item in value.split(',') {
                    self.mark_matches(item, &mut selected)?;
                }
            } else {
                self.mark_matches(value, &mut selected)?;
            }
        }
        Ok(selected)
    }

    /// A comma separates items, unless it is part of a glob, a name or a cgroup.
    fn is_list(&self, value: &str) -> bool {
        let is_part_of = |task: &Task| task.name.contains(value) || task.cgroup.contains(value);
        value.contains(',') && !value.contains('{') && !self.tasks.iter().any(is_part_of)
    }

    fn mark_matches(&self, text: &str, selected: &mut [bool]) -> Result<()> {
        let glob = Patterns::new(vec![text.into()]).ok();
        let matches =
            |name: &str| name == text || glob.as_ref().is_some_and(|glob| glob.is_match(name));
        let path = CgroupPath::parse(&unescape(text.as_bytes()))
            .map(|path| path.to_string())
            .unwrap_or_default();
        let by_name = |task: &Task| {
            task.id == text || matches(&task.name) || format!("{}/{}", task.name, task.id) == text
        };
        let by_cgroup = |task: &Task| {
            !task.cgroup.is_empty()
                && directories(&task.cgroup).any(|ancestor| ancestor == path || matches(ancestor))
        };
        // A cgroup may be given without its leading slash, unless a task has that name.
        let is_a_name = self.tasks.iter().any(by_name);
        let mut has_match = false;
        for (task, is_selected) in self.tasks.iter().zip(selected) {
            let is_match = if is_a_name { by_name(task) } else { by_cgroup(task) };
            *is_selected |= is_match;
            has_match |= is_match;
        }
        if has_match {
            return Ok(());
        }
        let names = self.tasks.iter().flat_map(|task| [&task.name, &task.cgroup]);
        let hint = suggest(
            nearest(text, names),
            "`collector sched list` shows the ids, names and cgroups",
        );
        Err(Failure::usage(format!("no task matches {}", escape_os(text))).with_hint(hint))
    }

    /// Keeps only the selected tasks. Their waits for other tasks are dropped, or become sleeps
    /// with `preserve_timing`. Returns the number of such waits.
    pub fn retain(&mut self, selected: &[bool], preserve_timing: bool) -> usize {
        if !selected.contains(&false) {
            return 0;
        }
        let mut new_indexes: Vec<Option<TaskIndex>> = Vec::new();
        for (task, &is_selected) in std::mem::take(&mut self.tasks).into_iter().zip(selected) {
            new_indexes.push(is_selected.then_some(self.tasks.len() as TaskIndex));
            if is_selected {
                self.tasks.push(task);
            }
        }
        let new_index = |task: TaskIndex| new_indexes[task as usize];
        let mut removed_waits = 0;
        for task in &mut self.tasks {
            for statement in &mut task.statements {
                *statement = match *statement {
                    Statement::Wait(waker, time) => match new_index(waker) {
                        Some(waker) => Statement::Wait(waker, time),
                        None => {
                            removed_waits += 1;
                            if preserve_timing { Statement::Sleep(time) } else { Statement::NO_OP }
                        }
                    },
                    Statement::Wake(other) => {
                        new_index(other).map_or(Statement::NO_OP, Statement::Wake)
                    }
                    Statement::Fork(other) => {
                        new_index(other).map_or(Statement::NO_OP, Statement::Fork)
                    }
                    statement => statement,
                };
            }
            task.simplify();
        }
        removed_waits
    }
}
