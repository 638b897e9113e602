//! After a sandbox has died: makes its folders safe, brings its git work home, and records what changed.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::folder::{Folder, Start};
use super::git::{GitOutcome, Private};
use super::guard::{gitfile_target, path_before_hold};
use super::history::{
    Blobs, Change, Changes, Held, History, Ignores, Journal, MAX_FILE, Outcome, is_finished,
};
use super::mounts::Copied;
use super::report;
use super::text::{Name, shown};
use super::tree::{Stat, Tree};
use super::walk::{Listing, walk};
use crate::say;

/// How long after a keeper's last sign of life its sandbox may still have written, in nanoseconds.
const AFTERLIFE: i64 = 3_000_000_000;
/// Of the files in one copy.
const MAX_HELD: usize = 10_000;

/// Changes after the time `until` are not the sandbox's.
pub(super) fn finish(
    history: &History,
    journal: &Journal,
    folders: &[Folder],
    until: i64,
) -> anyhow::Result<Vec<Outcome>> {
    let mut outcomes = Vec::new();
    let mut is_all_home = true;
    for folder in folders {
        let Folder { start, inspector, .. } = folder;
        let tree = &inspector.tree;
        let mut outcome = Outcome { folder: start.path.clone(), ..Outcome::default() };
        adopt_submodules(folder, &mut outcome.notes);
        let (mut listing, failed) = inspector.sweep(until);
        outcome.notes.extend(
            failed.iter().map(|(path, why)| format!("cannot check {}: {why}", shown(path))),
        );
        outcome.held = collect_held(folder, &listing, &journal.blobs);
        if !outcome.held.is_empty() {
            listing = inspector.sweep(until).0;
        }
        for copied in &start.copies {
            outcome.held.extend(changes_to_copy(copied, start, &journal.blobs)?);
        }

        let writable = journal.writable();
        let store = history.snapshot_of(&start.path);
        let repositories = start.gits.iter().map(|it| &it.location).collect();
        let changes = Changes {
            tree,
            before: &inspector.before,
            store: &store,
            blobs: &journal.blobs,
            repositories,
            writable: &writable,
        };
        let is_ours = |path: &Path, now: Option<Stat>| {
            // For a file that is gone, the folder's time is all that we have.
            let nearest = || path.ancestors().skip(1).find_map(|it| tree.stat(it).ok()?);
            let is_in_time =
                until == i64::MAX || now.or_else(nearest).is_some_and(|it| it.changed <= until);
            is_in_time
                && !now.is_some_and(|it| start.rules.is_covered(path, it))
                && !start.rules.masked.contains(&Name::from(&path))
                && !start.own_files.contains(&Name::from(&path))
        };
        (outcome.changes, outcome.ignored) =
            changes.find(&listing, Ignores::new(tree, &start.excludes), is_ours);

        for private in &start.gits {
            match bring_home(private, start, journal, &mut outcome.held) {
                Ok(git) => outcome.git.push(git),
                Err(error) => {
                    is_all_home = false;
                    outcome.notes.push(format!(
                        "cannot bring the git work in {} home: {error:#}. It stays in {}, whose config and hooks are the sandbox's",
                        private.location.top,
                        shown(&private.git_dir())
                    ));
                }
            }
        }
        outcomes.push(outcome);
    }
    journal.finish(&outcomes, !is_all_home)?;
    Ok(outcomes)
}

/// A keeper that was killed has left its journal unfinished, and unlocked.
pub(super) fn finish_killed_runs(history: &History) {
    for folder in history.journals().into_iter().rev().filter(|it| !is_finished(it)) {
        let Ok(Some(journal)) = Journal::try_open(&folder) else { continue };
        if let Err(error) = finish_one(history, &journal) {
            say(format_args!(
                "cannot finish the run {}, which was killed: {error:#}",
                journal.about.id
            ));
        }
    }
}

fn finish_one(history: &History, journal: &Journal) -> anyhow::Result<()> {
    if is_finished(&journal.folder) {
        return Ok(());
    }
    let Some(mut starts) = journal.start::<Vec<Start>>()? else { return Ok(journal.discard()?) };
    starts.retain(|it| it.path.is_dir());
    let folders: anyhow::Result<Vec<Folder>> =
        starts.into_iter().map(|it| Folder::reopen(it, journal)).collect();
    let outcomes = finish(history, journal, &folders?, journal.last_pulse()? + AFTERLIFE)?;
    say(format_args!("the run {} was killed, and is finished now", journal.about.id));
    report::tell(&journal.about.id, &outcomes);
    Ok(())
}

fn bring_home(
    private: &Private,
    start: &Start,
    journal: &Journal,
    held: &mut Vec<Held>,
) -> anyhow::Result<GitOutcome> {
    let is_guarded = |path: &Path, has_content| match path.strip_prefix(&*start.path) {
        Ok(path) => start.rules.guards_in_commits(path, has_content),
        // The sandbox was given only a part of the repository.
        Err(_) => true,
    };
    let outcome = private.bring_home(&journal.about.id, &journal.writable(), &is_guarded)?;
    let tree = Tree::open(&private.git_dir())?;
    let host = Tree::open(&private.location.common_dir)?;
    let hooks = walk(&tree, "hooks".as_ref(), &|it: &Path| it == Path::new("hooks"));
    for (path, _) in hooks.entries().filter(|(_, stat)| stat.is_file()).take(100) {
        let after = Change::side(&tree, &path, &journal.blobs);
        let change =
            Change { before: Change::side(&host, &path, &journal.blobs), path: Name(path), after };
        held.push(Held { top: private.location.common_dir.clone(), change });
    }
    Ok(outcome)
}

