//! The entry points. A program cannot ask which event it runs for before Linux 5.15, so each
//! event has its own.

use collector_common::profile::RegisterLayout;
use collector_ebpf::setting;

use crate::sample::{Context, Sample};

macro_rules! entries {
    ($($event:literal $overflow:ident $hit:ident,)+) => {$(
        /// Returns 0, which keeps the sample out of the event's ring buffer.
        #[unsafe(no_mangle)]
        #[unsafe(link_section = "perf_event")]
        fn $overflow(context: Context) -> u32 {
            let [instruction, period, address] = fields(context);
            let address = if setting!(with_address) & (1 << $event) == 0 { 0 } else { address };
            let precise_address = if setting!(precise) & (1 << $event) == 0 { 0 } else { instruction };
            Sample { context, event: $event, period, address, precise_address }.take(1);
            0
        }

        /// Returns 1, which lets perf's own users of the trace event see it too.
        #[unsafe(no_mangle)]
        #[unsafe(link_section = "tracepoint")]
        fn $hit(context: Context) -> u32 {
            let period = setting!(trace_period);
            Sample { context, event: $event, period, address: 0, precise_address: 0 }.take(period);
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

/// From `struct bpf_perf_event_data`: the instruction pointer, and the period and the data address,
/// which follow the registers.
#[inline(always)]
fn fields(context: Context) -> [u64; 3] {
    macro_rules! read {
        ($layout:expr) => {
            [
                word::<{ $layout.instruction * 8 }>(context),
                word::<{ $layout.words * 8 }>(context),
                word::<{ $layout.words * 8 + 8 }>(context),
            ]
        };
    }
    if setting!(is_arm64) == 0 {
        read!(RegisterLayout::X86_64)
    } else {
        read!(RegisterLayout::ARM64)
    }
}

/// The verifier wants the offset in the instruction, where the compiler might compute it.
#[inline(always)]
fn word<const OFFSET: u64>(context: Context) -> u64 {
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
