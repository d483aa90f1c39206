//! `collector generate`: the man pages and shell completions, from the same source as `--help`.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use clap_complete::Shell;

use crate::{host::place::Place, runtime::destination::Destination, text::escape_os};

#[derive(clap::Args)]
pub struct Args {
    /// Write the files under DIR, such as /usr/local/share. They go into its subdirectories man,
    /// bash-completion, zsh and fish
    #[arg(value_name = "DIR")]
    share: PathBuf,
}

const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions/collector"),
    (Shell::Zsh, "zsh/site-functions/_collector"),
    (Shell::Fish, "fish/vendor_completions.d/collector.fish"),
];

pub fn run(args: &Args, cli: &clap::Command) -> Result<u8> {
    for (shell, path) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut cli.clone(), "collector", &mut script);
        write(&args.share.join(path), &script)?;
    }
    let mut cli = cli.clone().disable_help_subcommand(true);
    cli.build();
    write_pages(&cli, &args.share.join("man/man1"))?;
    Ok(0)
}

fn write_pages(command: &clap::Command, directory: &Path) -> Result<()> {
    let source = concat!("collector ", env!("CARGO_PKG_VERSION"));
    let page = clap_mangen::Man::new(command.clone()).source(source);
    let mut text = Vec::new();
    page.render(&mut text)?;
    write(&directory.join(page.get_filename()), &text)?;
    for subcommand in command.get_subcommands() {
        write_pages(subcommand, directory)?;
    }
    Ok(())
}

fn write(path: &Path, content: &[u8]) -> Result<()> {
    let directory = path.parent().unwrap_or(path);
    Place::make_directory(directory, 0o777)
        .with_context(|| format!("cannot create {}", escape_os(directory)))?;
    Destination::file(path, false)?.answer(|out| Ok(out.write_all(content)?))
}
