//! From text to a script.

use std::collections::HashMap;

use super::{Index, Mistake, Script, Statement, Task, plan::MAX_TASKS};
use crate::{
    cgroups::CgroupPath,
    host::text_file::{QUOTES, before_comment},
    text::{escape_cell, escape_os, nearest, suggest, unescape},
};

/// Of statements and headings. Each takes 20 bytes, so that the most fit in 1 GB with their text.
const MAX_LINES: usize = 16_000_000;

const WORDS: [&str; 11] =
    ["burn", "sleep", "wait", "wake", "fork", "exit", "end", "lost", "start", "process", "cgroup"];

/// The name and the id in `[name/id]`.
fn heading(line: &str) -> Option<Result<(&str, &str), String>> {
    let inside = line.strip_prefix('[')?;
    // A name may hold anything, so the heading ends at the first place where it can.
    let mut ends = inside
        .match_indices(']')
        .filter(|&(at, _)| inside[at + 1..].trim_start().starts_with('#'))
        .map(|(at, _)| at);
    let split = |end: usize| {
        inside[..end]
            .rsplit_once('/')
            .map(|(name, id)| (name.trim(), id.trim()))
            .filter(|(_, id)| is_id(id))
    };
    let whole = inside.strip_suffix(']').and_then(|rest| split(rest.len()));
    Some(
        whole
            .or_else(|| split(ends.next()?))
            .ok_or("a heading is a name and an id, as in [worker/1]".into()),
    )
}

fn is_id(text: &str) -> bool {
    !text.is_empty()
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// Nanoseconds, or a time with its unit.
fn time(text: &str) -> Result<u64, String> {
    let plain = text.replace('_', "").parse().ok();
    let with_unit =
        || text.to_lowercase().parse::<jiff::SignedDuration>().ok()?.as_nanos().try_into().ok();
    // The library would take the comma of 1,000ms for a decimal point.
    plain.or_else(with_unit).filter(|_| !text.contains(',')).ok_or_else(|| {
        format!("{} is no time; write nanoseconds, 1500us or 1.5ms", escape_os(text))
    })
}

impl Script {
    pub fn parse(text: &str) -> Result<Self, Mistake> {
        let lines = || {
            (1..)
                .zip(text.lines().map(str::trim))
                .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        };
        let (mut tasks, mut ids) = (Vec::<Task>::new(), HashMap::new());
        for (count, (line, text)) in lines().enumerate() {
            let refuse = |message| Mistake { line, message };
            if count == MAX_LINES {
                return Err(refuse(format!(
                    "a script has at most {MAX_LINES} lines; replay the recording itself, or choose tasks from it with -s"
                )));
            }
            let Some(heading) = heading(text) else { continue };
            let (name, id) = heading.map_err(refuse)?;
            if let Some(other) = ids.insert(id, tasks.len() as Index) {
                return Err(refuse(format!(
                    "the task on line {} has the id {id} too; give each its own",
                    tasks[other as usize].lines.0
                )));
            }
            if tasks.len() == MAX_TASKS {
                return Err(refuse(format!("a script has at most {MAX_TASKS} tasks; use fewer")));
            }
            let name = escape_cell(&unescape(name.as_bytes()));
            tasks.push(Task {
                name,
                id: id.into(),
                process: id.into(),
                lines: (line, Vec::new()),
                ..Task::default()
            });
        }

        let (mut waiting, mut open) = (tasks.iter_mut(), None::<&mut Task>);
        let unended = |task: &Task| Mistake {
            line: task.lines.0,
            message: "this task has no `end`; add one after its last statement".into(),
        };
        for (line, text) in lines() {
            match (open.take(), text.starts_with('[')) {
                (Some(task), true) => return Err(unended(task)),
                (None, true) => open = waiting.next(),
                (None, false) => {
                    return Err(Mistake {
                        line,
                        message: "this is in no task; begin one with a heading such as [worker/1]"
                            .into(),
                    });
                }
                (Some(task), false) => {
                    let goes_on =
                        statement(task, text, &ids).map_err(|message| Mistake { line, message })?;
                    task.lines.1.resize(task.statements.len(), line as u32);
                    if goes_on {
                        open = Some(task);
                    } else {
                        task.statements.shrink_to_fit();
                        task.lines.1.shrink_to_fit();
                    }
                }
            }
        }
        match open {
            Some(task) => Err(unended(task)),
            None if ids.is_empty() => Err(Mistake {
                line: 1,
                message: "there is no task; begin one with a heading such as [worker/1]".into(),
            }),
            None => Ok(Self { tasks }),
        }
    }
}

/// Returns false at `end`.
fn statement(task: &mut Task, text: &str, ids: &HashMap<&str, Index>) -> Result<bool, String> {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let word = word.to_lowercase();
    let plain = || rest.split('#').next().unwrap_or_default();
    let rest = if word == "cgroup" { before_comment(rest) } else { plain() }.trim();
    let other = |id: &str| {
        let hint = || {
            suggest(nearest(id, ids.keys()), "write the id that follows the slash in its heading")
        };
        match ids.get(id) {
            Some(_) if id == task.id => Err(format!("a task cannot {word} itself; name another")),
            found => found
                .copied()
                .ok_or_else(|| format!("there is no task {}; {}", escape_os(id), hint())),
        }
    };
    if matches!(task.statements.last(), Some(Statement::Exit(_))) && word != "end" {
        return Err("only `end` can follow `exit`".into());
    }
    let is_about_it = ["start", "process", "cgroup"].contains(&&*word);
    if is_about_it && !task.statements.is_empty() {
        return Err(format!("`{word}` describes the whole task; put it right after the heading"));
    }
    let statement = match (&*word, rest) {
        ("end", "") => return Ok(false),
        ("end", _) => return Err("`end` takes nothing".into()),
        ("exit", "") => Statement::Exit(0),
        (word, "") if WORDS.contains(&word) => {
            return Err(format!("`{word}` needs a value after it"));
        }
        ("burn", _) => Statement::Burn(time(rest)?),
        ("sleep", _) => Statement::Sleep(time(rest)?),
        ("lost", _) => Statement::Lost(time(rest)?),
        ("wait", _) => {
            let (id, took) = rest.split_once(char::is_whitespace).unwrap_or((rest, "0"));
            Statement::Wait(other(id)?, time(took.trim())?)
        }
        ("wake", _) => Statement::Wake(other(rest)?),
        ("fork", _) => Statement::Fork(other(rest)?),
        ("exit", _) => {
            Statement::Exit(rest.parse().map_err(|_| "an exit code is a number from 0 to 255")?)
        }
        _ if is_about_it => return describe(task, &word, rest).map(|()| true),
        _ => {
            let hint =
                suggest(nearest(&word, WORDS), &format!("the statements are {}", WORDS.join(", ")));
            return Err(format!(
                "unknown statement {}; {hint}",
                escape_os(&word[..word.floor_char_boundary(40)])
            ));
        }
    };
    task.statements.push(statement);
    Ok(true)
}

fn describe(task: &mut Task, word: &str, value: &str) -> Result<(), String> {
    match word {
        "start" => task.start = time(value)?,
        "process" if is_id(value) => task.process = value.into(),
        "process" => return Err("a process goes by an id, such as that of its first task".into()),
        _ if value.starts_with(QUOTES.map(|(open, _)| open)) => {
            return Err("a cgroup takes no quotes, even if it has spaces; drop them".into());
        }
        _ => {
            task.cgroup = CgroupPath::parse(&unescape(value.as_bytes()))
                .ok_or("this cgroup lies above the root; drop its ..")?
                .to_string()
        }
    }
    Ok(())
}
