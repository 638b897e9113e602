//! `portcullis schema`.

use portcullis_config::Config;
use portcullis_policies::Policy;

use crate::{Exit, output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The kind of file
    kind: Kind,
    /// Changes nothing: a schema is always JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Config,
    Policy,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<Exit> {
    output::json(&match args.kind {
        Kind::Config => Config::schema(),
        Kind::Policy => Policy::schema(),
    })?;
    Ok(Exit::Yes)
}
