//! The records on disk.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};
use portcullis_api::SessionId;
use portcullis_files::user_state_dir;
use serde::{Deserialize, Serialize};

use super::{Leftovers, RunRecord, RunState};
use crate::folders::paths_in;

const VERSION: u32 = 1;
const MAX_PAST: usize = 200;
const LIVE: &str = "runs/live";
const PAST: &str = "runs/past";

/// A record in `runs/live`, which this process has locked.
pub(super) struct RecordFile {
    pub(super) stored: StoredRecord,
    file: File,
    path: PathBuf,
    past: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub(super) struct StoredRecord {
    version: u32,
    pub(super) run: RunRecord,
    pub(super) leftovers: Leftovers,
}

/// This user's runs, live and past, the oldest first.
pub fn runs() -> anyhow::Result<Vec<RunRecord>> {
    runs_in_files(|_| true)
}

/// The latest run with this id.
pub fn find_run(id: &SessionId) -> Option<RunRecord> {
    runs_in_files(|path| has_id(path, id)).ok()?.into_iter().rfind(|run| run.id == *id)
}

fn has_id(path: &Path, id: &SessionId) -> bool {
    let name = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".jsonl"));
    name.and_then(|name| name.split_once('.')).is_some_and(|(_, own)| own == id.as_str())
}

fn runs_in_files(is_wanted: impl Fn(&Path) -> bool) -> anyhow::Result<Vec<RunRecord>> {
    let state = user_state_dir()?;
    let mut runs = Vec::new();
    // In the direction in which records move, so that none is missed.
    let mut paths: Vec<PathBuf> = paths_in(&state.join(LIVE)).collect();
    paths.extend(paths_in(&state.join(PAST)));
    for path in paths.into_iter().filter(|path| is_wanted(path)) {
        let Some(StoredRecord { mut run, .. }) = read(&path) else { continue };
        let is_abandoned = || File::open(&path).is_ok_and(|file| file.try_lock_shared().is_ok());
        if run.state == RunState::Running && is_abandoned() {
            run.state = RunState::Killed;
        }
        runs.push(run);
    }
    runs.sort_by_key(|run| run.started_at);
    runs.dedup_by(|one, other| one.started_at == other.started_at && one.id == other.id);
    Ok(runs)
}

impl RecordFile {
    pub(super) fn create(run: RunRecord) -> anyhow::Result<Self> {
        let state = user_state_dir()?;
        let live = state.join(LIVE);
        let context = || format!("cannot keep this run's record in {}", live.display());
        let _lock = lock_folder(&live).with_context(context)?;
        for other in paths_in(&live).filter(|path| has_id(path, &run.id)) {
            let is_over = File::open(other).map_or(true, |file| file.try_lock_shared().is_ok());
            ensure!(is_over, "a run with the id {} is still going; choose another", run.id);
        }
        // Names sort by time.
        let path = live.join(format!("{:020}.{}.jsonl", run.started_at.as_microsecond(), run.id));
        let file = File::options().append(true).create_new(true).mode(0o600).open(&path);
        let file = file.and_then(|file| file.lock().map(|()| file)).with_context(context)?;
        let stored = StoredRecord { version: VERSION, run, leftovers: Leftovers::default() };
        let mut record = Self { stored, file, path, past: state.join(PAST) };
        record.save()?;
        Ok(record)
    }

    /// Locks and returns the live records that no supervisor holds.
    pub(super) fn abandoned() -> anyhow::Result<Vec<Self>> {
        let state = user_state_dir()?;
        let live = state.join(LIVE);
        let _lock = lock_folder(&live)?;
        let take = |path: PathBuf| {
            let file = File::options().append(true).open(&path).ok()?;
            file.try_lock().ok()?;
            if file.metadata().ok()?.len() == 0 {
                let _ = fs::remove_file(&path);
            }
            Some(Self { stored: read(&path)?, file, path, past: state.join(PAST) })
        };
        Ok(paths_in(&live).filter_map(take).collect())
    }

    pub(super) fn save(&mut self) -> anyhow::Result<()> {
        // The first newline ends a line that a full disk has torn.
        let line = serde_json::to_string(&self.stored).map(|line| format!("\n{line}\n"));
        let saved = line.map_err(io::Error::from).and_then(|it| self.file.write_all(it.as_bytes()));
        saved.with_context(|| format!("cannot write {}", self.path.display()))
    }

    /// A record whose session has yet to be ended stays where the next sweep finds it.
    pub(super) fn close(&mut self) -> anyhow::Result<()> {
        self.stored.leftovers =
            Leftovers { session: self.stored.leftovers.session, ..Leftovers::default() };
        let saved = self.save();
        if self.stored.leftovers.session {
            return saved;
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&self.past)?;
        fs::rename(&self.path, self.past.join(self.path.file_name().unwrap_or_default()))?;
        prune(&self.past);
        saved
    }
}

/// Held while a record is made or taken, so that a new one is never mistaken for an abandoned one.
fn lock_folder(folder: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let lock = File::open(folder)?;
    lock.lock().map(|()| lock)
}

fn prune(past: &Path) {
    let mut paths: Vec<PathBuf> = paths_in(past).collect();
    paths.sort();
    for oldest in &paths[..paths.len().saturating_sub(MAX_PAST)] {
        let _ = fs::remove_file(oldest);
    }
}

/// `None` also for a later release's record, which is left alone.
fn read(path: &Path) -> Option<StoredRecord> {
    let bytes = fs::read(path).ok()?;
    let last = bytes.rsplit(|&byte| byte == b'\n').find_map(|it| serde_json::from_slice(it).ok());
    last.filter(|stored: &StoredRecord| stored.version == VERSION)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_records_are_kept() {
        let past = tempfile::tempdir().unwrap();
        let path = |number: usize| past.path().join(format!("{number:020}.run.jsonl"));
        for number in 0..MAX_PAST + 5 {
            fs::write(path(number), "").unwrap();
        }
        prune(past.path());
        assert_eq!(paths_in(past.path()).count(), MAX_PAST);
        assert!(!path(4).exists() && path(5).exists());
    }
}
