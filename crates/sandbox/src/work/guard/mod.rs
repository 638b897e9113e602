//! Holds back what a sandbox writes that the host would run by itself.
//!
//! What was there at the start lies under a mount, and the sandbox changes only a copy. No mount can
//! cover a file that is yet to be made, so [`watch`] renames each as it appears, and a last
//! [`sweep()`] sees to all that is there once the sandbox is dead.

mod git;
mod sweep;
mod watch;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::autorun::Autorun;
use super::git::sanitize;
use super::history::{Blobs, FileVersion, FolderSnapshot, MAX_FILE};
use super::names;
use super::text::RawPath;
use super::tree::{Stat, Tree, is_absent};
pub(super) use git::gitfile_target;
pub(super) use sweep::{list, sweep};
pub(super) use watch::{FolderWatcher, Watches};

/// Ends the name of a file that is held back, until the run's end takes it out of the folder.
pub(super) const HELD_SUFFIX: &str = ".portcullis-held";
const SET_ID: u32 = 0o6000;

/// What to guard in one folder. Paths are relative to it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct GuardRules {
    pub(super) top_mode: u32,
    pub(super) autorun: Autorun,
    /// What a gate reads or keeps.
    pub(super) gates: BTreeSet<RawPath>,
    pub(super) masked: BTreeSet<RawPath>,
    /// What lies under a mount, by its inode.
    pub(super) covered: HashMap<u64, Vec<Covered>>,
    /// What to put back, for the guarded files and links that were there at the start.
    pub(super) originals: BTreeMap<RawPath, FileVersion>,
    /// Absolute: where the sandbox has its own git directories.
    pub(super) private_gits: Vec<RawPath>,
    /// Absolute: each of the host's object folders, and where the sandbox has it.
    pub(super) borrowed: Vec<(RawPath, RawPath)>,
    /// The hash of each file that the sandbox has a copy of.
    pub(super) copied: BTreeMap<RawPath, FileVersion>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Covered {
    pub(super) path: RawPath,
    pub(super) device: u64,
}

pub(super) struct Inspector {
    pub(super) tree: Tree,
    pub(super) rules: GuardRules,
    pub(super) before: FolderSnapshot,
    blobs: Arc<Blobs>,
    /// As the host has edited them since.
    originals: Mutex<BTreeMap<RawPath, FileVersion>>,
}

/// The result of inspecting one file.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Inspection {
    Harmless,
    /// Harmless with its present content, so it has to be checked again.
    Recheck,
    HeldBack,
}

impl GuardRules {
    /// For a path that is no folder.
    pub(super) fn guards(&self, path: &Path, may_be_link: bool) -> bool {
        self.autorun.has(path, may_be_link)
            || self.gates.iter().any(|it| path.starts_with(&**it) || it.starts_with(path))
    }

    /// Whether a commit may not change this path.
    pub(super) fn guards_in_commits(&self, path: &Path, is_link: bool) -> bool {
        let is_masked = path.ancestors().any(|it| self.masked.contains(&RawPath::from(&it)));
        is_masked || self.guards(path, is_link) || path.ends_with("HEAD")
    }

    /// A cover follows its file when the host renames that.
    pub(super) fn is_covered(&self, path: &Path, stat: Stat) -> bool {
        let mut same_inode = self.covered.get(&stat.inode).into_iter().flatten();
        same_inode.any(|it| it.device == stat.device || *it.path == *path)
    }
}

impl Inspector {
    pub(super) fn new(
        tree: Tree,
        rules: GuardRules,
        before: FolderSnapshot,
        blobs: Arc<Blobs>,
    ) -> Self {
        Self { originals: Mutex::new(rules.originals.clone()), tree, rules, before, blobs }
    }

