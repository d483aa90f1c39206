//! Each task's totals as a table, CSV or JSON Lines.

use std::io::{self, Write};

use serde::Serialize;

use super::{
    totals::TaskTotals,
    wording::{counted, time},
};
use crate::output::{
    Format, csv_text,
    layout::{ColumnLayout, TableLayout},
};

/// Tasks that lie deeper in the tree are indented no further.
const MAX_INDENT_DEPTH: usize = 16;

const CSV_HEADER: &str =
    "tid,pid,ppid,name,cgroup,burn_ns,sleep_ns,runqueue_ns,lost_ns,start_ns,exit_code";

#[derive(Serialize)]
struct Row<'a> {
    tid: u32,
    pid: u32,
    ppid: u32,
    name: &'a str,
    cgroup: &'a str,
    burn_ns: u64,
    sleep_ns: u64,
    runqueue_ns: u64,
    lost_ns: u64,
    start_ns: u64,
    exit_code: Option<u8>,
}

impl<'a> Row<'a> {
    fn new(task: &'a TaskTotals) -> Self {
        Self {
            tid: task.identity.tid,
            pid: task.identity.pid,
            ppid: task.identity.ppid,
            name: &task.identity.name,
            cgroup: &task.identity.cgroup,
            burn_ns: task.burn,
            sleep_ns: task.sleep,
            runqueue_ns: task.runqueue,
            lost_ns: task.lost,
            start_ns: task.start,
            exit_code: task.exit_code,
        }
    }

    fn write_csv(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { tid, pid, ppid, burn_ns, sleep_ns, runqueue_ns, lost_ns, start_ns, .. } = self;
        let name = csv_text(self.name);
        let cgroup = csv_text(self.cgroup);
        let code = self.exit_code.map(|code| code.to_string()).unwrap_or_default();
        writeln!(
            out,
            "{tid},{pid},{ppid},{name},{cgroup},\
             {burn_ns},{sleep_ns},{runqueue_ns},{lost_ns},{start_ns},{code}"
        )
    }
}

/// `duration_ns` is the length of the recording.
pub fn write(
    out: &mut dyn Write,
    format: Format,
    tasks: &[TaskTotals],
    duration_ns: u64,
) -> io::Result<()> {
    match format {
        Format::Table => write_table(out, tasks, duration_ns)?,
        Format::Csv => {
            writeln!(out, "{CSV_HEADER}")?;
            for task in tasks {
                Row::new(task).write_csv(out)?;
            }
        }
        Format::Json => {
            for task in tasks {
                serde_json::to_writer(&mut *out, &Row::new(task))?;
                writeln!(out)?;
            }
        }
    }
    Ok(())
}

fn write_table(out: &mut dyn Write, tasks: &[TaskTotals], duration_ns: u64) -> io::Result<()> {
    let has_losses = tasks.iter().any(|task| task.lost > 0);
    let mut time_headings = vec!["burn", "sleep", "runqueue"];
    if has_losses {
        time_headings.push("lost");
    }
    let headings = [&["tid"], &time_headings[..], &["name", "cgroup"]].concat();
    let cells = |task: &TaskTotals| {
        let mut cells = vec![task.identity.tid.to_string()];
        cells.extend([task.burn, task.sleep, task.runqueue].map(time));
        if has_losses {
            cells.push(time(task.lost));
        }
        cells.push(indented_name(task));
        cells.push(task.identity.cgroup.clone());
        cells
    };

    let mut columns = vec![ColumnLayout::RIGHT.fixed_width(7)];
    columns.extend(time_headings.iter().map(|_| ColumnLayout::RIGHT.fixed_width(10).gap(0)));
    columns.extend([ColumnLayout::LEFT; 2]);
    let mut layout = TableLayout::new(columns);
    layout.fit(&headings);
    for task in tasks {
        layout.fit(&cells(task));
    }

    let mut line = String::new();
    layout.push_line(&mut line, &headings);
    out.write_all(line.as_bytes())?;
    for task in tasks {
        line.clear();
        layout.push_line(&mut line, &cells(task));
        out.write_all(line.as_bytes())?;
    }
    writeln!(out, "{} in {}", counted(tasks.len(), "task", "tasks"), time(duration_ns))
}

/// A thread's name is in braces, as in `pstree`.
fn indented_name(task: &TaskTotals) -> String {
    let indent = "  ".repeat(task.depth.min(MAX_INDENT_DEPTH));
    let name = &task.identity.name;
    if task.identity.is_main_thread() {
        format!("{indent}{name}")
    } else {
        format!("{indent}{{{name}}}")
    }
}
