//! `portcullis schema`.

use portcullis_config::Config;
use portcullis_policies::Policy;

use crate::{Answer, output};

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

pub(crate) fn run(args: &Args) -> anyhow::Result<Answer> {
    output::json(&match args.kind {
        Kind::Config => Config::schema(),
        Kind::Policy => Policy::schema(),
    })?;
    Ok(Answer::Yes)
}
