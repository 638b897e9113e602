//! Holds back what a sandbox writes that the host would run by itself.
//!
//! What was there at the start lies under a mount, and the sandbox changes only a copy. No mount can
//! cover a file that is yet to be made, so [`watch`] renames each as it appears, and a last
//! [`Inspector::sweep`] sees to all that is there once the sandbox is dead.

mod watch;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::git::inert;
use super::history::{Blobs, MAX_FILE, Snapshot, Version};
use super::names;
use super::text::Name;
use super::tree::{Stat, Tree, is_absent};
use super::walk::{Entry, Listing, Visitor, walk};
pub(super) use watch::{Watcher, Watches};

/// Ends the name of a file that is held back, until the run's end takes it out of the folder.
pub(super) const HELD: &str = ".portcullis-held";
const SET_ID: u32 = 0o6000;

/// What to guard in one folder. Paths are relative to it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Rules {
    pub(super) top_mode: u32,
    /// What the host runs or a gate reads, beyond the well-known names.
    pub(super) guarded: BTreeSet<Name>,
    /// Those of them that are a gate's.
    pub(super) gates: BTreeSet<Name>,
    pub(super) masked: BTreeSet<Name>,
    /// What lies under a mount, by its inode.
    pub(super) covered: HashMap<u64, Vec<Covered>>,
    /// What to put back, for the guarded files and links that were there at the start.
    pub(super) originals: BTreeMap<Name, Version>,
    /// Absolute: where the sandbox has its own git directories.
    pub(super) private_gits: Vec<Name>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Covered {
    pub(super) path: Name,
    pub(super) device: u64,
}

pub(super) struct Inspector {
    pub(super) tree: Tree,
    pub(super) rules: Rules,
    pub(super) before: Snapshot,
    blobs: Arc<Blobs>,
    /// As the host has edited them since.
    originals: Mutex<BTreeMap<Name, Version>>,
}

/// What became of one file.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Verdict {
    Harmless,
    /// For as long as its content stays.
    HarmlessNow,
    HeldBack,
}

impl Rules {
    /// For a path that is no folder. A link in the place of a guarded path's folder would redirect it.
    pub(super) fn guards(&self, path: &Path) -> bool {
        names::is_autorun(path)
            || self.guarded.iter().any(|it| path.starts_with(&**it) || it.starts_with(path))
    }

    /// Whether a commit may not give this path a content of the sandbox's choice, or with none delete it.
    pub(super) fn guards_in_commits(&self, path: &Path, has_content: bool) -> bool {
        let is_masked = path.ancestors().any(|it| self.masked.contains(&Name::from(&it)));
        is_masked || has_content && (self.guards(path) || path.ends_with("HEAD"))
    }

    /// A cover follows its file when the host renames that.
    pub(super) fn is_covered(&self, path: &Path, stat: Stat) -> bool {
        let mut same_inode = self.covered.get(&stat.inode).into_iter().flatten();
        same_inode.any(|it| it.device == stat.device || *it.path == *path)
    }
}

impl Inspector {
    pub(super) fn new(tree: Tree, rules: Rules, before: Snapshot, blobs: Arc<Blobs>) -> Self {
        Self { originals: Mutex::new(rules.originals.clone()), tree, rules, before, blobs }
    }

    /// Lists all that the sandbox could reach, and holds back what it must among that which changed
    /// up to the time `until`. Gives the listing, and what could not be made safe.
    pub(super) fn sweep(&self, until: i64) -> (Listing, Vec<(PathBuf, io::Error)>) {
        let sweep = Sweep {
            inspector: self,
            until,
            has_held: AtomicBool::new(false),
            failed: Mutex::default(),
        };
        let top = Path::new("");
        if until == i64::MAX {
            let _ = self.tree.change_mode(top, |_| self.rules.top_mode);
        }
        let mut listing = walk(&self.tree, top, &sweep);
        if sweep.has_held.load(Ordering::Relaxed) {
            listing = walk(&self.tree, top, &sweep);
        }
        let mut failed = sweep.failed.into_inner();
        for folder in &listing.unlisted {
            // Nothing runs from a folder that nobody can enter.
            let why = match self.tree.change_mode(folder, |_| 0) {
                Ok(()) => io::Error::other(
                    "it is too deep or too large to check, and is now closed with chmod 0",
                ),
                Err(error) => error,
            };
            failed.push((folder.clone(), why));
        }
        (listing, failed)
    }

