//! The index, as a list of entries. A sandbox's own file never takes the place of the host's, since
//! its cached times and flags could hide a change from `git status`.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::command::{Git, records};
use crate::work::text::RawPath;

pub(super) const LINK: &str = "120000";
/// An editor's own git holds the index's lock for a moment, again and again.
const TRIES: u32 = 30;

/// For each path, `MODE OBJECT STAGE`: one, or several in a conflict.
pub(super) type Index = HashMap<OsString, Vec<String>>;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct IndexChange {
    pub(super) path: RawPath,
    pub(super) before: Vec<String>,
    pub(super) after: Vec<String>,
}

pub(super) fn read(git: &Git) -> anyhow::Result<Index> {
    let mut index = Index::new();
    for_each(git, |path, entry| index.entry(path.to_owned()).or_default().push(entry))?;
    Ok(index)
}

pub(super) fn for_each(git: &Git, mut take: impl FnMut(&OsStr, String)) -> anyhow::Result<()> {
    for record in records(&git.bytes(&["ls-files", "--stage", "-z"], b"")?) {
        if let Some(tab) = record.iter().position(|&byte| byte == b'\t') {
            let entry = str::from_utf8(&record[..tab])?.to_owned();
            take(OsStr::from_bytes(&record[tab + 1..]), entry);
        }
    }
    Ok(())
}

/// `None` for a submodule's commit, which lies in another repository.
pub(super) fn object(entry: &str) -> Option<&str> {
    entry.split(' ').nth(1).filter(|_| !entry.starts_with("160000"))
}

pub(super) fn changes(before: &Index, after: &Index) -> Vec<IndexChange> {
    let paths = before.keys().chain(after.keys());
    let changed: BTreeSet<_> = paths.filter(|path| before.get(*path) != after.get(*path)).collect();
    let change = |path: &OsString| IndexChange {
        path: RawPath::from(path),
        before: before.get(path).cloned().unwrap_or_default(),
        after: after.get(path).cloned().unwrap_or_default(),
    };
    changed.into_iter().map(change).collect()
}

/// Makes each change whose path still stands as it did before, and returns those.
pub(super) fn apply(git: &Git, mut changes: Vec<IndexChange>) -> anyhow::Result<Vec<IndexChange>> {
    if changes.is_empty() {
        return Ok(changes);
    }
    let now = read(git)?;
    changes.retain(|it| now.get(it.path.as_os_str()).map_or(&[][..], Vec::as_slice) == it.before);
    let mut input = Vec::new();
    for change in &changes {
        let path = change.path.as_os_str().as_bytes();
        // Mode 0 takes out every stage.
        let old = change.before.first().and_then(|it| it.split(' ').nth(1));
        for entry in old.map(|id| format!("0 {id} 0")).iter().chain(&change.after) {
            input.extend([entry.as_bytes(), b"\t", path, b"\0"].concat());
        }
    }
    let update = || git.bytes(&["update-index", "-z", "--index-info"], &input);
    for _ in 1..TRIES {
        match update() {
            Err(error) if error.to_string().contains(".lock") => {
                std::thread::sleep(Duration::from_millis(100))
            }
            updated => return updated.map(|_| changes),
        }
    }
    update().map(|_| changes)
}

impl IndexChange {
    pub(super) fn reversed(&self) -> Self {
        Self { path: self.path.clone(), before: self.after.clone(), after: self.before.clone() }
    }
}
