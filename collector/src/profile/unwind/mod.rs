//! Finding the callers in a user stack.
//!
//! With a copy of the stack, each function's call frame information (CFI) says where its caller
//! is. Without a copy there is only the chain of frame pointers that the kernel has followed, and
//! the CFI says how far that chain can be trusted.

mod registers;
mod rule;
mod table;

mod code;

mod copied;
mod frame_pointers;

#[cfg(test)]
mod tests;

pub use code::{Code, CodeKind, Unwound, call_sites};
pub use copied::unwind;
pub use frame_pointers::{FramePointers, unchecked};
pub use rule::Rule;
pub use table::UnwindTable;
