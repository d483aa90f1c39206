//! The names that the text formats show for frames.

use std::rc::Rc;

use crate::profile::model::{Frame, Profile, SourceLine, Stack};

#[derive(Clone, Copy, Default)]
pub struct Style {
    pub with_inlined: bool,
    pub with_lines: bool,
    /// In the names of frames that have no symbol.
    pub with_build_ids: bool,
}

/// For each frame, its function and those that were inlined into it, innermost first.
pub struct Names(Vec<Vec<Rc<str>>>);

impl Names {
    pub fn new(profile: &Profile, style: Style) -> Self {
        let with_line = |name: &Rc<str>, line: &Option<SourceLine>| match line {
            Some(SourceLine { file, number }) if style.with_lines => {
                format!("{name} ({}:{number})", file.rsplit('/').next().unwrap_or_default()).into()
            }
            _ => Rc::clone(name),
        };
        let names_of = |frame: &Frame| {
            let module = &profile.modules[frame.module];
            let name = match frame.unnamed_at {
                Some(offset) if style.with_build_ids && !module.build_id.is_empty() => {
                    format!("{}@{}+{offset:#x}", module.short_name(), module.build_id).into()
                }
                _ => Rc::clone(&frame.name),
            };
            let inlined = frame.source.inlined.iter().filter(|_| style.with_inlined);
            let inlined = inlined.map(|call| with_line(&call.name, &call.line));
            inlined.chain([with_line(&name, &frame.source.line)]).collect()
        };
        Self(profile.frames.iter().map(names_of).collect())
    }

    /// A stack's names, innermost first, each with its frame.
    pub fn of<'a>(
        &'a self,
        stack: &'a Stack,
    ) -> impl DoubleEndedIterator<Item = (usize, &'a Rc<str>)> {
        let frames = stack.frames.iter().map(|&frame| frame as usize);
        frames.flat_map(|frame| self.0[frame].iter().map(move |name| (frame, name)))
    }
}

/// What a flame graph shows after the innermost function.
pub fn detail(stack: &Stack) -> Option<String> {
    let data = stack.data.as_ref().map(|data| format!("data:{data}"));
    data.or(stack.state.map(|state| format!("[{}]", state.name())))
}
