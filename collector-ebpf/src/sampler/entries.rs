//! The entry points. A program cannot ask which event it runs for before Linux 5.15, so each
//! event has its own.

use core::ffi::c_void;

use collector_ebpf::setting;

use crate::sample::sample;

pub type Context = *mut c_void;

macro_rules! entries {
    ($($event:literal $overflow:ident $hit:ident,)+) => {$(
        /// Returns 0, which keeps the sample out of the event's ring buffer.
        #[unsafe(no_mangle)]
        #[unsafe(link_section = "perf_event")]
        fn $overflow(context: Context) -> u32 {
            let [period, address] = period_and_address(context);
            let address = if setting!(with_address) & (1 << $event) == 0 { 0 } else { address };
            sample(context, $event, period, address, 1);
            0
        }

        /// Returns 1, which lets perf's own users of the trace event see it too.
        #[unsafe(no_mangle)]
        #[unsafe(link_section = "tracepoint")]
        fn $hit(context: Context) -> u32 {
            let period = setting!(trace_period);
            sample(context, $event, period, 0, period);
            1
        }
    )+
        const _: () = assert!([$($event),+].len() == collector_common::profile::EVENTS);
    };
}

entries! {
    0 overflow_0 hit_0,
    1 overflow_1 hit_1,
    2 overflow_2 hit_2,
    3 overflow_3 hit_3,
    4 overflow_4 hit_4,
    5 overflow_5 hit_5,
    6 overflow_6 hit_6,
    7 overflow_7 hit_7,
}

/// The two words that follow the registers in `struct bpf_perf_event_data`.
#[inline(always)]
fn period_and_address(context: Context) -> [u64; 2] {
    const X86_64_REGISTERS: usize = 21 * 8;
    const ARM64_REGISTERS: usize = 34 * 8;
    if setting!(is_arm64) == 0 {
        [word::<X86_64_REGISTERS>(context), word::<{ X86_64_REGISTERS + 8 }>(context)]
    } else {
        [word::<ARM64_REGISTERS>(context), word::<{ ARM64_REGISTERS + 8 }>(context)]
    }
}

/// The verifier wants the offset in the instruction, where the compiler might compute it.
#[inline(always)]
fn word<const OFFSET: usize>(context: Context) -> u64 {
    #[cfg(target_arch = "bpf")]
    // SAFETY: the verifier checks the offset against the context.
    unsafe {
        let value;
        core::arch::asm!("{} = *(u64 *)({} + {})", out(reg) value, in(reg) context, const OFFSET);
        value
    }
    #[cfg(not(target_arch = "bpf"))]
    (context as u64)
}
