//! How much stack an eBPF program can need.
//!
//! The compiler limits each function's frame, but the kernel limits the sum over a chain of calls. It
//! counts only the paths that the settings leave reachable, so a program that is too large loads with
//! most options and on most kernels. This counts every path.

use anyhow::{Result, ensure};
use aya_obj::{Object, generated::bpf_insn};

const LIMIT: u32 = 512;
/// Older kernels round each frame up to a multiple of this, and newer ones to a smaller one.
const FRAME_STEP: u32 = 32;

const FRAME_POINTER: u8 = 10;
const CALL: u8 = 0x85;
const CALL_OF_FUNCTION: u8 = 1;
const MOVE_REGISTER: u8 = 0xbf;
const ADD_CONSTANT: u8 = 0x07;

/// Fails if a program of this linked object can need more stack than the kernel allows.
pub fn check(object: &Object) -> Result<()> {
    for (name, program) in &object.programs {
        let bytes = of_program(&object.functions[&program.function_key()].instructions);
        ensure!(
            bytes <= LIMIT,
            "{name} can need {bytes} bytes of stack, and the kernel allows {LIMIT}; keep fewer \
             values alive in it, or in the functions that it calls"
        );
    }
    Ok(())
}

/// In bytes. `code` is a linked program: its own instructions, and then those of its functions.
fn of_program(code: &[bpf_insn]) -> u32 {
    let starts = Vec::from_iter((0..code.len()).filter_map(|index| callee(code, index)));
    of_function(code, 0, &starts)
}

fn of_function(code: &[bpf_insn], start: usize, starts: &[usize]) -> u32 {
    let end = starts.iter().copied().filter(|&other| other > start).min().unwrap_or(code.len());
    let callees = (start..end).filter_map(|index| callee(code, index));
    let deepest = callees.map(|callee| of_function(code, callee, starts)).max().unwrap_or(0);
    frame_size(&code[start..end]).max(1).next_multiple_of(FRAME_STEP) + deepest
}

/// Where the function starts that this instruction calls.
fn callee(code: &[bpf_insn], index: usize) -> Option<usize> {
    let call = code[index];
    let is_call = call.code == CALL && call.src_reg() == CALL_OF_FUNCTION;
    (index + 1).checked_add_signed(call.imm as isize).filter(|_| is_call)
}

/// A function uses its frame by an offset from the frame pointer, or by adding to a copy of it.
fn frame_size(code: &[bpf_insn]) -> u32 {
    let mut lowest = 0;
    for (index, own) in code.iter().enumerate() {
        if own.code == MOVE_REGISTER && own.src_reg() == FRAME_POINTER {
            let next = code[index + 1..].iter().find(|next| next.dst_reg() == own.dst_reg());
            let addition = next.filter(|next| next.code == ADD_CONSTANT);
            lowest = lowest.min(addition.map_or(0, |addition| addition.imm));
        } else if [own.src_reg(), own.dst_reg()].contains(&FRAME_POINTER) {
            lowest = lowest.min(own.off.into());
        }
    }
    lowest.unsigned_abs()
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORE: u8 = 0x7b;

    fn instruction(code: u8, [to, from]: [u8; 2], off: i16, imm: i32) -> bpf_insn {
        let registers = bpf_insn::new_bitfield_1(to, from);
        bpf_insn { code, _bitfield_align_1: [], _bitfield_1: registers, off, imm }
    }

    fn store(depth: i16) -> bpf_insn {
        instruction(STORE, [FRAME_POINTER, 1], -depth, 0)
    }

    fn call(skipped: i32) -> bpf_insn {
        instruction(CALL, [0, CALL_OF_FUNCTION], 0, skipped)
    }

    #[test]
    fn a_frame_is_its_deepest_use_rounded_up() {
        assert_eq!(of_program(&[store(8), store(40), store(16)]), 64);
        let copy = instruction(MOVE_REGISTER, [2, FRAME_POINTER], 0, 0);
        assert_eq!(of_program(&[copy, store(8), instruction(ADD_CONSTANT, [2, 0], 0, -100)]), 128);
    }

    #[test]
    fn the_deepest_chain_of_calls_counts() {
        let program = [store(32), call(1), call(1)];
        let (leaf, caller, callee) = ([store(128)], [store(64), call(0)], [store(96)]);
        assert_eq!(of_program(&[&program[..], &leaf, &caller, &callee].concat()), 32 + 64 + 96);
    }

    #[test]
    fn a_call_of_a_helper_adds_nothing() {
        assert_eq!(
            of_program(&[store(32), instruction(CALL, [0, 0], 0, 1), store(8), store(8)]),
            32
        );
    }
}
