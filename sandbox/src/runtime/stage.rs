//! This program again, between the keeper and a runtime: it joins the cgroups, and becomes the runtime.

use std::convert::Infallible;
use std::path::PathBuf;

use anyhow::Context as _;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use super::bwrap::Bwrap;
use super::gvisor::Bundle;
use crate::cgroup::Cgroups;

#[derive(Serialize, Deserialize)]
pub(super) enum Stage {
    Bwrap(Bwrap),
    Gvisor(Bundle),
}

impl Stage {
    pub(super) fn command(&self, cgroups: &Cgroups) -> anyhow::Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .arg("sandbox-stage")
            .arg(serde_json::to_string(&(cgroups.doors(), self))?)
            .env_clear();
        Ok(command)
    }
}

/// It has to run while the process has one thread.
pub fn stage(stage: &str) -> anyhow::Result<Infallible> {
    let (cgroups, stage): (Vec<PathBuf>, Stage) = serde_json::from_str(stage)?;
    for door in cgroups {
        std::fs::write(&door, "0").with_context(|| format!("cannot join {}", door.display()))?;
    }
    let mut runtime = match stage {
        Stage::Bwrap(bwrap) => bwrap.prepare()?,
        Stage::Gvisor(bundle) => bundle.command(),
    };
    // Last, since a change of user clears it.
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    Err(std::os::unix::process::CommandExt::exec(runtime.current_dir("/")))
        .context("cannot start the runtime")
}
