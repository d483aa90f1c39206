//! The Parquet library panics at some kinds of damage, and its message names no file.

use std::{
    cell::Cell,
    panic::{self, AssertUnwindSafe},
    sync::Once,
};

thread_local!(static IS_EXPECTED: Cell<bool> = const { Cell::new(false) });

/// Returns `None` if `work` panics, and prints no panic message.
pub fn catch_silently<T>(work: impl FnOnce() -> T) -> Option<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_EXPECTED.get() {
                usual(info);
            }
        }));
    });
    IS_EXPECTED.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work)).ok();
    IS_EXPECTED.set(false);
    outcome
}
