//! `portcullis alert-test`: send each sink one alert, and say what it answered.

use anyhow::ensure;
use serde_json::json;

use crate::{Answer, ConfigFlag, output};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print the answers as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn run(config: &ConfigFlag, args: &Args) -> anyhow::Result<Answer> {
    let sinks = config.load()?.live.alerts;
    ensure!(!sinks.is_empty(), "the config has no [[alerts]] table, so there is nothing to try");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    // Side by side, so that sinks that hang cost one timeout in all.
    let trials = sinks.into_iter().map(|sink| (sink.label(), runtime.spawn(sink.send_test())));
    let mut answers = Vec::new();
    let mut all_ok = true;
    for (sink, trial) in Vec::from_iter(trials) {
        let result = runtime.block_on(trial)?;
        let ok = result.is_ok();
        let (Ok(answer) | Err(answer)) = result;
        if !args.json {
            output::line(format_args!("{:6} {sink}: {answer}", if ok { "ok" } else { "FAILED" }))?;
        }
        answers.push(json!({"sink": sink, "ok": ok, "answer": answer}));
        all_ok &= ok;
    }
    if args.json {
        output::json(&json!({"ok": all_ok, "sinks": answers}))?;
    }
    Ok(all_ok.into())
}
