//! The configs and policies that this user's gates have run from, so that `run` can keep a sandbox
//! away from a gate that it was not told of.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use portcullis_files::{user_state_dir, write_atomically};
use serde::{Deserialize, Serialize};

use crate::{Config, Mode};

const FOLDER: &str = "gates";
const VERSION: u32 = 1;
const MAX_GATES: usize = 256;
const SYSTEM_CONFIG: &str = "/etc/portcullis/portcullis.toml";

#[derive(Serialize, Deserialize)]
struct Entry {
    version: u32,
    files: Vec<PathBuf>,
}

/// The absolute paths of those that still exist.
pub fn known_gate_files() -> Vec<PathBuf> {
    let mut files = BTreeSet::from([PathBuf::from(SYSTEM_CONFIG)]);
    if let Ok(state) = user_state_dir() {
        files.extend(entries(&state.join(FOLDER)).iter().flat_map(|entry| files_of(entry)));
    }
    files.into_iter().filter(|file| file.exists()).collect()
}

/// A gate whose user has nowhere to write runs all the same.
pub fn note_gate(config: &Config) {
    let files = config.live.rule_files();
    if files.is_empty() || config.fixed.mode == Mode::Private {
        return;
    }
    let files = files.into_iter().filter_map(|file| std::path::absolute(file).ok()).collect();
    if let Err(error) = user_state_dir().and_then(|state| store(&state.join(FOLDER), files)) {
        tracing::debug!("cannot note this gate's files: {error:#}");
    }
}

fn store(folder: &Path, files: Vec<PathBuf>) -> anyhow::Result<()> {
    let mut hasher = DefaultHasher::new();
    files.hash(&mut hasher);
    let path = folder.join(format!("{:016x}.json", hasher.finish()));
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    write_atomically(&path, &serde_json::to_vec(&Entry { version: VERSION, files })?, 0o600)?;
    prune(folder);
    Ok(())
}

/// Forgets the gates whose files are all gone, and then those that ran longest ago.
fn prune(folder: &Path) {
    let is_current = |entry: &PathBuf| files_of(entry).iter().any(|file| file.exists());
    let (mut current, gone): (Vec<_>, Vec<_>) = entries(folder).into_iter().partition(is_current);
    current.sort_by_cached_key(|entry| entry.metadata().and_then(|it| it.modified()).ok());
    let excess = current.len().saturating_sub(MAX_GATES);
    for entry in gone.iter().chain(&current[..excess]) {
        let _ = fs::remove_file(entry);
    }
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    paths.filter(|path| path.extension().is_some_and(|end| end == "json")).collect()
}

fn files_of(entry: &Path) -> Vec<PathBuf> {
    let bytes = fs::read(entry).unwrap_or_default();
    serde_json::from_slice(&bytes).map(|entry: Entry| entry.files).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gate_is_noted_once_and_forgotten_when_its_files_are_gone() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join(FOLDER);
        let [old, new] = ["old.toml", "new.toml"].map(|name| root.path().join(name));
        let noted = || Vec::from_iter(entries(&folder).iter().flat_map(|entry| files_of(entry)));
        fs::write(&old, "").unwrap();
        store(&folder, vec![old.clone()]).unwrap();
        store(&folder, vec![old.clone()]).unwrap();
        assert_eq!(noted(), std::slice::from_ref(&old));

        fs::rename(&old, &new).unwrap();
        store(&folder, vec![new.clone()]).unwrap();
        assert_eq!(noted(), [new]);
    }
}
