//! `portcullis import`.

use std::path::PathBuf;

use portcullis_tinyproxy::Tinyproxy;

use crate::{Exit, output};

const DIFFERENCES: &str = "\
Unlike tinyproxy, this refuses link-local addresses, a server name or Host that is not the host asked for,
and tunnels that carry neither TLS nor HTTP. For SSH and the like, add tunnel = \"tcp\" to the rule.
Next, run `portcullis check` on the config: it finds patterns that allow more than they seem to.";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A tinyproxy.conf
    file: PathBuf,
    /// The folder for portcullis.toml, policy.toml and password files
    #[arg(long, value_name = "DIR", default_value = ".")]
    out: PathBuf,
    /// Print the files and the warnings as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<Exit> {
    let mut tinyproxy = Tinyproxy::read(&args.file)?;
    let files = tinyproxy.import(&args.out)?;
    if args.json {
        let files: Vec<_> = files.iter().map(|file| file.to_string_lossy()).collect();
        output::json(&serde_json::json!({ "files": files, "problems": tinyproxy.warnings() }))?;
        return Ok(Exit::Yes);
    }
    for warning in tinyproxy.warnings() {
        output::note(format_args!("{warning}\n"));
    }
    for file in &files {
        output::line(format_args!("wrote {}", file.display()))?;
    }
    output::note(DIFFERENCES);
    Ok(Exit::Yes)
}
