//! `portcullis log verify`.

use portcullis_events::archive::Archive;
use portcullis_events::{Finding, Head, Verified, verify};
use serde_json::json;

use super::LogPaths;
use crate::{ConfigFlag, Exit, output};

#[derive(clap::Args)]
#[command(mut_arg("paths", |arg| arg.help("State folders, or segments [default: the config's state_dir]")))]
pub(crate) struct Args {
    #[command(flatten)]
    logs: LogPaths,
    /// One of the `heads` of a heartbeat that the SOC kept: also catches a rewritten or cut-off log
    #[arg(long = "head", value_name = "HEAD", value_delimiter = ',')]
    heads: Vec<Head>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(config: &ConfigFlag, args: &Args) -> anyhow::Result<Exit> {
    // With a head to show that there was a log, an empty folder is a finding. A head is one gate's.
    let archive = if args.heads.is_empty() {
        args.logs.open(config)?
    } else {
        Archive::find(&args.logs.given_or_configured(config)?)?
    };
    let logs = verify(&archive, &args.heads)?;
    let intact = logs.iter().all(|log| log.finding.is_none());
    if args.json {
        output::json(&json!({"intact": intact, "logs": logs}))?;
        return Ok(intact.into());
    }
    for log in &logs {
        let verdict = log.finding.as_ref().map_or_else(|| describe_intact(log), describe_finding);
        let is_ambiguous = logs.iter().filter(|other| other.log == log.log).count() > 1;
        let folder = log.folder.as_ref().filter(|_| is_ambiguous);
        let location = folder.map(|folder| format!(" in {}", folder.display())).unwrap_or_default();
        output::line(format_args!("{}{location}: {verdict}", log.log))?;
    }
    if intact && args.heads.is_empty() {
        output::note("To catch a log that was rewritten or cut off, give a heartbeat's --head.");
    }
    Ok(intact.into())
}

fn describe_intact(log: &Verified) -> String {
    let plural = if log.records == 1 { "" } else { "s" };
    let mut text = format!("intact, {} record{plural}", log.records);
    if let Some(first) = log.first.filter(|&first| first > 1) {
        text += &format!(" from record {first} on (older segments are gone)");
    }
    if let Some(record) = log.vouched {
        text += &format!("; the given head vouches for all up to record {record}");
    }
    if log.torn {
        text += "; an unfinished last line was left out";
    }
    text
}

fn describe_finding(finding: &Finding) -> String {
    match finding.file.as_ref().zip(finding.line) {
        Some((file, line)) => format!("{}\n  at {}:{line}", finding.detail, file.display()),
        None => finding.detail.clone(),
    }
}
