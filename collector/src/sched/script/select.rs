//! A part of a script: `-s`.

use anyhow::Result;

use super::{Index, Script, Statement, Task};
use crate::{
    cgroups::{CgroupPath, Patterns},
    error::Failure,
    labels::ancestors,
    text::{escape_os, nearest, suggest, unescape},
};

impl Script {
    /// Which tasks have one of these ids or names, or lie in one of these cgroups. Each must match.
    pub fn find(&self, wanted: &[String]) -> Result<Vec<bool>> {
        let mut chosen = vec![wanted.is_empty(); self.tasks.len()];
        // A comma makes a list, unless it is a name's or a glob's own.
        let is_whole = |text: &str| {
            text.contains('{')
                || self
                    .tasks
                    .iter()
                    .any(|task| task.name.contains(text) || task.cgroup.contains(text))
        };
        let parts = wanted.iter().flat_map(|text| {
            let is_list = text.contains(',') && !is_whole(text);
            text.split(move |mark| is_list && mark == ',')
        });
        for text in parts {
            let pattern = Patterns::new(vec![text.into()]).ok();
            let is_like = |name: &str| {
                name == text || pattern.as_ref().is_some_and(|pattern| pattern.is_match(name))
            };
            let path = CgroupPath::parse(&unescape(text.as_bytes()))
                .map(|path| path.to_string())
                .unwrap_or_default();
            let by_name = |task: &Task| {
                task.id == text
                    || is_like(&task.name)
                    || format!("{}/{}", task.name, task.id) == text
            };
            let by_cgroup = |task: &Task| {
                !task.cgroup.is_empty()
                    && ancestors(&task.cgroup).any(|above| above == path || is_like(above))
            };
            // A cgroup may lack its first slash, unless a task has that name.
            let is_a_name = self.tasks.iter().any(by_name);
            let found = self
                .tasks
                .iter()
                .zip(&mut chosen)
                .filter(|(task, _)| if is_a_name { by_name(task) } else { by_cgroup(task) });
            if found.map(|(_, is_chosen)| *is_chosen = true).count() == 0 {
                let names = self.tasks.iter().flat_map(|task| [&task.name, &task.cgroup]);
                let hint = suggest(
                    nearest(text, names),
                    "`collector sched list` shows the ids, names and cgroups",
                );
                return Err(
                    Failure::usage(format!("no task matches {}; {hint}", escape_os(text))).into()
                );
            }
        }
        Ok(chosen)
    }

    /// Keeps the chosen tasks. Returns how many waits were for others: those are dropped, or with
    /// `preserve_timing` become sleeps.
    pub fn keep(&mut self, chosen: &[bool], preserve_timing: bool) -> usize {
        if !chosen.contains(&false) {
            return 0;
        }
        let mut next = 0..;
        let places: Vec<Option<Index>> =
            chosen.iter().map(|&is_chosen| is_chosen.then(|| next.next()).flatten()).collect();
        let (mut chosen, mut cut) = (chosen.iter(), 0);
        self.tasks.retain(|_| chosen.next() == Some(&true));
        for statement in self.tasks.iter_mut().flat_map(|task| &mut task.statements) {
            let (place, nothing) = (|other: Index| places[other as usize], Statement::Burn(0));
            *statement = match *statement {
                Statement::Wait(other, time) => {
                    place(other).map(|other| Statement::Wait(other, time)).unwrap_or_else(|| {
                        cut += 1;
                        Statement::Sleep(if preserve_timing { time } else { 0 })
                    })
                }
                Statement::Wake(other) => place(other).map_or(nothing, Statement::Wake),
                Statement::Fork(other) => place(other).map_or(nothing, Statement::Fork),
                statement => statement,
            };
        }
        self.tasks.iter_mut().for_each(Task::tidy);
        cut
    }
}
