//! How to get from a function's registers to its caller's, at one instruction.

use gimli::{Encoding, EndianSlice, EvaluationResult, Expression, Format, LittleEndian, Location};

use super::registers::{
    COUNT, FRAME_POINTER, INSTRUCTION_POINTER, IS_ARM64, LINK_REGISTER, Registers, STACK_POINTER,
};

/// An expression can contain a loop.
const MAX_OPERATIONS: u32 = 100;
/// On arm64, a return address can have a signature in the bits above these.
const ADDRESS_MASK: u64 = if IS_ARM64 { (1 << 48) - 1 } else { u64::MAX };

/// The CFA, or canonical frame address, is the caller's stack pointer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Value {
    Undefined,
    /// A register plus an offset.
    Register(u16, i64),
    /// The CFA plus an offset.
    Cfa(i64),
    /// The memory at that address.
    AtCfa(i64),
    Expression(Box<[u8]>),
    AtExpression(Box<[u8]>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Rule {
    pub(super) cfa: Value,
    /// The caller's values of the registers that have changed. Their numbers are below `COUNT`.
    pub(super) saved: Vec<(u16, Value)>,
    /// The register that holds the return address once those are restored.
    pub(super) return_register: u16,
    /// The "caller" is whatever a signal has interrupted.
    pub(super) is_signal_frame: bool,
}

/// The copy of a stack's memory.
#[derive(Clone, Copy)]
pub struct Memory<'a> {
    pub start: u64,
    pub words: &'a [u64],
}

impl Memory<'_> {
    fn read(self, address: u64) -> Option<u64> {
        let offset = address.checked_sub(self.start).filter(|offset| offset % 8 == 0)?;
        self.words.get(usize::try_from(offset / 8).ok()?).copied()
    }
}

impl Rule {
    fn new(cfa: Value, saved: impl Into<Vec<(u16, Value)>>) -> Self {
        let return_register = if IS_ARM64 { LINK_REGISTER } else { INSTRUCTION_POINTER };
        Self { cfa, saved: saved.into(), return_register, is_signal_frame: false }
    }

    /// For code that has not touched the stack since it was called.
    pub(super) fn at_entry() -> Self {
        if IS_ARM64 {
            Self::new(Value::Register(STACK_POINTER, 0), [])
        } else {
            Self::new(Value::Register(STACK_POINTER, 8), [(INSTRUCTION_POINTER, Value::AtCfa(-8))])
        }
    }

    /// For code that has no caller.
    pub(super) fn outermost() -> Self {
        let return_register = Self::at_entry().return_register;
        Self { saved: vec![(return_register, Value::Undefined)], ..Self::at_entry() }
    }

    /// For code that keeps a frame pointer. On arm64 this does not give the caller's stack pointer.
    pub(super) fn by_frame_pointer() -> Self {
        let return_register = Self::at_entry().return_register;
        let mut saved =
            vec![(FRAME_POINTER, Value::AtCfa(-16)), (return_register, Value::AtCfa(-8))];
        if IS_ARM64 {
            saved.push((STACK_POINTER, Value::Undefined));
        }
        Self::new(Value::Register(FRAME_POINTER, 16), saved)
    }

    /// For the stubs that `python -X perf` writes on x86-64, which push one word and call.
    pub(super) fn of_python_stub() -> Self {
        Self::new(Value::Register(STACK_POINTER, 16), [(INSTRUCTION_POINTER, Value::AtCfa(-8))])
    }

    /// For the vDSO's return from a signal handler on arm64, which has no CFI.
    pub(super) fn of_arm64_signal_return() -> Self {
        /// The offset of `uc.uc_mcontext.regs` in `struct rt_sigframe`.
        const REGISTERS_AT: i64 = 312;
        let saved =
            (0..COUNT).map(|number| (number, Value::AtCfa(REGISTERS_AT + 8 * i64::from(number))));
        Self {
            cfa: Value::Register(STACK_POINTER, 0),
            saved: saved.collect(),
            return_register: INSTRUCTION_POINTER,
            is_signal_frame: true,
        }
    }

    fn value_of(&self, register: u16) -> Option<&Value> {
        self.saved.iter().find(|(number, _)| *number == register).map(|(_, value)| value)
    }

    /// It is a thread's entry point, which has no caller.
    pub(super) fn is_outermost(&self) -> bool {
        self.value_of(self.return_register) == Some(&Value::Undefined)
    }

    /// If the frame pointer leads to the caller here: what it points to, as an offset from the CFA.
    pub(super) fn frame_record(&self) -> Option<i64> {
        let (&Value::AtCfa(record), &Value::AtCfa(return_address)) =
            (self.value_of(FRAME_POINTER)?, self.value_of(self.return_register)?)
        else {
            return None;
        };
        // On arm64, compilers set the frame pointer without saying so in the CFI.
        let is_set = IS_ARM64 || self.cfa == Value::Register(FRAME_POINTER, record.wrapping_neg());
        (is_set && return_address == record.wrapping_add(8) && !self.is_signal_frame)
            .then_some(record)
    }

    /// The caller's registers. Those that cannot be found are unknown.
    pub(super) fn apply(&self, registers: &Registers, memory: Memory<'_>) -> Registers {
        let by_frame_pointer =
            || Some(registers.get(FRAME_POINTER)?.wrapping_sub(self.frame_record()? as u64));
        let cfa = evaluate(&self.cfa, None, registers, memory).or_else(by_frame_pointer);
        let mut caller = registers.clone();
        caller.set(STACK_POINTER, cfa);
        caller.set(INSTRUCTION_POINTER, None);
        for (number, value) in &self.saved {
            caller.set(*number, evaluate(value, cfa, registers, memory));
        }
        let return_address = caller.get(self.return_register);
        caller.set(INSTRUCTION_POINTER, return_address.map(|address| address & ADDRESS_MASK));
        caller
    }
}

fn evaluate(
    value: &Value,
    cfa: Option<u64>,
    registers: &Registers,
    memory: Memory<'_>,
) -> Option<u64> {
    match value {
        Value::Undefined => None,
        Value::Register(number, offset) => {
            Some(registers.get(*number)?.wrapping_add_signed(*offset))
        }
        Value::Cfa(offset) => Some(cfa?.wrapping_add_signed(*offset)),
        Value::AtCfa(offset) => memory.read(cfa?.wrapping_add_signed(*offset)),
        Value::Expression(bytes) => run(bytes, cfa, registers, memory),
        Value::AtExpression(bytes) => memory.read(run(bytes, cfa, registers, memory)?),
    }
}

fn run(
    expression: &[u8],
    cfa: Option<u64>,
    registers: &Registers,
    memory: Memory<'_>,
) -> Option<u64> {
    let encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };
    let mut evaluation =
        Expression(EndianSlice::new(expression, LittleEndian)).evaluation(encoding);
    evaluation.set_max_iterations(MAX_OPERATIONS);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut state = evaluation.evaluate().ok()?;
    loop {
        let resumed = match state {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresRegister { register, .. } => {
                evaluation.resume_with_register(gimli::Value::Generic(registers.get(register.0)?))
            }
            EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                evaluation.resume_with_memory(gimli::Value::Generic(memory.read(address)?))
            }
            _ => return None,
        };
        state = resumed.ok()?;
    }
    match evaluation.as_result().first()?.location {
        Location::Address { address } => Some(address),
        _ => None,
    }
}