    /// For anything but a folder.
    fn inspect(&self, path: &Path, stat: Stat, is_final: bool) -> io::Result<Inspection> {
        if self.before.stat(path) == Some(stat) {
            return Ok(Inspection::Harmless);
        }
        if self.rules.is_covered(path, stat) {
            self.record_host_edit(path, stat)?;
            return Ok(Inspection::Harmless);
        }
        if stat.is_file() && stat.mode & SET_ID != 0 {
            self.tree.change_mode(path, |mode| mode & !SET_ID)?;
        }
        let name = path.file_name().unwrap_or_default();
        if path_before_hold(path).is_some() || !is_final && super::tree::is_temporary(name) {
            return Ok(Inspection::Harmless);
        }
        let original = self.originals.lock().get(&RawPath::from(&path)).cloned();
        if let Some(original) = original {
            if self.content(path).is_ok_and(|it| original.is(stat.mode, &it)) {
                return Ok(Inspection::Recheck);
            }
            self.hold_back(path)?;
            self.tree.write(path, original.mode, &self.blobs.get(&original)?)?;
            return Ok(Inspection::HeldBack);
        }
        let is_guarded = self.rules.guards(path, stat.is_link());
        let is_special =
            is_guarded || names::is_in_git(path) || names::is_any(name, &[".git", "head"]);
        if is_special && stat.is_file() && stat.size == 0 && !is_final {
            // gVisor makes a file and then opens it by its name, which has to be there still.
            Ok(Inspection::Recheck)
        } else if is_guarded && stat.is_file() && self.is_checked_out(path) {
            Ok(Inspection::Recheck)
        } else if is_guarded {
            self.hold_back(path)
        } else if names::is_in_git(path) {
            git::inspect(self, path, stat, is_final)
        } else if names::is_git(name) {
            let is_harmless = stat.is_file() && git::gitfile_is_harmless(self, path, is_final);
            if is_harmless { Ok(Inspection::Recheck) } else { self.hold_back(path) }
        } else if name == "HEAD" || names::is(name, "head") && sanitize::is_head(&self.tree, path) {
            // With it, any folder can be a git directory.
            self.hold_back(path)
        } else {
            Ok(Inspection::Harmless)
        }
    }

    /// Whether it is the user's own file, at the same place in a new clone or worktree. Were it taken
    /// away there, the next commit would delete it.
    fn is_checked_out(&self, path: &Path) -> bool {
        let is_a_top = |folder: &Path| {
            [".git".into(), held_name(".git".as_ref())]
                .iter()
                .any(|it| self.tree.stat(&folder.join(it)).is_ok_and(|it| it.is_some()))
        };
        let mut tops = path.ancestors().skip(1).filter(|it| it.parent().is_some());
        tops.any(|top| {
            let own = path
                .strip_prefix(top)
                .ok()
                .and_then(|it| self.rules.copied.get(&RawPath::from(&it)));
            own.is_some_and(|own| {
                is_a_top(top) && self.content(path).is_ok_and(|it| own.is(own.mode, &it))
            })
        })
    }

    /// Only the host can reach a file under a cover.
    fn record_host_edit(&self, path: &Path, stat: Stat) -> io::Result<()> {
        if let Some(original) = self.originals.lock().get_mut(&RawPath::from(&path)) {
            *original = self.blobs.put(stat.mode, &self.content(path)?)?;
        }
        Ok(())
    }

    fn hold_back(&self, path: &Path) -> io::Result<Inspection> {
        let held = held_name(path.file_name().unwrap_or_default());
        match self.tree.retry_with_chmod(path, || self.tree.rename(path, &held)) {
            Err(error) if is_absent(&error) => {}
            // The sandbox has put a folder in the way.
            Err(_) => self.tree.retry_with_chmod(path, || self.tree.remove(path))?,
            Ok(()) => {}
        }
        Ok(Inspection::HeldBack)
    }

    fn content(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.tree.retry_with_chmod(path, || self.tree.read(path, MAX_FILE))
    }

    /// As a folder that is not there, if the sandbox cannot reach it.
    fn open_folder(&self, folder: &Path) -> io::Result<OwnedFd> {
        let stat = self.tree.retry_with_chmod(folder, || self.tree.stat(folder))?;
        let stat = stat
            .filter(|it| !self.rules.is_covered(folder, *it))
            .ok_or(rustix::io::Errno::NOENT)?;
        if stat.mode & 0o500 != 0o500 {
            // A folder that cannot be listed can still be entered.
            let _ = self.tree.change_mode(folder, |mode| mode | 0o500);
        }
        self.tree.folder(folder)
    }
}

pub(super) fn held_name(name: &OsStr) -> OsString {
    let kept = &name.as_bytes()[..name.len().min(254 - HELD_SUFFIX.len())];
    OsStr::from_bytes(&[b".", kept, HELD_SUFFIX.as_bytes()].concat()).to_owned()
}

/// The path that a held file had.
pub(super) fn path_before_hold(held: &Path) -> Option<PathBuf> {
    let name =
        held.file_name()?.as_bytes().strip_prefix(b".")?.strip_suffix(HELD_SUFFIX.as_bytes())?;
    let is_name = !matches!(name, b"" | b"." | b"..");
    is_name.then(|| held.with_file_name(OsStr::from_bytes(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_held_name_gives_back_only_a_name_in_the_same_folder() {
        let held = Path::new("a").join(held_name(".envrc".as_ref()));
        assert_eq!(path_before_hold(&held).unwrap(), Path::new("a/.envrc"));
        assert_eq!(path_before_hold(&Path::new("a").join(held_name("..".as_ref()))), None);
    }
}