/// Takes the files that were held back out of the folder.
fn collect_held(folder: &Folder, listing: &Listing, blobs: &Blobs) -> Vec<Held> {
    let inspector = &folder.inspector;
    let tree = &inspector.tree;
    let mut held = Vec::new();
    for (parent, entries) in &listing.folders {
        for entry in
            inspector.before.changed_among(parent, entries).filter(|it| !it.stat.is_folder())
        {
            let place = parent.join(&entry.name);
            let Some(path) = path_before_hold(&place) else { continue };
            let after = Change::side(tree, &place, blobs);
            // One of which there is no copy stays, under its harmless name.
            if after.as_ref().is_some_and(|it| blobs.has(it)) || !entry.stat.is_file() {
                let _ = tree.forcing(&place, || tree.remove(&place));
            }
            let new_folders = parent
                .ancestors()
                .take_while(|it| it.parent().is_some() && inspector.before.stat(it).is_none());
            new_folders.take_while(|it| tree.remove(it).is_ok()).for_each(drop);
            // The host may have put a secret there, which took the mask off.
            let is_masked = folder.start.rules.masked.contains(&Name::from(&path));
            let before = if is_masked { None } else { Change::side(tree, &path, blobs) };
            held.push(Held {
                top: folder.start.path.clone(),
                change: Change { path: Name(path), before, after },
            });
        }
    }
    held.sort_by(|a, b| a.change.path.cmp(&b.change.path));
    held
}

fn changes_to_copy(copied: &Copied, start: &Start, blobs: &Blobs) -> std::io::Result<Vec<Held>> {
    let tree = Tree::open(&copied.place)?;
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
        let after = Change::side(&tree, &path, blobs).filter(|it| !it.is_folder());
        let path = Name(path);
        Change { before: copied.files.get(&path).cloned(), path, after }
    };
    let changes = paths.into_iter().map(change).filter(|it| it.before != it.after);
    Ok(changes.map(|change| Held { top: start.path.clone(), change }).collect())
}

/// A submodule that the sandbox has cloned has its git directory in the sandbox's own, which is about
/// to go. It moves into the submodule, where the sweep treats it as any repository of the sandbox's.
fn adopt_submodules(folder: &Folder, notes: &mut Vec<String>) {
    let Folder { start, inspector, .. } = folder;
    let tree = &inspector.tree;
    let privates = start.gits.iter().zip(&start.rules.private_gits);
    let privates: Vec<_> =
        privates.filter(|(private, _)| private.git_dir().join("modules").exists()).collect();
    if privates.is_empty() {
        return;
    }
    let listing = walk(tree, "".as_ref(), &|it: &Path| !it.ends_with(".git"));
    let mut adopted = HashSet::new();
    for (path, stat) in
        listing.entries().filter(|(path, stat)| path.ends_with(".git") && stat.is_file())
    {
        let content = tree.read(&path, 4096).ok().filter(|_| !start.rules.is_covered(&path, stat));
        let Some(target) = content.and_then(|it| gitfile_target(&start.path.join(&path), &it))
        else {
            continue;
        };
        let found = privates
            .iter()
            .find_map(|(private, inside)| Some((private, target.strip_prefix(&***inside).ok()?)));
        let Some((private, module)) = found.filter(|(_, module)| module.starts_with("modules"))
        else {
            continue;
        };
        if adopted.insert(target.clone())
            && let Err(error) = copy_module(&private.git_dir(), module, tree, &path)
        {
            notes.push(format!("cannot keep the repository of {}: {error}", shown(&path)));
        }
    }
}

fn copy_module(git_dir: &Path, module: &Path, tree: &Tree, dot_git: &Path) -> anyhow::Result<()> {
    let from = Tree::open(git_dir)?;
    let is_wanted = |it: &Path| it != module.join("modules") && it != module.join("hooks");
    let listing = super::git::list_within_bound(&from, module, is_wanted)?;
    if listing.stat(&module.join("HEAD")).is_none() {
        return Ok(());
    }
    tree.remove(dot_git)?;
    for (path, stat) in listing.entries() {
        let below = path.strip_prefix(module).unwrap_or(&path);
        let copy = dot_git.join(below);
        if stat.is_folder() {
            tree.make_folder(&copy)?;
        } else if stat.is_file() && super::git::inert::is_config(below) {
            let config = from.read(&path, MAX_FILE)?;
            tree.write(&copy, 0o100644, &super::git::inert::config(&config).unwrap_or(config))?;
        } else if stat.is_file() && !below.ends_with("commondir") && !below.ends_with("alternates")
        {
            tree.write_from(&copy, stat.mode & 0o666, from.file(&path)?)?;
        }
    }
    Ok(())
}
