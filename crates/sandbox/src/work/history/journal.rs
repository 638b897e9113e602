//! One run's folder in the history.
//!
//! Until the run has finished it holds `start.json`, from which another process can finish it, and the
//! sandbox's private copies. Then it holds `outcome.json`. The run keeps the folder locked.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Blobs, FolderOutcome, History};
use crate::work::text::{RawPath, display_path};
use crate::work::tree::{Stat, now, remove_all};

const VERSION: u32 = 1;
const RUN_INFO: &str = "about.json";
const START: &str = "start.json";
const OUTCOME: &str = "outcome.json";
const PRIVATE: &str = "private";
const HEARTBEAT_FILE: &str = "pulse";

pub(in crate::work) struct Journal {
    pub(in crate::work) folder: PathBuf,
    pub(in crate::work) info: RunInfo,
    pub(in crate::work) blobs: Arc<Blobs>,
    _lock: File,
}

#[derive(Serialize, Deserialize)]
pub(in crate::work) struct RunInfo {
    pub(in crate::work) id: String,
    /// Where `run` was started.
    started_in: RawPath,
    /// Those that the sandbox could write to.
    pub(super) folders: Vec<RawPath>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    record: T,
}

impl Journal {
    pub(in crate::work) fn create(
        history: &History,
        id: &str,
        folders: &[PathBuf],
    ) -> anyhow::Result<Self> {
        let folder = history.runs().join(format!("{:020}-{}", now(), std::process::id()));
        fs::create_dir(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        let lock = File::open(&folder)?;
        lock.lock()?;
        let started_in = RawPath(std::env::current_dir().unwrap_or_default());
        let info = RunInfo {
            id: id.to_owned(),
            started_in,
            folders: folders.iter().map(RawPath::from).collect(),
        };
        write(&folder.join(RUN_INFO), &info)?;
        fs::create_dir(folder.join(PRIVATE))?;
        Self::with(folder, info, lock)
    }

    /// `None` while its run, or another command, has it.
    pub(in crate::work) fn try_open(folder: &Path) -> anyhow::Result<Option<Self>> {
        let info = RunInfo::read(folder)?;
        let lock = File::open(folder)?;
        match lock.try_lock() {
            Ok(()) => Self::with(folder.to_owned(), info, lock).map(Some),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }

    /// That of the run with this id, or else of the latest run in the current folder.
    pub(super) fn find(id: Option<&str>) -> anyhow::Result<(Self, Vec<FolderOutcome>)> {
        let history = History::open()?;
        crate::work::finish_killed_runs(&history);
        let here = std::env::current_dir().context("the current folder is gone")?;
        let is_in_this_repository =
            |folder: &Path| folder.starts_with(&here) && here.join(".git").exists();
        let is_wanted = |info: RunInfo| match id {
            Some(id) => info.id == id,
            None => {
                *info.started_in == *here
                    || info
                        .folders
                        .iter()
                        .any(|it| here.starts_with(&**it) || is_in_this_repository(it))
            }
        };
        let Some(folder) =
            history.journals().into_iter().find(|it| RunInfo::read(it).is_ok_and(is_wanted))
        else {
            match id {
                Some(id) => bail!(
                    "no run with --work has the id {}, or it is no longer kept",
                    display_path(id.as_ref())
                ),
                None => {
                    bail!(
                        "no run with --work is known in {}; name one by its id",
                        display_path(&here)
                    )
                }
            }
        };
        let Some(journal) = Self::try_open(&folder)? else {
            bail!(
                "the run {} has not ended; wait for it, or name an earlier one",
                RunInfo::read(&folder)?.id
            );
        };
        ensure!(is_finished(&folder), "the run {} could not be finished", journal.info.id);
        let outcomes = read(&folder.join(OUTCOME))?;
        Ok((journal, outcomes))
    }

    fn with(folder: PathBuf, info: RunInfo, lock: File) -> anyhow::Result<Self> {
        let blobs = Arc::new(Blobs::open(folder.join("blobs"), 0)?);
        Ok(Self { folder, info, blobs, _lock: lock })
    }

    /// For what is needed only until the run has finished.
    pub(in crate::work) fn private(&self) -> PathBuf {
        self.folder.join(PRIVATE)
    }

    pub(in crate::work) fn writable(&self) -> Vec<PathBuf> {
        self.info.folders.iter().map(|it| it.0.clone()).collect()
    }

    pub(in crate::work) fn begin(&self, start: &impl Serialize) -> anyhow::Result<()> {
        self.heartbeat()?;
        write(&self.folder.join(START), start)
    }

    /// `None` if no sandbox was ever started.
    pub(in crate::work) fn start<T: DeserializeOwned>(&self) -> anyhow::Result<Option<T>> {
        let file = self.folder.join(START);
        if file.exists() { read(&file).map(Some) } else { Ok(None) }
    }

    /// Records that the run is alive.
    pub(in crate::work) fn heartbeat(&self) -> io::Result<()> {
        File::create(self.folder.join(HEARTBEAT_FILE))?.set_modified(std::time::SystemTime::now())
    }

    pub(in crate::work) fn last_heartbeat(&self) -> io::Result<i64> {
        Ok(Stat::from(rustix::fs::stat(self.folder.join(HEARTBEAT_FILE))?).changed)
    }

    /// The sandbox's private copies stay if some of them could not be imported.
    pub(in crate::work) fn finish(
        &self,
        outcomes: &[FolderOutcome],
        keeps_private: bool,
    ) -> anyhow::Result<()> {
        self.update(outcomes)?;
        fs::remove_file(self.folder.join(START))?;
        if !keeps_private {
            remove_all(&self.private())?;
        }
        Ok(super::record_size(&self.folder)?)
    }

    pub(super) fn update(&self, outcomes: &[FolderOutcome]) -> anyhow::Result<()> {
        write(&self.folder.join(OUTCOME), &outcomes)
    }

    pub(in crate::work) fn discard(&self) -> io::Result<()> {
        remove_all(&self.folder)
    }
}

impl RunInfo {
    pub(super) fn read(journal: &Path) -> anyhow::Result<Self> {
        read(&journal.join(RUN_INFO))
    }
}

pub(in crate::work) fn is_finished(journal: &Path) -> bool {
    journal.join(OUTCOME).exists()
}

fn write(file: &Path, record: &impl Serialize) -> anyhow::Result<()> {
    let bytes = serde_json::to_vec(&Versioned { version: VERSION, record })?;
    super::replace(file, &bytes).with_context(|| format!("cannot write {}", file.display()))
}

fn read<T: DeserializeOwned>(file: &Path) -> anyhow::Result<T> {
    let parse = || {
        let bytes = fs::read(file)?;
        let Versioned::<serde::de::IgnoredAny> { version, .. } = serde_json::from_slice(&bytes)?;
        ensure!(version == VERSION, "it has format version {version}, from a later release");
        Ok(serde_json::from_slice::<Versioned<T>>(&bytes)?.record)
    };
    parse().with_context(|| format!("cannot read {}", file.display()))
}
