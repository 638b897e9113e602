//! After a sandbox has died: makes its folders safe, brings its git work home, and records what changed.

use std::path::{Path, PathBuf};

use super::folder::{Folder, Start};
use super::git::{self, Private};
use super::history::{Changes, History, Ignores, Journal, Outcome, is_finished};
use super::text::{Name, shown};
use super::tree::Stat;
use super::walk::Listing;
use super::{guard, held_back, report, submodules};
use crate::say;

/// How long after a keeper's last sign of life its sandbox may still have written, in nanoseconds.
const AFTERLIFE: i64 = 3_000_000_000;

/// For a run that was killed, changes after the time `until` are not the sandbox's.
///
/// Each step is taken whatever has failed before it, and a failure becomes a note.
pub(super) fn finish(
    history: &History,
    journal: &Journal,
    folders: &[Folder],
    until: Option<i64>,
) -> Vec<Outcome> {
    let mut outcomes = Vec::new();
    let mut is_all_home = true;
    for folder in folders {
        let start = &folder.start;
        let mut outcome = Outcome { folder: start.path.clone(), ..Outcome::default() };
        let listing = make_safe(folder, journal, until, &mut outcome);
        compare(folder, &listing, history, journal, until, &mut outcome);
        super::drop_later(listing);
        for private in &start.gits {
            if let Err(error) = bring_home(private, start, journal, &mut outcome) {
                is_all_home = false;
                outcome.notes.push(format!(
                    "cannot bring all the git work in {} home: {error:#}. It stays in {}, whose config and hooks are the sandbox's",
                    private.location.top,
                    shown(&private.git_dir())
                ));
            }
        }
        // Another run may have its mask on them, and a gate may have moved in.
        let overlaps =
            |other: &PathBuf| other.starts_with(&*start.path) || start.path.starts_with(other);
        if !start.made.is_empty() && !history.folders_in_use(&journal.folder).iter().any(overlaps) {
            for path in &start.made {
                let _ = folder.inspector.tree.remove(path);
            }
        }
        outcomes.push(outcome);
    }
    if let Err(error) = journal.finish(&outcomes, !is_all_home) {
        say(format_args!("cannot record what the sandbox changed: {error:#}"));
    }
    outcomes
}

/// Gives the folder as it is then.
fn make_safe(
    folder: &Folder,
    journal: &Journal,
    until: Option<i64>,
    outcome: &mut Outcome,
) -> Listing {
    outcome.notes = submodules::adopt(folder);
    let (mut listing, failed) = guard::sweep(&folder.inspector, until);
    for (path, why) in failed {
        outcome.notes.push(format!("cannot check {}: {why}", shown(&path)));
    }
    outcome.held = held_back::new_files(folder, &listing, &journal.blobs);
    if !outcome.held.is_empty() {
        listing = guard::list(&folder.inspector);
    }
    for copied in &folder.start.copies {
        match held_back::changes_to_copy(copied, &folder.start, &journal.blobs) {
            Ok(held) => outcome.held.extend(held),
            Err(error) => {
                outcome.notes.push(format!("cannot read the copy of {}: {error}", copied.path))
            }
        }
    }
    listing
}

fn compare(
    folder: &Folder,
    listing: &Listing,
    history: &History,
    journal: &Journal,
    until: Option<i64>,
    outcome: &mut Outcome,
) {
    let Folder { start, inspector, .. } = folder;
    let tree = &inspector.tree;
    let changes = Changes {
        tree,
        before: &inspector.before,
        store: &history.snapshot_of(&start.path),
        blobs: &journal.blobs,
        repositories: start.gits.iter().map(|it| &it.location).collect(),
        writable: &journal.writable(),
    };
    let is_the_sandboxs = |path: &Path, now: Option<Stat>| {
        // For a file that is gone, the folder's time is all that we have.
        let nearest = || path.ancestors().skip(1).find_map(|it| tree.stat(it).ok()?);
        let is_late = |until| now.or_else(nearest).is_none_or(|it| it.changed > until);
        let name = Name::from(&path);
        let is_covered = start.rules.masked.contains(&name)
            || now.is_some_and(|it| start.rules.is_covered(path, it));
        let is_our_own = start.own_files.contains(&name) || start.made.contains(&name);
        !until.is_some_and(is_late) && !is_covered && !is_our_own
    };
    let (found, ignored) =
        changes.find(listing, Ignores::new(tree, &start.excludes), is_the_sandboxs);
    outcome.changes = found;
    outcome.ignored = ignored;
}

fn bring_home(
    private: &Private,
    start: &Start,
    journal: &Journal,
    outcome: &mut Outcome,
) -> anyhow::Result<()> {
    let is_guarded = |path: &Path, is_link| match path.strip_prefix(&*start.path) {
        Ok(path) => start.rules.guards_in_commits(path, is_link),
        // The sandbox was given only a part of the repository.
        Err(_) => true,
    };
    let git = git::bring_home(private, &journal.about.id, &journal.writable(), &is_guarded)?;
    let is_partial = git.is_partial;
    outcome.git.push(git);
    outcome.held.extend(held_back::hooks(private, &journal.blobs)?);
    anyhow::ensure!(!is_partial, "see the notes on it");
    Ok(())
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
    let outcomes = finish(history, journal, &folders?, Some(journal.last_pulse()? + AFTERLIFE));
    say(format_args!("the run {} was killed, and is finished now", journal.about.id));
    report::tell(&journal.about.id, &outcomes);
    Ok(())
}
