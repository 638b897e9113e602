//! The container engine of a run, as a later sweep has to call it.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::process::Command;

use crate::{Options, RuntimeName};

/// What chooses the daemon or the store that has the container.
const SETTINGS: [&str; 6] = [
    "DOCKER_HOST",
    "DOCKER_CONTEXT",
    "CONTAINERS_CONF",
    "CONTAINERS_STORAGE_CONF",
    "XDG_DATA_HOME",
    "XDG_RUNTIME_DIR",
];
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Engine {
    program: PathBuf,
    /// The program is run only if this still holds, since a sandbox may have had a way to it.
    changed_at: (i64, i64),
    environment: BTreeMap<String, String>,
}

impl Engine {
    pub(super) fn of(options: &Options) -> Option<Self> {
        options.image.as_ref()?;
        let name = if options.runtime == RuntimeName::Docker { "docker" } else { "podman" };
        let work = options.work.as_ref().and_then(|work| work.canonicalize().ok());
        let is_in_work = |path: &Path| work.as_ref().is_some_and(|work| path.starts_with(work));
        let is_trusted = |path: &PathBuf| {
            path.ancestors().all(|part| part.canonicalize().is_ok_and(|real| !is_in_work(&real)))
        };
        let folders = Vec::from_iter(std::env::split_paths(&std::env::var_os("PATH")?));
        let folders = folders.into_iter().filter(|it| it.is_absolute()).filter(is_trusted);
        let folders: Vec<_> = folders.collect();
        let program = folders.iter().map(|folder| folder.join(name)).find(is_trusted)?;
        let setting = |name: &str| Some((name.to_owned(), std::env::var(name).ok()?));
        let mut environment: BTreeMap<_, _> = SETTINGS.into_iter().filter_map(setting).collect();
        environment.insert("PATH".into(), std::env::join_paths(folders).ok()?.into_string().ok()?);
        Some(Self { changed_at: changed_at(&program)?, program, environment })
    }

    /// Most containers have removed themselves, so a failure says nothing.
    pub(super) async fn remove(&self, container: &str) {
        if changed_at(&self.program) != Some(self.changed_at) {
            return;
        }
        let mut remove = Command::new(&self.program);
        for name in SETTINGS {
            remove.env_remove(name);
        }
        remove.envs(&self.environment).args(["rm", "--force", "--volumes", container]);
        remove.current_dir("/").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        let _ = tokio::time::timeout(PATIENCE, remove.kill_on_drop(true).status()).await;
    }
}

fn changed_at(program: &Path) -> Option<(i64, i64)> {
    program.metadata().ok().map(|found| (found.ctime(), found.ctime_nsec()))
}
