//! The process that the user started. It forwards signals, and cleans up only if the supervisor dies.

use std::os::unix::process::ExitStatusExt;

use anyhow::Context as _;
use rustix::process::Pid;

use crate::record;
use crate::signals::{Signals, exit_code};

/// Runs the command, and returns its exit status. The program starts itself again as the supervisor:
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
    let mut supervisor = command.spawn().context("cannot start the sandbox's supervisor")?;
    let pid = supervisor.id().and_then(|pid| Pid::from_raw(pid.try_into().ok()?));
    let pid = pid.context("the supervisor has no pid")?;
    let status = loop {
        tokio::select! {
            status = supervisor.wait() => break status?,
            signal = signals.next() => { let _ = rustix::process::kill_process(pid, signal); }
        }
    };
    if status.signal().is_some() {
        tracing::debug!(%status, "the supervisor was killed; cleaning up after it");
        record::sweep().await;
        crate::work::finish_killed()?;
    }
    Ok(exit_code(status))
}
