//! `portcullis checklist`.

use std::path::PathBuf;

use portcullis_checklist::Checklist;

use crate::{ConfigFlag, Exit, output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Compose files, Kubernetes manifests, Firecracker configs or `docker inspect` output; - is standard input
    #[arg(value_name = "FILE", required_unless_present = "inside")]
    files: Vec<PathBuf>,
    /// Audit the sandbox that this runs in, from local state alone
    #[arg(long, conflicts_with_all = ["files", "sandbox"])]
    inside: bool,
    /// Audit this service, workload or container [default: those that look like sandboxes]
    #[arg(long, value_name = "NAME")]
    sandbox: Vec<String>,
    /// Print the verdicts as JSON
    #[arg(long)]
    json: bool,
    /// Print what did not pass as SARIF 2.1.0
    #[arg(long, conflicts_with = "json")]
    sarif: bool,
}

pub(crate) fn run(config: &ConfigFlag, args: &Args) -> anyhow::Result<Exit> {
    let checklist = if args.inside {
        Checklist::of_this_sandbox(config.path.as_deref())?
    } else {
        Checklist::of_files(&args.files, &args.sandbox, config.path.as_deref())?
    };
    if args.json {
        output::json(&checklist)?;
    } else if args.sarif {
        output::json(&checklist.sarif())?;
    } else {
        output::line(&checklist)?;
    }
    Ok(checklist.ok.into())
}
