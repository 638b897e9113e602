//! Collects the changes that were held back, for `accept`.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::folder::{Folder, StartState};
use super::git::PrivateGitDir;
use super::guard::{gitfile_target, path_before_hold};
use super::history::{Blobs, FileChange, FileVersion, HeldChange};
use super::mounts::CopiedPath;
use super::text::RawPath;
use super::tree::{Stat, Tree};
use super::walk::{TreeListing, walk};

/// Of the files in one copy, and of one repository's hooks.
const MAX_HELD: usize = 10_000;

/// Takes the files that were held back out of the folder.
pub(super) fn new_files(folder: &Folder, listing: &TreeListing, blobs: &Blobs) -> Vec<HeldChange> {
    let inspector = &folder.inspector;
    let tree = &inspector.tree;
    let mut held = Vec::new();
    for (parent, entries) in &listing.folders {
        for entry in
            inspector.before.changed_among(parent, entries).filter(|it| !it.stat.is_folder())
        {
            let held_path = parent.join(&entry.name);
            let Some(path) = path_before_hold(&held_path) else { continue };
            // The host may have put a secret there, which took the mask off. It gets no copy.
            let is_masked = folder.start.rules.masked.contains(&RawPath::from(&path));
            let after = if is_masked {
                Some(FileVersion::unread(entry.stat.mode))
            } else {
                FileChange::side(tree, &held_path, blobs)
            };
            let target = tree
                .read(&held_path, 4096)
                .ok()
                .and_then(|it| gitfile_target(&tree.path().join(&path), &it));
            // One of which there is no copy stays, under its harmless name.
            if after.as_ref().is_some_and(|it| blobs.has(it)) || !entry.stat.is_file() {
                let _ = tree.retry_with_chmod(&held_path, || tree.remove(&held_path));
            }
            let new_folders = parent
                .ancestors()
                .take_while(|it| it.parent().is_some() && inspector.before.stat(it).is_none());
            for new_folder in new_folders {
                if tree.remove(new_folder).is_err() {
                    break;
                }
            }
            // A worktree of the sandbox's own git directory, which is about to go.
            let private_gits = &folder.start.rules.private_gits;
            if let Some(target) = target
                && private_gits.iter().any(|git| target.starts_with(git.join("worktrees")))
            {
                continue;
            }
            let before = if is_masked { None } else { FileChange::side(tree, &path, blobs) };
            held.push(HeldChange {
                top: folder.start.path.clone(),
                change: FileChange { path: RawPath(path), before, after },
            });
        }
    }
    held.sort_by(|a, b| a.change.path.cmp(&b.change.path));
    held
}

pub(super) fn changes_to_copy(
    copied: &CopiedPath,
    start: &StartState,
    blobs: &Blobs,
) -> io::Result<Vec<HeldChange>> {
    let tree = Tree::open(&copied.copy_dir)?;
    let open = |folder: &Path| tree.change_mode(folder, |mode| mode | 0o700).is_ok();
    let mut paths: BTreeSet<PathBuf> = copied.files.keys().map(|it| it.0.clone()).collect();
    if tree.stat(&copied.path)?.is_some_and(Stat::is_folder) {
        let listing = walk(&tree, &copied.path, &open);
        paths.extend(
            listing
                .entries()
                .filter(|(_, it)| it.is_file() || it.is_link())
                .map(|it| it.0)
                .take(MAX_HELD),
        );
    }
    let change = |path: PathBuf| {
        let after = FileChange::side(&tree, &path, blobs).filter(|it| !it.is_folder());
        let path = RawPath(path);
        FileChange { before: copied.files.get(&path).cloned(), path, after }
    };
    let changes = paths.into_iter().map(change).filter(|it| it.before != it.after);
    Ok(changes.map(|change| HeldChange { top: start.path.clone(), change }).collect())
}

pub(super) fn hooks(private: &PrivateGitDir, blobs: &Blobs) -> io::Result<Vec<HeldChange>> {
    let top = &private.location.common_dir;
    let own = Tree::open(&private.git_dir())?;
    let host = Tree::open(top)?;
    let listing = walk(&own, "hooks".as_ref(), &|it: &Path| it == Path::new("hooks"));
    let hooks = listing.entries().filter(|(_, stat)| stat.is_file()).take(MAX_HELD);
    let held = hooks.map(|(path, _)| {
        let before = FileChange::side(&host, &path, blobs);
        let after = FileChange::side(&own, &path, blobs);
        HeldChange { top: top.clone(), change: FileChange { path: RawPath(path), before, after } }
    });
    Ok(held.collect())
}
