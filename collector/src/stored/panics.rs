//! The Parquet library panics at some kinds of damage, and its message names no file.

use std::{
    cell::Cell,
    panic::{self, AssertUnwindSafe},
    sync::Once,
};

thread_local!(static IS_EXPECTED: Cell<bool> = const { Cell::new(false) });

/// `None` if it panics, of which nothing is printed.
pub fn quietly<T>(work: impl FnOnce() -> T) -> Option<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| _ = (!IS_EXPECTED.get()).then(|| usual(info))));
    });
    IS_EXPECTED.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work)).ok();
    IS_EXPECTED.set(false);
    outcome
}
