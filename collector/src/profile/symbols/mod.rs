//! The names of functions and their source lines, from ELF files, the kernel, and JIT compilers.

mod debuginfod;
mod demangle;
mod elf;
pub mod jit;
pub mod kernel;
mod reader;
pub mod sources;
mod table;

pub use demangle::readable;
pub use reader::{Job, Progress, SymbolReader};
pub use table::Symbols;
