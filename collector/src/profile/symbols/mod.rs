//! The names of functions, from ELF files, the kernel, and JIT compilers.
//!
//! Files are read, never mapped: a file's owner could truncate it while it is mapped, which would
//! kill this process with SIGBUS.

mod demangle;
mod elf;
pub mod jit;
pub mod kernel;
mod reader;
mod table;

pub use demangle::demangle;
pub use reader::{Job, SymbolReader};