    /// For anything but a folder.
    fn inspect(&self, path: &Path, stat: Stat, is_final: bool) -> io::Result<Verdict> {
        if self.before.stat(path) == Some(stat) {
            return Ok(Verdict::Harmless);
        }
        if self.rules.is_covered(path, stat) {
            self.follow_the_hosts_edit(path, stat)?;
            return Ok(Verdict::Harmless);
        }
        if stat.is_file() && stat.mode & SET_ID != 0 {
            self.tree.change_mode(path, |mode| mode & !SET_ID)?;
        }
        let name = path.file_name().unwrap_or_default();
        if path_before_hold(path).is_some() || !is_final && super::tree::is_draft(name) {
            return Ok(Verdict::Harmless);
        }
        let original = self.originals.lock().get(&Name::from(&path)).cloned();
        if let Some(original) = original {
            if self.content(path).is_ok_and(|it| original.is(stat.mode, &it)) {
                return Ok(Verdict::HarmlessNow);
            }
            self.hold(path)?;
            self.tree.write(path, original.mode, &self.blobs.get(&original)?)?;
            return Ok(Verdict::HeldBack);
        }
        let is_special = self.rules.guards(path)
            || names::is_in_git(path)
            || names::is_any(name, &[".git", "head"]);
        if is_special && stat.is_file() && stat.size == 0 && !is_final {
            // gVisor makes a file and then opens it by its name, which has to be there still.
            Ok(Verdict::HarmlessNow)
        } else if self.rules.guards(path) {
            self.hold(path)
        } else if names::is_in_git(path) {
            self.inspect_in_git(path, stat, is_final)
        } else if names::is_git(name) {
            let is_harmless = stat.is_file() && self.gitfile_is_harmless(path, is_final);
            if is_harmless { Ok(Verdict::HarmlessNow) } else { self.hold(path) }
        } else if name == "HEAD" || names::is(name, "head") && inert::is_head(&self.tree, path) {
            // With it, any folder can be a git directory.
            self.hold(path)
        } else {
            Ok(Verdict::Harmless)
        }
    }

    /// In a repository that the sandbox has made.
    fn inspect_in_git(&self, path: &Path, stat: Stat, is_final: bool) -> io::Result<Verdict> {
        let name = path.file_name().unwrap_or_default();
        let is_in_hooks = path.iter().any(|it| names::is(it, "hooks"));
        let is_hook = is_in_hooks && stat.is_executable() && !names::is(name, "*.sample");
        let has_steps = is_final && names::is(name, "git-rebase-todo");
        // `git init` makes one such link, to see whether it can.
        let is_probe = || !is_final && name.len() == 7 && name.as_bytes()[0] == b't';
        let leads_elsewhere = !stat.is_file() && !is_probe()
            || names::is_any(name, &["alternates", "http-alternates"]);
        if is_hook || has_steps || leads_elsewhere {
            return self.hold(path);
        }
        if names::is(name, "commondir") {
            let is_of_a_worktree =
                path.ancestors().nth(2).is_some_and(|it| it.ends_with("worktrees"));
            let is_harmless =
                is_of_a_worktree && self.content(path).is_ok_and(|it| it == b"../..\n");
            return if is_harmless { Ok(Verdict::HarmlessNow) } else { self.hold(path) };
        }
        if !inert::is_config(path) {
            return Ok(Verdict::Harmless);
        }
        let harmless = match self.content(path) {
            Ok(content) => inert::config(&content),
            Err(error) if is_absent(&error) => None,
            Err(_) => Some(Vec::new()),
        };
        let Some(harmless) = harmless else { return Ok(Verdict::HarmlessNow) };
        self.hold(path)?;
        self.tree.write(path, stat.mode, &harmless)?;
        Ok(Verdict::HeldBack)
    }

    /// A `.git` file could lead the host's git, and the next run, to any repository of the user's.
    fn gitfile_is_harmless(&self, path: &Path, is_final: bool) -> bool {
        let Ok(content) = self.content(path) else { return false };
        let Some(target) = gitfile_target(&self.tree.path().join(path), &content) else {
            return false;
        };
        if self.rules.private_gits.iter().any(|git| target.starts_with(&**git) && target != **git) {
            // On the host it leads nowhere, or to what the user has made. The end gives it a home.
            return !is_final;
        }
        // Only through the folders above it, which are no links, and a `.git`, which holds none.
        let Ok(target) = target.strip_prefix(self.tree.path()) else { return false };
        let mut owners = path.ancestors().skip(2).map(|above| above.join(".git"));
        owners.any(|git| {
            target.starts_with(git.join("modules"))
                && self.tree.stat(&git).is_ok_and(|it| it.is_some_and(Stat::is_folder))
        })
    }

