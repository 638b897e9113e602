//! The process that the user started. It stands for the sandbox, and cleans up only if the keeper dies.

use std::os::unix::process::ExitStatusExt;

use anyhow::Context as _;
use rustix::process::Pid;

use crate::record;
use crate::signals::{Signals, exit_code};

/// Runs the command, and gives its exit status. The program starts itself again as the keeper:
/// `sandbox-supervisor PID -- ARGUMENTS`, with our pid and our own arguments, has to lead to
/// [`supervise`](crate::supervise).
pub fn launch() -> anyhow::Result<u8> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(run_supervisor())
}

async fn run_supervisor() -> anyhow::Result<u8> {
    let mut signals = Signals::listen()?;
    let mut command = tokio::process::Command::new(std::env::current_exe()?);
    command.arg("sandbox-supervisor").arg(std::process::id().to_string());
    command.arg("--").args(std::env::args_os().skip(1));
    let mut keeper = command.spawn().context("cannot start the sandbox's keeper")?;
    let pid = keeper.id().and_then(|pid| Pid::from_raw(pid.try_into().ok()?));
    let pid = pid.context("the keeper has no pid")?;
    let status = loop {
        tokio::select! {
            status = keeper.wait() => break status?,
            signal = signals.next() => { let _ = rustix::process::kill_process(pid, signal); }
        }
    };
    if status.signal().is_some() {
        tracing::debug!(%status, "the keeper was killed; cleaning up after it");
        record::sweep().await;
        crate::work::finish_killed()?;
    }
    Ok(exit_code(status))
}
