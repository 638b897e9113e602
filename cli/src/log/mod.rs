//! `portcullis log`: reading the audit log from its files, with no need of a running service.

mod line;
mod report;
mod tail;
mod verify;

use std::path::PathBuf;

use anyhow::ensure;
use portcullis_events::archive::Archive;

use crate::{Answer, ConfigFlag};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the last events, then each new one as it happens
    Tail(tail::Args),
    /// Sum up the log: as text, as JSON, or as one HTML page
    Report(report::Args),
    /// Name the first record that was changed, removed or reordered
    Verify(verify::Args),
}

/// Which logs a command reads.
#[derive(clap::Args)]
pub(crate) struct Source {
    /// Files of events, or state folders [default: the config's state_dir]
    #[arg(value_name = "LOG")]
    paths: Vec<PathBuf>,
}

pub(crate) fn run(config: &ConfigFlag, args: &Args) -> anyhow::Result<Answer> {
    match &args.command {
        Command::Verify(args) => verify::run(config, args),
        Command::Tail(args) => tail::run(config, args),
        Command::Report(args) => report::run(config, args),
    }
}

impl Source {
    /// Finding no log is an error: an empty answer would read as "nothing happened".
    pub(crate) fn open(&self, config: &ConfigFlag) -> anyhow::Result<Archive> {
        let paths = self.paths(config)?;
        for path in &paths {
            let absent = self.paths.is_empty() && matches!(path.try_exists(), Ok(false));
            ensure!(
                !absent && !Archive::find(std::slice::from_ref(path))?.logs.is_empty(),
                "no audit log in {}: give the gate's --config, its state folder, or a log file",
                path.display()
            );
        }
        Ok(Archive::find(&paths)?)
    }

    fn paths(&self, config: &ConfigFlag) -> anyhow::Result<Vec<PathBuf>> {
        match self.paths.is_empty() {
            true => Ok(vec![config.load()?.state_dir.join("audit")]),
            false => Ok(self.paths.clone()),
        }
    }
}
