//! A service as a child process, and the socket by which each side knows that the other lives.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::{ExitStatus, Stdio};

use anyhow::{Context as _, anyhow, bail};
use rustix::process::{Pid, Signal};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};

use crate::handover::{Greeting, Mailbox};
use crate::notify;

pub(crate) struct Supervised {
    name: &'static str,
    child: Child,
    /// The child ends when this closes, which it does even if we are killed.
    lifeline: UnixStream,
}

impl Supervised {
    /// The child's standard input is a socket to us.
    pub(crate) fn spawn(
        program: &Path,
        name: &'static str,
        config: Option<&Path>,
        mailbox: Option<(&Mailbox, Greeting)>,
        prepare: impl FnOnce(&mut Command),
    ) -> anyhow::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        if let Some((mailbox, greeting)) = mailbox {
            mailbox.give(&ours, greeting)?;
        }
        let mut command = Command::new(program);
        command.arg(name).args(config.iter().flat_map(|config| [Path::new("--config"), config]));
        command.arg("supervised");
        // In a group of its own, a Ctrl-C reaches it only through us, and so in the right order.
        command.process_group(0);
        // Only we know when both are ready.
        command.env_remove(notify::SOCKET);
        prepare(&mut command);
        let child = command.stdin(Stdio::from(OwnedFd::from(theirs.into_std()?))).spawn();
        let child =
            child.with_context(|| format!("cannot start the {name} from {}", program.display()))?;
        Ok(Self { name, child, lifeline: ours })
    }

    pub(crate) async fn ready(&mut self) -> anyhow::Result<()> {
        if self.lifeline.read_u8().await.is_err() {
            self.child.wait().await?;
            bail!("the {} did not start", self.name);
        }
        Ok(())
    }

    /// Returns once it has ended, which it was not asked to.
    pub(crate) async fn failure(&mut self) -> anyhow::Error {
        match self.child.wait().await {
            Ok(status) => anyhow!("the {} ended with {status}", self.name),
            Err(error) => error.into(),
        }
    }

    pub(crate) fn signal(&self, signal: Signal) {
        if let Some(pid) = self.child.id().and_then(|pid| Pid::from_raw(pid.try_into().ok()?)) {
            // It fails only if the child has just ended, which `wait` reports.
            let _ = rustix::process::kill_process(pid, signal);
        }
    }

    /// `None` while it runs.
    pub(crate) fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    pub(crate) async fn stop(&mut self) -> anyhow::Result<()> {
        self.signal(Signal::TERM);
        let status = self.child.wait().await?;
        if !status.success() {
            bail!("the {} ended with {status}", self.name);
        }
        Ok(())
    }
}

/// Says that this service is ready, and returns once the parent that started it is gone.
pub(crate) async fn report_ready_until_orphaned() {
    if let Ok(mut parent) = lifeline()
        && parent.write_u8(1).await.is_ok()
    {
        let _ = parent.read_u8().await;
    }
}

pub(crate) async fn orphaned() {
    match lifeline() {
        Ok(mut parent) => drop(parent.read_u8().await),
        Err(_) => std::future::pending().await,
    }
}

fn lifeline() -> std::io::Result<UnixStream> {
    UnixStream::from_std(std::io::stdin().as_fd().try_clone_to_owned()?.into())
}
