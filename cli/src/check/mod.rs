//! `portcullis check`.

mod kind;
mod report;
mod startup;

use std::path::PathBuf;

use portcullis_config::{Config, Limits};
use portcullis_files::Source;

use crate::{ConfigFlag, Exit, output};
use report::Report;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A config or a policy [default: the config, with its policies]
    file: Option<PathBuf>,
    /// Leave out what only the gate's own host has: secret files, certificates and users
    #[arg(long)]
    off_host: bool,
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(config: &ConfigFlag, args: &Args) -> anyhow::Result<Exit> {
    let report = check(config, args)?.finish();
    match args.json {
        true => output::json(&report)?,
        false => output::line(&report)?,
    }
    Ok(report.ok.into())
}

/// A policy is checked against the config, if one is given. The error is a file that cannot be read.
fn check(flag: &ConfigFlag, args: &Args) -> anyhow::Result<Report> {
    let Some(path) = args.file.as_ref().or(flag.path.as_ref()) else {
        let mut report = Report::new("built-in config");
        report.add_config(Config::load(None)?, args.off_host)?;
        return Ok(report);
    };
    let given = (args.file.is_some() && flag.path.is_some()).then(|| flag.load());
    let limits = given.iter().flatten().map(|config| config.live.limits);
    let size = limits.chain([Limits::default()]).map(|limits| limits.policy_size).max();
    let mut report = Report::new(&path.display().to_string());
    let source = match Source::read_within(path, size.unwrap_or(Source::DEFAULT_LIMIT)) {
        Ok(source) => source,
        // It could be read, and has a byte that is no text.
        Err(invalid) if invalid.0.iter().all(|problem| problem.line.is_some()) => {
            report.add_problems(invalid);
            return Ok(report);
        }
        Err(invalid) => return Err(invalid.into()),
    };
    if args.file.is_some() && !kind::is_config(&source) {
        report.add_lone_policy(&source, given.transpose()?)?;
        return Ok(report);
    }
    match Config::parse(&source, path) {
        Ok(config) => report.add_config(config, args.off_host)?,
        Err(invalid) => report.add_problems(invalid),
    }
    Ok(report)
}
