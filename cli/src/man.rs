//! `portcullis man`.

use std::fs;
use std::path::PathBuf;

use anyhow::Context;
use clap::CommandFactory;

use crate::{Answer, Cli, output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Where the pages go, such as ~/.local/share/man/man1. It is made if need be
    folder: PathBuf,
}

pub(crate) fn run(Args { folder }: &Args) -> anyhow::Result<Answer> {
    fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), folder))
        .with_context(|| format!("cannot write the man pages to {}", folder.display()))?;
    output::note(format_args!("wrote the man pages to {}", folder.display()));
    Ok(Answer::Yes)
}
