//! `portcullis man`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::Context;
use clap::CommandFactory;

use crate::{Cli, Exit, output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where the pages go, such as ~/.local/share/man/man1. It is created if it is missing
    folder: PathBuf,
}

pub(crate) fn run(Args { folder }: &Args) -> anyhow::Result<Exit> {
    let mut all = Cli::command().disable_help_subcommand(true);
    all.build();
    fs::create_dir_all(folder)
        .and_then(|()| write_pages(&all, folder))
        .with_context(|| format!("cannot write the man pages to {}", folder.display()))?;
    output::note(format_args!("wrote the man pages to {}", folder.display()));
    Ok(Exit::Yes)
}

/// The crate's own walk would put a subcommand's name in the footer, where the program's belongs.
fn write_pages(command: &clap::Command, folder: &Path) -> io::Result<()> {
    let source = concat!("portcullis ", env!("CARGO_PKG_VERSION"));
    clap_mangen::Man::new(command.clone()).source(source).generate_to(folder)?;
    for subcommand in command.get_subcommands().filter(|command| !command.is_hide_set()) {
        write_pages(subcommand, folder)?;
    }
    Ok(())
}
