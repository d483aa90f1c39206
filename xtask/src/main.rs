//! The project's own commands: `cargo xtask --help`.

mod ebpf;
mod shell;
mod toolchain;

use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Rebuild the kernel object from collector-ebpf
    BuildEbpf(ebpf::Args),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::BuildEbpf(args) => ebpf::run(&args),
    }
}