    /// Only the host can reach a file under a cover.
    fn follow_the_hosts_edit(&self, path: &Path, stat: Stat) -> io::Result<()> {
        if let Some(original) = self.originals.lock().get_mut(&Name::from(&path)) {
            *original = self.blobs.put(stat.mode, &self.content(path)?)?;
        }
        Ok(())
    }

    fn hold(&self, path: &Path) -> io::Result<Verdict> {
        let held = held_name(path.file_name().unwrap_or_default());
        match self.tree.forcing(path, || self.tree.rename(path, &held)) {
            Err(error) if is_absent(&error) => {}
            // The sandbox has put a folder in the way.
            Err(_) => self.tree.forcing(path, || self.tree.remove(path))?,
            Ok(()) => {}
        }
        Ok(Verdict::HeldBack)
    }

    fn content(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.tree.forcing(path, || self.tree.read(path, MAX_FILE))
    }

    /// As a folder that is not there, if the sandbox cannot reach it.
    fn open_folder(&self, folder: &Path) -> io::Result<OwnedFd> {
        let stat = self.tree.forcing(folder, || self.tree.stat(folder))?;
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

struct Sweep<'a> {
    inspector: &'a Inspector,
    until: i64,
    has_held: AtomicBool,
    failed: Mutex<Vec<(PathBuf, io::Error)>>,
}

impl Visitor for Sweep<'_> {
    fn enters(&self, _: &Path) -> bool {
        true
    }

    fn open(&self, _: &Tree, folder: &Path) -> io::Result<OwnedFd> {
        self.inspector.open_folder(folder)
    }

    fn listed(&self, folder: &Path, entries: &[Entry]) -> bool {
        for entry in self.inspector.before.changed_among(folder, entries) {
            if entry.stat.is_folder() || entry.stat.changed > self.until {
                continue;
            }
            let path = folder.join(&entry.name);
            match self.inspector.inspect(&path, entry.stat, true) {
                Ok(Verdict::HeldBack) => self.has_held.store(true, Ordering::Relaxed),
                Ok(_) => {}
                Err(error) => self.failed.lock().push((path, error)),
            }
        }
        true
    }
}

/// Where a `.git` file at the absolute `path` leads, if any steps up in it come first.
pub(super) fn gitfile_target(path: &Path, content: &[u8]) -> Option<PathBuf> {
    let text = content.strip_prefix(b"gitdir: ")?.strip_suffix(b"\n")?;
    if text.iter().any(u8::is_ascii_control) {
        return None;
    }
    let mut target = path.parent()?.to_owned();
    let mut parts = Path::new(OsStr::from_bytes(text)).components().peekable();
    while parts.next_if_eq(&Component::ParentDir).is_some() {
        target.pop();
    }
    parts.try_for_each(|part| (part != Component::ParentDir).then(|| target.push(part)))?;
    Some(target)
}

pub(super) fn held_name(name: &OsStr) -> OsString {
    let kept = &name.as_bytes()[..name.len().min(254 - HELD.len())];
    OsStr::from_bytes(&[b".", kept, HELD.as_bytes()].concat()).to_owned()
}

/// The path that a held file had.
pub(super) fn path_before_hold(held: &Path) -> Option<PathBuf> {
    let name = held.file_name()?.as_bytes().strip_prefix(b".")?.strip_suffix(HELD.as_bytes())?;
    let is_name = !matches!(name, b"" | b"." | b"..");
    is_name.then(|| held.with_file_name(OsStr::from_bytes(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gitfile_that_steps_up_from_what_may_be_a_link_leads_nowhere() {
        let target = |text: &str| gitfile_target("/w/sub/.git".as_ref(), text.as_bytes());
        assert_eq!(
            target("gitdir: ../.git/modules/sub\n").unwrap(),
            Path::new("/w/.git/modules/sub")
        );
        assert_eq!(target("gitdir: /elsewhere/.git\n").unwrap(), Path::new("/elsewhere/.git"));
        assert_eq!(target("gitdir: ../link/../.git/modules/sub\n"), None);
        assert_eq!(target("gitdir: ../.git/modules/..\r\n"), None);
    }

    #[test]
    fn a_held_name_gives_back_only_a_name_in_the_same_folder() {
        let held = Path::new("a").join(held_name(".envrc".as_ref()));
        assert_eq!(path_before_hold(&held).unwrap(), Path::new("a/.envrc"));
        assert_eq!(path_before_hold(&Path::new("a").join(held_name("..".as_ref()))), None);
    }
}
