//! `portcullis undo`.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use super::{Blobs, FileChange, FileVersion, FolderOutcome, Journal, MAX_FILE};
use crate::print_note;
use crate::work::text::{display_path, join_truncated};
use crate::work::tree::Tree;
use crate::work::walk::walk;

/// Returns whether it took everything back. What it had to leave can be tried again.
pub fn undo(id: Option<&str>) -> anyhow::Result<bool> {
    let (journal, mut outcomes) = Journal::find(id)?;
    let mut left = Vec::new();
    let mut undone = 0;
    for outcome in &mut outcomes {
        undone += undo_files(outcome, &journal.blobs, &mut left)?;
        for git in outcome.git.iter_mut().rev() {
            let moved = git.refs.len();
            left.extend(git.undo(&journal.writable())?);
            if moved > git.refs.len() {
                print_note(format_args!(
                    "moved the refs of {} back; the run's commits stay under {}/",
                    git.location.top, git.prefix
                ));
            }
        }
    }
    journal.update(&outcomes)?;
    print_note(format_args!(
        "took back {} of the run {}",
        crate::work::report::count(undone, "changed file"),
        journal.info.id
    ));
    if !left.is_empty() {
        print_note(format_args!(
            "left as it is:\n  {}",
            join_truncated(left.iter().cloned(), "\n  ")
        ));
    }
    Ok(left.is_empty())
}

/// The changes stay on record, so that `diff` can still show what was taken back.
fn undo_files(
    outcome: &FolderOutcome,
    blobs: &Blobs,
    left: &mut Vec<String>,
) -> anyhow::Result<usize> {
    let tree = Tree::open(&outcome.folder)
        .map_err(|error| anyhow::anyhow!("cannot use {}: {error}", outcome.folder))?;
    let kept = repositories_to_keep(&tree, outcome);
    left.extend(kept.iter().map(|(top, why)| {
        format!("the new repository {}, {why}", display_path(&tree.path().join(top)))
    }));
    let mut due = Vec::new();
    for change in outcome.changes.iter().filter(|it| !matches_version(&tree, it, &it.before)) {
        if change.before.is_none() && kept.iter().any(|(top, _)| change.path.starts_with(top)) {
            continue;
        }
        let has_copy =
            change.before.as_ref().is_none_or(|it| it.is_folder() || blobs.get(it).is_ok());
        if !change.can_be_undone() || !has_copy {
            left.push(format!("{}, of which there is no copy", change.path));
        } else if matches_version(&tree, change, &change.after) || is_an_index(&change.path) {
            due.push(change);
        } else if change.before.iter().chain(&change.after).any(|it| !it.is_folder()) {
            left.push(format!("{}, which was edited since", change.path));
        }
    }
    let mut failed = Vec::new();
    // Files go before their folders, and come back after them.
    for change in due.iter().rev() {
        let is_folder = |side: &Option<FileVersion>| side.as_ref().map(FileVersion::is_folder);
        if change.after.is_some() && is_folder(&change.before) != is_folder(&change.after) {
            match tree.retry_with_chmod(&change.path, || tree.remove(&change.path)) {
                // It holds ignored files, or later ones.
                Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {}
                Err(error) => failed.push((change, error)),
                Ok(()) => {}
            }
        }
    }
    for change in &due {
        let Some(before) = &change.before else { continue };
        let restored = tree.retry_with_chmod(&change.path, || put(&tree, change, before, blobs));
        if let Err(error) = restored {
            failed.push((change, error));
        }
    }
    left.extend(
        failed.iter().map(|(change, error)| format!("{}: {error}", display_path(&change.path))),
    );
    Ok(due.iter().filter(|it| it.is_listed()).count().saturating_sub(failed.len()))
}

/// The tops of those that the run made and that cannot go whole, with the reason. Half of one is of no use.
fn repositories_to_keep<'o>(
    tree: &Tree,
    outcome: &'o FolderOutcome,
) -> Vec<(&'o Path, &'static str)> {
    let changes: HashMap<&Path, &FileChange> =
        outcome.changes.iter().map(|it| (&*it.path, it)).collect();
    let why_keep = |path: &Path| match changes.get(path) {
        _ if is_an_index(path) => None,
        Some(change) if !change.can_be_undone() => Some("with a file of which there is no copy"),
        Some(change) if matches_version(tree, change, &change.after) => None,
        _ => Some("which was used since"),
    };
    let git_dirs = outcome.changes.iter().map(|it| &*it.path).filter(|it| it.ends_with(".git"));
    let kept = git_dirs.filter_map(|git_dir| {
        let listing = walk(tree, git_dir, &|_: &Path| true);
        let mut files = listing.entries().filter(|(_, stat)| !stat.is_folder());
        Some((git_dir.parent()?, files.find_map(|(path, _)| why_keep(&path))?))
    });
    kept.collect()
}

/// A mere `git status` rewrites it.
fn is_an_index(path: &Path) -> bool {
    path.ends_with(".git/index")
}

pub(super) fn put(
    tree: &Tree,
    change: &FileChange,
    version: &FileVersion,
    blobs: &Blobs,
) -> io::Result<()> {
    if version.is_folder() {
        tree.make_folder(&change.path)?;
        return tree.change_mode(&change.path, |_| version.mode);
    }
    tree.write(&change.path, version.mode, &blobs.get(version)?)
}

pub(super) fn matches_version(
    tree: &Tree,
    change: &FileChange,
    side: &Option<FileVersion>,
) -> bool {
    let path = &*change.path;
    match (tree.retry_with_chmod(path, || tree.stat(path)), side) {
        (Ok(None), None) => true,
        (Ok(Some(stat)), Some(version)) if version.is_folder() => stat.mode == version.mode,
        (Ok(Some(stat)), Some(version)) => {
            tree.read(path, MAX_FILE).is_ok_and(|it| version.is(stat.mode, &it))
        }
        _ => false,
    }
}
