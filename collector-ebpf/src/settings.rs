//! The load-time constants.

use core::mem::MaybeUninit;

use collector_common::Settings;

/// The loader writes this before the kernel sees it.
#[unsafe(no_mangle)]
#[unsafe(link_section = ".rodata")]
pub static SETTINGS: MaybeUninit<Settings> = MaybeUninit::zeroed();

/// Reads one setting. The read is volatile, or the compiler would fold in the zero above.
macro_rules! setting {
    ($($field:ident).+) => {
        // SAFETY: the pointer is to a field of a static, and all-zero is a valid `Settings`.
        unsafe { (&raw const (*$crate::settings::SETTINGS.as_ptr()).$($field).+).read_volatile() }
    };
}
pub(crate) use setting;

#[inline(always)]
pub fn shape() -> collector_common::Shape {
    collector_common::Shape {
        plain: setting!(shape.plain),
        timed: setting!(shape.timed),
        clock_is_counter: setting!(shape.clock_is_counter),
        switches: setting!(shape.switches),
        crossings: setting!(shape.crossings),
        waits: setting!(shape.waits),
    }
}
