//! `portcullis check`.

mod report;

use std::path::PathBuf;

use portcullis_proxy::Explanation;

use crate::{Answer, ConfigFlag, output};
use report::Report;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A config or a policy [default: the config, with its policies]
    file: Option<PathBuf>,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(config: &ConfigFlag, args: &Args) -> anyhow::Result<Answer> {
    let report =
        Report::check(args.file.as_deref(), config.path.as_deref(), |config, policy, test| {
            let explanation = Explanation::of(config, policy, &test.method, &test.url);
            explanation.map(Into::into).map_err(|error| format!("{error:#}"))
        })?;
    match args.json {
        true => output::json(&report)?,
        false => output::line(&report)?,
    }
    Ok(report.ok.into())
}
