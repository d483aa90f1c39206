//! The `collector` command.

fn main() -> std::process::ExitCode {
    collector::commands::main()
}
