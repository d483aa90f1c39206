//! Made-up stacks, and damaged copies of a real library.

use std::{
    fs::{self, File},
    io::Write as _,
    rc::Rc,
};

use collector_common::profile::{RED_ZONE, RegisterLayout};
use proptest::prelude::*;

use super::{
    Code, CodeKind, FramePointers, Rule, UnwindTable, Unwound,
    registers::{IS_ARM64, STACK_POINTER},
    rule::Value,
    unwind,
};
use crate::{
    kernel::sampler::StackCopy,
    profile::{
        elf::{self, Binary},
        model::{MAX_UNWOUND_FRAMES, StackEnd, TRUNCATED_FRAME},
    },
};

const STACK: u64 = 0x7000_0000;

fn copy(instruction: u64, stack: &[u64]) -> StackCopy {
    let layout = if IS_ARM64 { RegisterLayout::ARM64 } else { RegisterLayout::X86_64 };
    let mut registers = [STACK + 0x20; RegisterLayout::MAX_WORDS as usize];
    registers[layout.instruction as usize] = instruction;
    registers[layout.stack as usize] = STACK;
    // A 64-bit process, on both architectures.
    (registers[17], registers[33]) = (0x33, 0);
    StackCopy { registers, memory: [&[0; RED_ZONE as usize / 8], stack].concat() }
}

fn code(frame: u32, rule: Option<Rule>) -> Code {
    Code { frame, module: frame / 10, kind: CodeKind::File, rule: rule.map(Rc::new) }
}

#[test]
fn a_rule_that_leads_nowhere_ends_the_stack() {
    const JUMP_TO_ITSELF: [u8; 3] = [0x2f, 0xfd, 0xff];
    let unwound = |cfa, is_signal_frame| {
        let mut rule = Rule { cfa, is_signal_frame, ..Rule::at_entry() };
        rule.saved = vec![(rule.return_register, Value::AtCfa(0))];
        let (codes, end) =
            unwind(&copy(9, &[9; 4]), |_| Some(code(1, Some(rule.clone())))).unwrap();
        (codes.len(), end)
    };
    assert_eq!(unwound(Value::Expression(JUMP_TO_ITSELF.into()), false), (1, StackEnd::Broken));
    assert_eq!(unwound(Value::Register(STACK_POINTER, 0), false), (2, StackEnd::Broken));
    assert_eq!(
        unwound(Value::Register(STACK_POINTER, 0), true),
        (MAX_UNWOUND_FRAMES, StackEnd::TooDeep)
    );
}

#[test]
#[cfg(target_arch = "x86_64")]
fn pythons_stubs_are_passed_without_a_frame_pointer() {
    let code_at = |address| match address {
        0x100 => {
            Some(Code { kind: CodeKind::PythonInterpreter, ..code(1, Some(Rule::at_entry())) })
        }
        0x200 => Some(Code { kind: CodeKind::Compiled, ..code(2, None) }),
        0x300 => Some(code(3, Some(Rule::outermost()))),
        _ => None,
    };
    let (codes, end) = unwind(&copy(0x100, &[0x201, 7, 0x301]), code_at).unwrap();
    assert_eq!(
        Unwound::of(&codes, end),
        Unwound { frames: vec![1, 2, 3], end: StackEnd::Complete }
    );
}

#[test]
fn a_chain_is_believed_past_a_gap_only_if_it_reaches_the_entry_point() {
    let framed = |frame| code(frame, Some(Rule::by_frame_pointer()));
    let frameless = |frame| code(frame, Some(Rule::at_entry()));
    let mut frame_pointers = FramePointers::default();
    let whole =
        [framed(1), framed(2), frameless(11), frameless(12), code(3, Some(Rule::outermost()))];
    let check =
        |frame_pointers: &FramePointers, codes: &[Code]| frame_pointers.checked(codes, 9).frames;
    assert_eq!(check(&frame_pointers, &whole[..3]), [1, 2, 11, TRUNCATED_FRAME]);

    for _ in 0..500 {
        assert!(frame_pointers.needs_copies());
        frame_pointers.learn(&whole, StackEnd::Complete);
    }
    assert!(!frame_pointers.needs_copies());
    assert_eq!(check(&frame_pointers, &whole[..3]), [1, 2, 11, 12, 3]);
    let gap = [frameless(4), framed(2), frameless(11)];
    assert_eq!(check(&frame_pointers, &gap), [4, TRUNCATED_FRAME, 2, 11, 12, 3]);
    assert_eq!(check(&frame_pointers, &gap[..2]), [4, TRUNCATED_FRAME]);

    frame_pointers.count(&frame_pointers.checked(&gap, 3), 6);
    assert!(frame_pointers.needs_copies());
}

fn table_of(image: &[u8]) -> Option<UnwindTable> {
    let mut file: File = tempfile::tempfile().unwrap();
    file.write_all(image).unwrap();
    Some(UnwindTable::read(&Binary::open(file, "/none".as_ref(), None)?))
}

fn vdso() -> Vec<u8> {
    use std::os::fd::AsRawFd as _;
    let file = elf::vdso().unwrap();
    fs::read(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap()
}

#[test]
fn the_vdso_has_rules_and_function_bounds() {
    let image = vdso();
    let table = table_of(&image).unwrap();
    let covered =
        Vec::from_iter((0..image.len() as u64).filter(|&offset| table.rule(offset).is_some()));
    let starts = std::collections::BTreeSet::from_iter(
        covered.iter().filter_map(|&offset| table.function_start(offset)),
    );
    assert!(starts.len() > 2 && covered.len() > 20 * starts.len(), "{starts:?}");
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_damage_and_any_stack_give_a_bounded_result(
        damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..200),
        stack in prop::collection::vec(prop_oneof![0..0x2000u64, STACK..STACK + 400, any::<u64>()], 0..50),
    ) {
        let mut image = vdso();
        for (place, byte) in damage {
            *place.get_mut(&mut image) = byte;
        }
        let table = table_of(&image).unwrap_or_default();
        for start in (0..0x2000).step_by(61) {
            let (codes, _) = unwind(&copy(start, &stack), |at| Some(code(1, table.rule(at)))).unwrap();
            prop_assert!((1..=MAX_UNWOUND_FRAMES).contains(&codes.len()));
            prop_assert!(table.function_start(start).is_none_or(|function| function <= start));
        }
    }
}
