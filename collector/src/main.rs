//! The `collector` command.

use collector::commands;

#[global_allocator]
static ALLOCATOR: commands::Allocator = commands::Allocator;

/// Rust's runtime would put a writable `/dev/null` in the place of a closed standard output, and
/// the results would vanish without a word. This runs before it, and puts one there that is not.
// SAFETY: the loader calls what is in this section, with arguments that a C function may ignore.
#[unsafe(link_section = ".init_array")]
#[used]
static KEEP_CLOSED: extern "C" fn() = {
    extern "C" fn keep_closed() {
        use std::os::fd::{AsRawFd as _, IntoRawFd as _};
        while let Some(low) = std::fs::File::open("/dev/null").ok().filter(|fd| fd.as_raw_fd() < 2)
        {
            let _ = low.into_raw_fd();
        }
    }
    keep_closed
};

fn main() -> std::process::ExitCode {
    commands::main()
}
