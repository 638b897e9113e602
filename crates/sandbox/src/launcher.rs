//! The process that the user started. It forwards signals, and cleans up only if the supervisor dies.

use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use anyhow::Context as _;
use portcullis_api::SessionId;
use rustix::process::{Pid, Signal};
use tokio::process::{Child, Command};

use crate::record;
use crate::signals::{Signals, exit_code};

/// This program, started again as the supervisor of a sandbox. It ends the sandbox if the thread that started it ends.
pub struct SupervisorProcess {
    pub child: Child,
}

/// Runs the command, and returns its exit status.
pub fn launch() -> anyhow::Result<u8> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let mut signals = Signals::listen()?;
        let mut supervisor = SupervisorProcess::spawn(None, Stdio::inherit)?;
        loop {
            tokio::select! {
                _ = supervisor.child.wait() => return supervisor.wait().await,
                signal = signals.next() => supervisor.signal(signal),
            }
        }
    })
}

impl SupervisorProcess {
    /// `sandbox-supervisor PID [--id ID] -- ARGUMENTS`, with our pid and our own arguments, has to lead to
    /// [`supervise`](crate::supervise).
    pub fn spawn(id: Option<&SessionId>, stream: fn() -> Stdio) -> anyhow::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("sandbox-supervisor").arg(std::process::id().to_string());
        command.args(id.map(|id| format!("--id={id}")));
        command.arg("--").args(std::env::args_os().skip(1));
        command.stdin(stream()).stdout(stream()).stderr(stream());
        Ok(Self { child: command.spawn().context("cannot start the sandbox's supervisor")? })
    }

    pub fn signal(&self, signal: Signal) {
        if let Some(pid) = self.child.id().and_then(|pid| Pid::from_raw(pid.try_into().ok()?)) {
            let _ = rustix::process::kill_process(pid, signal);
        }
    }

    /// Returns the run's exit status.
    pub async fn wait(mut self) -> anyhow::Result<u8> {
        let status = self.child.wait().await?;
        if status.signal().is_some() {
            tracing::debug!(%status, "the supervisor was killed; cleaning up after it");
            record::sweep().await;
            crate::work::finish_killed()?;
        }
        Ok(exit_code(status))
    }
}
