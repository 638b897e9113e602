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

#[derive(Default, Serialize, Deserialize)]
struct Entry {
    version: u32,
    /// Its config and policies.
    files: Vec<PathBuf>,
    /// A gate goes on using these when its config no longer loads, or no longer names them.
    #[serde(flatten)]
    in_use: InUse,
}

/// Absolute paths that a gate's config has named since the gate started.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct InUse {
    pub configs: BTreeSet<PathBuf>,
    pub states: BTreeSet<PathBuf>,
    /// Secret files and sockets.
    pub secrets: BTreeSet<PathBuf>,
}

/// What this user's gates have run from.
pub struct KnownGates {
    /// The configs and policies that still exist.
    pub files: Vec<PathBuf>,
    pub in_use: InUse,
}

impl InUse {
    fn of(config: &Config) -> Self {
        let rule_files = config.live.rule_files();
        let state = &config.fixed.state_dir;
        let others = config.paths.iter().filter(|it| !rule_files.contains(it) && *it != state);
        Self {
            configs: absolute(&config.fixed.file).collect(),
            states: absolute([state]).collect(),
            secrets: absolute(others).collect(),
        }
    }

    fn extend(&mut self, other: Self) {
        self.configs.extend(other.configs);
        self.states.extend(other.states);
        self.secrets.extend(other.secrets);
    }
}

pub fn known_gates() -> KnownGates {
    let mut files = BTreeSet::from([PathBuf::from(SYSTEM_CONFIG)]);
    let mut in_use = InUse::default();
    let paths = user_state_dir().map(|state| entries(&state.join(FOLDER))).unwrap_or_default();
    for entry in paths.iter().map(|path| read(path)) {
        files.extend(entry.files);
        in_use.extend(entry.in_use);
    }
    for paths in [&mut files, &mut in_use.configs, &mut in_use.states, &mut in_use.secrets] {
        paths.retain(|path| path.exists());
    }
    KnownGates { files: Vec::from_iter(files), in_use }
}

/// Notes a gate that is starting. One whose user has nowhere to write runs all the same.
pub fn note_gate(config: &Config) {
    note(config, |_| InUse::default());
}

/// Adds what a running gate's config now names to what it named before.
pub fn note_reload(config: &Config) {
    note(config, |path| read(path).in_use);
}

fn note(config: &Config, earlier: fn(&Path) -> InUse) {
    let files = Vec::from_iter(absolute(&config.live.rule_files()));
    if files.is_empty() || config.fixed.mode == Mode::Private {
        return;
    }
    let entry = Entry { version: VERSION, files, in_use: InUse::of(config) };
    let stored = user_state_dir().and_then(|state| store(&state.join(FOLDER), entry, earlier));
    if let Err(error) = stored {
        tracing::debug!("cannot note this gate's files: {error:#}");
    }
}

fn absolute<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> impl Iterator<Item = PathBuf> {
    paths.into_iter().filter_map(|path| std::path::absolute(path).ok())
}

fn store(folder: &Path, mut entry: Entry, earlier: fn(&Path) -> InUse) -> anyhow::Result<()> {
    let mut hasher = DefaultHasher::new();
    entry.files.hash(&mut hasher);
    let path = folder.join(format!("{:016x}.json", hasher.finish()));
    entry.in_use.extend(earlier(&path));
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    write_atomically(&path, &serde_json::to_vec(&entry)?, 0o600)?;
    prune(folder);
    Ok(())
}

/// Forgets the gates whose files are all gone, and then those that ran longest ago.
fn prune(folder: &Path) {
    let is_current = |entry: &PathBuf| read(entry).files.iter().any(|file| file.exists());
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

fn read(entry: &Path) -> Entry {
    serde_json::from_slice(&fs::read(entry).unwrap_or_default()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gate_is_noted_once_and_forgotten_when_its_files_are_gone() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join(FOLDER);
        let [old, new] = ["old.toml", "new.toml"].map(|name| root.path().join(name));
        let noted = || Vec::from_iter(entries(&folder).iter().flat_map(|entry| read(entry).files));
        let note = |file: &PathBuf| {
            let entry = Entry { files: vec![file.clone()], ..Entry::default() };
            store(&folder, entry, |_| InUse::default()).unwrap();
        };
        fs::write(&old, "").unwrap();
        note(&old);
        note(&old);
        assert_eq!(noted(), std::slice::from_ref(&old));

        fs::rename(&old, &new).unwrap();
        note(&new);
        assert_eq!(noted(), [new]);
    }

    #[test]
    fn an_entry_with_only_its_files_is_read() {
        let entry: Entry = serde_json::from_str(r#"{"version": 1, "files": ["/a"]}"#).unwrap();
        assert_eq!(entry.files, [Path::new("/a")]);
    }
}
