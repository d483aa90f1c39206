//! Parses the text of a script.

use std::collections::HashMap;

use super::{
    error::ScriptError,
    model::{MAX_TASKS, Script, SourceLines, Statement, Task, TaskIndex},
};
use crate::{
    cgroups::CgroupPath,
    host::text_file::{QUOTES, before_comment},
    text::{escape_cell, escape_os, nearest, suggest, unescape},
};

type Result<T> = std::result::Result<T, ScriptError>;
type TaskIds<'a> = HashMap<&'a str, TaskIndex>;

/// Counts statements and headings. Each takes 20 bytes, so this many fit in 1 GB with their text.
const MAX_LINES: usize = 16_000_000;

const KEYWORDS: [&str; 11] =
    ["burn", "sleep", "wait", "wake", "fork", "exit", "end", "lost", "start", "process", "cgroup"];
/// The keywords that describe a whole task, and so come before its statements.
const PROPERTIES: [&str; 3] = ["start", "process", "cgroup"];

const BEGIN_A_TASK: &str = "begin a task with a heading such as [worker/1]";

impl Script {
    pub fn parse(text: &str) -> Result<Self> {
        // Headings come first, because a statement can name a task that is defined later.
        let (mut tasks, ids) = parse_headings(text)?;
        let mut remaining = tasks.iter_mut();
        let mut current: Option<&mut Task> = None;
        for (line, text) in numbered_lines(text) {
            match (current.take(), text.starts_with('[')) {
                (Some(task), true) => return Err(missing_end(task)),
                (None, true) => current = remaining.next(),
                (None, false) => {
                    let error = ScriptError::new("this line is outside any task", BEGIN_A_TASK);
                    return Err(error.at_line(line));
                }
                (Some(task), false) => {
                    match parse_line(task, text, &ids).map_err(|error| error.at_line(line))? {
                        Line::End => {
                            task.statements.shrink_to_fit();
                            task.lines.statements.shrink_to_fit();
                            continue;
                        }
                        Line::Property => {}
                        Line::Statement(statement) => {
                            task.statements.push(statement);
                            task.lines.statements.push(line as u32);
                        }
                    }
                    current = Some(task);
                }
            }
        }
        if let Some(task) = current {
            return Err(missing_end(task));
        }
        if tasks.is_empty() {
            return Err(ScriptError::new("there is no task", BEGIN_A_TASK).at_line(1));
        }
        Ok(Self { tasks })
    }
}

/// Leaves out blank lines and comments.
fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = (1..).zip(text.lines().map(str::trim));
    lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

fn missing_end(task: &Task) -> ScriptError {
    let error = ScriptError::new("this task has no `end`", "add one after its last statement");
    ScriptError { line: task.lines.heading, ..error }
}

/// Returns the tasks, without their statements.
fn parse_headings(text: &str) -> Result<(Vec<Task>, TaskIds<'_>)> {
    let mut tasks = Vec::<Task>::new();
    let mut ids = TaskIds::new();
    for (count, (line, text)) in numbered_lines(text).enumerate() {
        let refuse =
            |message: String, hint: &str| Err(ScriptError::new(message, hint).at_line(line));
        if count == MAX_LINES {
            return refuse(
                format!("a script can have at most {MAX_LINES} lines"),
                "replay the recording itself, or select tasks from it with -s",
            );
        }
        let Some(heading) = text.strip_prefix('[') else { continue };
        let Some((name, id)) = name_and_id(heading) else {
            return refuse(
                "this heading is not valid".into(),
                "write a name and an id, as in [worker/1]",
            );
        };
        if let Some(other) = ids.insert(id, tasks.len() as TaskIndex) {
            let other_line = tasks[other as usize].lines.heading.unwrap_or_default();
            return refuse(
                format!("the task on line {other_line} has the id {id} too"),
                "give each task its own id",
            );
        }
        if tasks.len() == MAX_TASKS {
            return refuse(format!("a script can have at most {MAX_TASKS} tasks"), "remove some");
        }
        tasks.push(Task {
            name: escape_cell(&unescape(name.as_bytes())),
            id: id.into(),
            process: id.into(),
            lines: SourceLines { heading: Some(line), statements: Vec::new() },
            ..Task::default()
        });
    }
    Ok((tasks, ids))
}

/// Parses `name/id]`, which a comment may follow.
fn name_and_id(heading: &str) -> Option<(&str, &str)> {
    let split_before = |end: usize| {
        let (name, id) = heading[..end].rsplit_once('/')?;
        is_id(id.trim()).then(|| (name.trim(), id.trim()))
    };
    // A name may contain `]` and `#`, so the whole line is tried before a comment is looked for.
    let whole_line = heading.strip_suffix(']').and_then(|rest| split_before(rest.len()));
    whole_line.or_else(|| {
        let mut brackets = heading.match_indices(']').map(|(at, _)| at);
        split_before(brackets.find(|at| heading[at + 1..].trim_start().starts_with('#'))?)
    })
}

