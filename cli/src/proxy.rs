//! `portcullis proxy`.

use std::path::PathBuf;
use std::sync::Once;

use portcullis_service::run_confined;
use portcullis_tinyproxy::Tinyproxy;

use crate::{Answer, ConfigFlag, output};

const DIFFERENCES: &str = "\
Where this differs from tinyproxy:
  - link-local and cloud metadata addresses are refused
  - a TLS server name or a Host header must be the host that was asked for
  - a tunnel to port 80 or 443 carries only TLS or HTTP
  - it stays in the foreground, and reloads when the files change
  - decisions go to the audit log under";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run from a tinyproxy.conf; --config then gives only state_dir, dns, alerts, metrics and limits
    #[arg(long, value_name = "FILE")]
    tinyproxy: Option<PathBuf>,
}

pub(crate) fn run(config: &ConfigFlag, args: Args) -> anyhow::Result<Answer> {
    let path = config.path.as_deref();
    let Some(file) = args.tinyproxy else {
        run_confined(path, config.loader(), portcullis_proxy::start)?;
        return Ok(Answer::Yes);
    };
    let (config, start) = (config.path.clone(), Once::new());
    let load = move || {
        let mut tinyproxy = Tinyproxy::read(&file)?;
        let policies = tinyproxy.policies(config.as_deref())?;
        tinyproxy.warnings().iter().for_each(|warning| output::note(format_args!("{warning}\n")));
        let state = policies.config.state_dir.display();
        start.call_once(|| output::note(format_args!("{DIFFERENCES} {state}\n")));
        Ok(policies)
    };
    run_confined(path, load, portcullis_proxy::start)?;
    Ok(Answer::Yes)
}
