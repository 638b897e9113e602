//! This program, started again between the supervisor and a runtime: it joins the cgroups, and becomes the runtime.

use std::convert::Infallible;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use rustix::fs::{CWD, Mode, OFlags};
use serde::{Deserialize, Serialize};
use tokio::process::{Child, Command};
use tokio::task::{JoinHandle, spawn_blocking};

use super::bwrap::Bwrap;
use super::gvisor::Bundle;
use crate::cgroup::Cgroups;
use crate::folders::name_of;
use crate::limits::ResourceLimits;

#[derive(Serialize, Deserialize)]
pub(super) enum Stage {
    Bwrap(Bwrap),
    Gvisor(Bundle),
}

/// A stage that waits to be told what to build, so that its start overlaps the making of the session.
pub(crate) struct PendingStage {
    child: Child,
    /// A FIFO, which forgets what it holds once nobody has it open.
    fifo: File,
    cgroups: JoinHandle<Cgroups>,
}

pub(super) struct RunningStage {
    pub(super) child: Child,
    pub(super) cgroups: Cgroups,
    /// Has to stay open until the stage has read it.
    pub(super) fifo: File,
}

impl PendingStage {
    pub(super) fn spawn(
        folder: &Path,
        limits: ResourceLimits,
        [stdin, stdout, stderr]: [OwnedFd; 3],
    ) -> anyhow::Result<Self> {
        let path = folder.join("stage");
        rustix::fs::mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR)?;
        let fifo = File::options().read(true).write(true).open(&path)?;
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("sandbox-stage").arg(path).env_clear().kill_on_drop(true).process_group(0);
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        let child = command.spawn().context("cannot start the runtime")?;
        let name = name_of(folder)?;
        let pid = child.id().context("the runtime has no pid")?;
        let cgroups = spawn_blocking(move || Cgroups::create(&name, limits, pid));
        Ok(Self { child, fifo, cgroups })
    }

    pub(super) async fn build(mut self, stage: &Stage) -> anyhow::Result<RunningStage> {
        let cgroups = self.cgroups.await?;
        let line = serde_json::to_string(&(cgroups.files_to_join(), stage))? + "\n";
        self.fifo.write_all(line.as_bytes())?;
        Ok(RunningStage { child: self.child, cgroups, fifo: self.fifo })
    }
}

/// It has to run while the process has one thread.
pub fn stage(fifo: &Path) -> anyhow::Result<Infallible> {
    // A plain open would wait for ever for a supervisor that has died.
    let fifo = rustix::fs::open(fifo, OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?;
    rustix::io::ioctl_fionbio(&fifo, false)?;
    let may_enter_namespace = super::namespace::may_enter();
    let mut line = String::new();
    BufReader::new(File::from(fifo)).read_line(&mut line)?;
    let (cgroups, stage): (Vec<PathBuf>, Stage) = serde_json::from_str(&line)?;
    for file in cgroups {
        std::fs::write(&file, "0").with_context(|| format!("cannot join {}", file.display()))?;
    }
    let mut runtime = match stage {
        Stage::Bwrap(bwrap) => bwrap.prepare(may_enter_namespace)?,
        Stage::Gvisor(bundle) => bundle.prepare()?,
    };
    // Last, since a change of user clears it.
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    Err(std::os::unix::process::CommandExt::exec(runtime.current_dir("/")))
        .context("cannot start the runtime")
}