fn is_id(text: &str) -> bool {
    !text.is_empty()
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// Nanoseconds, or a time with its unit.
fn parse_time(text: &str) -> Result<u64> {
    let plain = text.replace('_', "").parse().ok();
    let with_unit =
        || text.to_lowercase().parse::<jiff::SignedDuration>().ok()?.as_nanos().try_into().ok();
    // jiff would take the comma of 1,000ms for a decimal point.
    plain.or_else(with_unit).filter(|_| !text.contains(',')).ok_or_else(|| {
        ScriptError::new(
            format!("{} is not a valid time", escape_os(text)),
            "write a number of nanoseconds, or add a unit, as in 1500us or 1.5ms",
        )
    })
}

enum Line {
    /// It has been applied to the task.
    Property,
    Statement(Statement),
    End,
}

fn parse_line(task: &mut Task, text: &str, ids: &TaskIds<'_>) -> Result<Line> {
    let (keyword, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let keyword = &*keyword.to_lowercase();
    let value = match keyword {
        // A cgroup's name may contain `#`.
        "cgroup" => before_comment(rest).trim(),
        _ => rest.split('#').next().unwrap_or_default().trim(),
    };
    let other_task = |id: &str| match ids.get(id) {
        Some(_) if id == task.id => {
            Err(ScriptError::new(format!("a task cannot {keyword} itself"), "name another task"))
        }
        Some(&index) => Ok(index),
        None => Err(ScriptError::new(
            format!("there is no task {}", escape_os(id)),
            suggest(nearest(id, ids.keys()), "write the id that follows the slash in its heading"),
        )),
    };
    if matches!(task.statements.last(), Some(Statement::Exit(_))) && keyword != "end" {
        return Err(ScriptError::new("only `end` can follow `exit`", "move or remove this line"));
    }
    let is_property = PROPERTIES.contains(&keyword);
    if is_property && !task.statements.is_empty() {
        let message = format!("`{keyword}` describes the whole task");
        return Err(ScriptError::new(message, "put it right after the heading"));
    }
    let statement = match (keyword, value) {
        ("end", "") => return Ok(Line::End),
        ("end", _) => return Err(ScriptError::new("`end` takes no value", "remove the value")),
        ("exit", "") => Statement::Exit(0),
        (_, "") if KEYWORDS.contains(&keyword) => {
            return Err(ScriptError::new(format!("`{keyword}` needs a value"), "add one after it"));
        }
        ("burn", _) => Statement::Burn(parse_time(value)?),
        ("sleep", _) => Statement::Sleep(parse_time(value)?),
        ("lost", _) => Statement::Lost(parse_time(value)?),
        ("wait", _) => {
            let (id, time) = value.split_once(char::is_whitespace).unwrap_or((value, "0"));
            Statement::Wait(other_task(id)?, parse_time(time.trim())?)
        }
        ("wake", _) => Statement::Wake(other_task(value)?),
        ("fork", _) => Statement::Fork(other_task(value)?),
        ("exit", _) => Statement::Exit(value.parse().map_err(|_| {
            ScriptError::new("this exit code is not valid", "write a number from 0 to 255")
        })?),
        _ if is_property => {
            set_property(task, keyword, value)?;
            return Ok(Line::Property);
        }
        _ => {
            let shown = escape_os(&keyword[..keyword.floor_char_boundary(40)]);
            let all = format!("the statements are {}", KEYWORDS.join(", "));
            let hint = suggest(nearest(keyword, KEYWORDS), &all);
            return Err(ScriptError::new(format!("unknown statement {shown}"), hint));
        }
    };
    Ok(Line::Statement(statement))
}

fn set_property(task: &mut Task, keyword: &str, value: &str) -> Result<()> {
    match keyword {
        "start" => task.start = parse_time(value)?,
        "process" if is_id(value) => task.process = value.into(),
        "process" => {
            let hint = "write an id, such as that of the process's first task";
            return Err(ScriptError::new("this process id is not valid", hint));
        }
        _ if value.starts_with(QUOTES.map(|(open, _)| open)) => {
            let message = "a cgroup takes no quotes, even if it has spaces";
            return Err(ScriptError::new(message, "remove them"));
        }
        _ => {
            let path = CgroupPath::parse(&unescape(value.as_bytes())).ok_or_else(|| {
                ScriptError::new("this cgroup lies above the root", "remove the .. from its path")
            })?;
            task.cgroup = path.to_string();
        }
    }
    Ok(())
}
