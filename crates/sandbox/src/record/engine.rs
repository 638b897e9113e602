//! The container engine of a run, as a later sweep has to call it.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::process::Command;

use crate::{RunOptions, RuntimeName, search};

/// What chooses the daemon or the store that has the container.
const ENGINE_VARIABLES: [&str; 6] = [
    "DOCKER_HOST",
    "DOCKER_CONTEXT",
    "CONTAINERS_CONF",
    "CONTAINERS_STORAGE_CONF",
    "XDG_DATA_HOME",
    "XDG_RUNTIME_DIR",
];
const REMOVE_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct EngineCommand {
    program: PathBuf,
    /// The program's ctime. It is run only if this is unchanged, since a sandbox may have had write access.
    changed_at: (i64, i64),
    environment: BTreeMap<String, String>,
}

impl EngineCommand {
    pub(super) fn of(options: &RunOptions) -> Option<Self> {
        options.image.as_ref()?;
        let name = if options.runtime == RuntimeName::Docker { "docker" } else { "podman" };
        let writable = options.writable();
        let program = search::program(&writable, name, name).ok()?;
        let setting = |name: &str| Some((name.to_owned(), std::env::var(name).ok()?));
        let mut environment: BTreeMap<_, _> =
            ENGINE_VARIABLES.into_iter().filter_map(setting).collect();
        environment.insert("PATH".into(), search::path(&writable).ok()?.into_string().ok()?);
        Some(Self { changed_at: changed_at(&program)?, program, environment })
    }

    /// Most containers have removed themselves, so a failure says nothing.
    pub(super) async fn remove(&self, container: &str) {
        if changed_at(&self.program) != Some(self.changed_at) {
            return;
        }
        let mut remove = Command::new(&self.program);
        for name in ENGINE_VARIABLES {
            remove.env_remove(name);
        }
        remove.envs(&self.environment).args(["rm", "--force", "--volumes", container]);
        remove.current_dir("/").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        let _ = tokio::time::timeout(REMOVE_TIMEOUT, remove.kill_on_drop(true).status()).await;
    }
}

fn changed_at(program: &Path) -> Option<(i64, i64)> {
    program.metadata().ok().map(|found| (found.ctime(), found.ctime_nsec()))
}
