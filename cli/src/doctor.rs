//! `portcullis doctor`.

use portcullis_sandbox::{Check, Verdict};

use crate::{Exit, output};

const NAME_WIDTH: usize = 20;
const VERDICT_WIDTH: usize = 9;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print the checks as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<Exit> {
    let checks = portcullis_sandbox::examine()?;
    let can_run = checks.iter().all(|check| check.verdict != Verdict::Broken);
    if args.json {
        output::json(&serde_json::json!({ "can_run": can_run, "checks": checks }))?;
        return Ok(can_run.into());
    }
    for check in &checks {
        output::line(text(check))?;
    }
    output::line(match can_run {
        true => "\nThis machine can run sandboxes.",
        false => {
            "\nThis machine cannot run sandboxes yet. The gate itself, `portcullis serve`, needs no runtime."
        }
    })?;
    Ok(can_run.into())
}

/// Further lines are not indented, since they may be commands to paste.
fn text(Check { name, verdict, detail, fix }: &Check) -> String {
    let verdict = match verdict {
        Verdict::Ok => "ok",
        Verdict::Lacking => "lacking",
        Verdict::Broken => "broken",
    };
    let indent = VERDICT_WIDTH + NAME_WIDTH;
    let fix = fix.as_ref().map(|fix| format!("\n{:indent$}fix: {fix}", "")).unwrap_or_default();
    format!("{verdict:VERDICT_WIDTH$}{name:NAME_WIDTH$}{detail}{fix}")
}
