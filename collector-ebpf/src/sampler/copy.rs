//! Copying a task's user registers and the top of its stack, which user space then unwinds.

use core::hint::black_box;

use aya_ebpf::{
    bindings::{BPF_F_MMAPABLE, bpf_cmd::BPF_PROG_TEST_RUN},
    helpers::generated::{bpf_probe_read_kernel, bpf_probe_read_user},
    macros::map,
    maps::Array,
};
use collector_common::profile::{COPY_BYTES, FRAMED, PIECE_BYTES, RegisterLayout, copy_start};
use collector_ebpf::{Address, Probed, Read as _, setting};

use crate::{table::Table, task::Task};

/// By `Stack::image`: a process whose frame pointers have proved to be enough.
#[map]
static FRAMED_IMAGES: Array<u64> = Array::with_max_entries(FRAMED as u32, BPF_F_MMAPABLE);

/// Where a task's user registers are, in bytes from the start of its kernel stack.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".data.regs")]
static mut REGISTERS_AT: u64 = 0;

#[inline(always)]
fn layout() -> RegisterLayout {
    if setting!(is_arm64) == 0 { RegisterLayout::X86_64 } else { RegisterLayout::ARM64 }
}

#[inline(always)]
fn kernel_stack() -> Address {
    Probed::pointer(Task::current().0, setting!(task.kernel_stack))
}

/// The registers lie near the end of the kernel stack, whose size BTF does not give, and the
/// helper that finds them came only in Linux 5.15. But this runs in a known system call, so its
/// number and its first argument show where they are.
#[inline(always)]
pub fn find_registers() -> bool {
    const STACK_BYTES: [u64; 3] = [16 << 10, 32 << 10, 64 << 10];
    const WORDS_TO_SEARCH: u64 = 64;
    let (stack, layout) = (kernel_stack(), layout());
    for end in STACK_BYTES {
        for back in 0..WORDS_TO_SEARCH {
            let at = end - 8 * (layout.words + back);
            let word = |number: u64| Probed::field::<u64>(stack, at + 8 * number);
            if word(layout.call) == setting!(bpf_call)
                && word(layout.argument) as u32 == BPF_PROG_TEST_RUN
            {
                // SAFETY: nothing else runs yet.
                unsafe { (&raw mut REGISTERS_AT).write_volatile(at) };
                return true;
            }
        }
    }
    false
}

#[inline(always)]
pub fn is_wanted(image: u64) -> bool {
    setting!(copies) != 0 && FRAMED_IMAGES.get(((image >> 32) % FRAMED) as u32) != Some(&image)
}

/// The stack's bytes from `start` on. The main thread's stack ends at the program's arguments, and
/// C libraries put any other thread's local storage right above its stack.
#[inline(never)]
fn bytes_in_use(start: u64) -> u64 {
    let task = Task::current().0;
    let memory = Probed::pointer(task, setting!(task.memory));
    let main_end: u64 = Probed::field(memory, setting!(task.main_stack_end));
    let thread_end: u64 = Probed::field(task, setting!(task.thread_pointer));
    main_end.wrapping_sub(start).min(thread_end.wrapping_sub(start)).min(COPY_BYTES) & !7
}

/// Writes the current task's copy at `place`. Returns its length, or 0 if there is no room.
#[inline(never)]
pub fn write(table: Table, place: u64) -> u64 {
    // SAFETY: see `find_registers`.
    let at = unsafe { (&raw const REGISTERS_AT).read_volatile() };
    let (registers, layout) = (kernel_stack().wrapping_add(at as usize), layout());
    let start = copy_start(Probed::field(registers, 8 * layout.stack));
    let bytes = bytes_in_use(start);
    let words = RegisterLayout::MAX_WORDS + bytes / 8;
    // The last quarter is kept for samples without a copy, so that they are not lost.
    if place + words > setting!(capacity) / 4 * 3 {
        return 0;
    }
    // SAFETY: the verifier checks the destination, and the helper survives any source.
    unsafe { bpf_probe_read_kernel(table.at(place), 8 * layout.words as u32, registers.cast()) };

    let mut done = 0;
    for _ in 0..=COPY_BYTES / PIECE_BYTES {
        if done >= bytes {
            break;
        }
        done += read_piece(
            table,
            place + RegisterLayout::MAX_WORDS + done / 8,
            start + done,
            bytes - done,
        );
    }
    words
}

/// Reads up to the end of the piece that holds `from`, and returns how many bytes that was. What
/// is not in memory reads as zeros.
#[inline(never)]
fn read_piece(table: Table, place: u64, from: u64, max_bytes: u64) -> u64 {
    let bytes = max_bytes.min(PIECE_BYTES - from % PIECE_BYTES);
    // The verifier must see a bound, which the compiler knows to be needless.
    let bounded = black_box(bytes.wrapping_sub(1)) % PIECE_BYTES + 1;
    // SAFETY: the verifier checks that the slack holds a piece at any place.
    unsafe { bpf_probe_read_user(table.at(place), bounded as u32, from as *const _) };
    bounded
}
