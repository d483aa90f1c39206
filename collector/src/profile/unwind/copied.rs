//! Unwinding a copy of a stack.

use std::sync::LazyLock;

use collector_common::profile::{COPY_BYTES, copy_start};

use super::{
    code::{Code, CodeKind},
    registers::{FRAME_POINTER, INSTRUCTION_POINTER, IS_ARM64, Registers, STACK_POINTER},
    rule::{Memory, Rule},
};
use crate::{
    kernel::sampler::StackCopy,
    profile::model::{MAX_UNWOUND_FRAMES, StackEnd},
};

static BY_FRAME_POINTER: LazyLock<Rule> = LazyLock::new(Rule::by_frame_pointer);
static PYTHON_STUB: LazyLock<Rule> = LazyLock::new(Rule::of_python_stub);

/// Returns the frames, innermost first, and why there are no more. `None` for a 32-bit process.
pub fn unwind(
    copy: &StackCopy,
    mut code_at: impl FnMut(u64) -> Option<Code>,
) -> Option<(Vec<Code>, StackEnd)> {
    let mut registers = Registers::from_kernel(&copy.registers)?;
    let memory = Memory { start: copy_start(registers.get(STACK_POINTER)?), words: &copy.memory };
    let mut codes = Vec::<Code>::new();
    // Every address but the first, and the one after a signal frame, is a return address.
    let mut was_called = false;
    let end = loop {
        let address =
            registers.get(INSTRUCTION_POINTER).and_then(|at| at.checked_sub(was_called.into()));
        let Some(code) = address.and_then(&mut code_at) else { break StackEnd::Broken };
        if codes.len() == MAX_UNWOUND_FRAMES {
            break StackEnd::TooDeep;
        }
        codes.push(code);
        let Some(rule) = rule_for_last(&codes, &registers) else { break StackEnd::Complete };
        let caller = rule.apply(&registers, memory);
        if caller.get(INSTRUCTION_POINTER).is_none() && lies_beyond(&caller, memory) {
            break StackEnd::TooDeep;
        }
        if !rule.is_signal_frame && !has_advanced(&registers, &caller, was_called) {
            break StackEnd::Broken;
        }
        was_called = !rule.is_signal_frame;
        registers = caller;
    };
    Some((codes, end))
}

/// `None` if it has no caller.
fn rule_for_last<'a>(codes: &'a [Code], registers: &Registers) -> Option<&'a Rule> {
    let frame_pointer = registers.get(FRAME_POINTER);
    match codes {
        [.., Code { rule: Some(rule), .. }] => Some(&**rule).filter(|rule| !rule.is_outermost()),
        [
            ..,
            Code { kind: CodeKind::PythonInterpreter, .. },
            Code { kind: CodeKind::Compiled, .. },
        ] if !IS_ARM64 && frame_pointer != registers.get(STACK_POINTER) => Some(&PYTHON_STUB),
        // Both ABIs end the chain of frame pointers with 0.
        [_, _, ..] if frame_pointer == Some(0) => None,
        _ => Some(&BY_FRAME_POINTER),
    }
}

/// A caller's frame lies above its callee's. Only the innermost function can have no frame at all.
fn has_advanced(callee: &Registers, caller: &Registers, was_called: bool) -> bool {
    match callee.get(STACK_POINTER).zip(caller.get(STACK_POINTER)) {
        Some((before, after)) => after > before || (after == before && !was_called),
        None => caller.get(FRAME_POINTER) != callee.get(FRAME_POINTER),
    }
}

/// The caller's frame is in the part of a deep stack that was not copied.
fn lies_beyond(caller: &Registers, memory: Memory<'_>) -> bool {
    const LARGEST_FRAME: u64 = 8 << 20;
    let beyond =
        |address: u64| address.wrapping_sub(memory.start).wrapping_sub(COPY_BYTES) < LARGEST_FRAME;
    memory.words.len() as u64 == COPY_BYTES / 8 && caller.get(STACK_POINTER).is_none_or(beyond)
}
