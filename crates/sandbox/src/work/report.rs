//! The messages about a shared folder, at a run's start and at its end.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use super::git::{GitOutcome, SetAsideReason};
use super::history::{FileChange, FolderOutcome};
use super::survey::{Cover, MaskReason, Survey};
use super::text::{display_path, escape_for_terminal, join_truncated, shell_quote};
use crate::print_note;

/// Something that is held back.
pub(super) struct HeldItem {
    /// What `accept` takes.
    pub(super) name: String,
    pub(super) line: String,
    pub(super) what: HeldKind,
    /// Absolute, for a file.
    path: Option<PathBuf>,
}

/// By its position in the outcome.
pub(super) enum HeldKind {
    File(usize),
    Settings(usize),
    Ref(usize, usize),
}

/// The names are relative to `from`.
pub(super) fn print_masks(survey: &Survey, from: &Path) {
    let top = survey.tree.path();
    let is_empty = |path: &Path| top.join(path).read_dir().is_ok_and(|mut it| it.next().is_none());
    let kinds = [
        (MaskReason::Secret, "masked, as they hold secrets", "; --show PATH unmasks one"),
        (MaskReason::Gate, "masked, as they are a gate's", ""),
        (MaskReason::Socket, "masked, as they are the host's sockets or pipes", ""),
        (MaskReason::Unreadable, "masked, as they cannot be looked into", ""),
    ];
    for (kind, what, hint) in kinds {
        let paths = survey
            .covers
            .iter()
            .filter(|(path, cover)| **cover == Cover::Mask(kind) && !is_empty(path));
        let names = join_truncated(
            paths.map(|(path, _)| display_path(&path_from(&top.join(path), from))),
            ", ",
        );
        if !names.is_empty() {
            print_note(format_args!("{what}: {names}{hint}"));
        }
    }
}

/// For masked files.
pub(super) fn print_tracked<'p>(paths: impl Iterator<Item = &'p PathBuf>, from: &Path) {
    let names = join_truncated(paths.map(|path| display_path(&path_from(path, from))), ", ");
    if !names.is_empty() {
        print_note(format_args!(
            "git has these too, and its history shows them to the sandbox: {names}"
        ));
    }
}

pub(super) fn print_report(id: &str, outcomes: &[FolderOutcome]) {
    let id = shell_quote(id);
    for outcome in outcomes {
        let changes: Vec<&FileChange> =
            outcome.changes.iter().filter(|it| it.is_listed()).collect();
        if !changes.is_empty() {
            let files = count(changes.len(), "file");
            print_note(format_args!(
                "{files} changed in {}:\n  {}",
                outcome.folder,
                join_truncated(lines_for(&changes, outcome).into_iter(), "\n  ")
            ));
        }
        let notes = join_truncated(notes(outcome), "\nportcullis: ");
        if !notes.is_empty() {
            print_note(notes);
        }
        if !changes.is_empty() || outcome.git.iter().any(|it| !it.refs.is_empty()) {
            print_note(format_args!(
                "`portcullis diff {id}` shows the changes, and `portcullis undo {id}` takes them back"
            ));
        }
        let held = held(outcome);
        if let Some(first) = held.first() {
            print_note(format_args!(
                "held back, as the host would act on them by itself:\n  {}\nportcullis: read them with `portcullis diff {id}`, \
                 and take one with `portcullis accept --run {id} -- {}`",
                join_truncated(held.iter().map(|it| it.line.clone()), "\n  "),
                shell_quote(&first.name)
            ));
        }
    }
}

/// A new folder with a `.gitignore` of its own is most often a tool's cache, and gets one line at the end.
fn lines_for(changes: &[&FileChange], outcome: &FolderOutcome) -> Vec<String> {
    let added: HashSet<&Path> =
        outcome.changes.iter().filter(|it| it.before.is_none()).map(|it| &*it.path).collect();
    let is_cache = |it: &&Path| added.contains(it) && added.contains(&*it.join(".gitignore"));
    let mut caches = BTreeMap::<&Path, usize>::new();
    let mut lines = Vec::new();
    for change in changes {
        let line = || format!("{:<9} {}", change.verb(), change.path);
        if !change.can_be_undone() {
            lines.push(line() + " (no copy is kept, so undo leaves it)");
        } else if let Some(cache) = change.path.ancestors().filter(is_cache).last() {
            *caches.entry(cache).or_default() += 1;
        } else {
            lines.push(line());
        }
    }
    for (cache, files) in caches {
        lines.push(format!("added     {}/ ({})", display_path(cache), count(files, "file")));
    }
    lines
}

/// All but the files that changed and what is held back.
pub(super) fn notes(outcome: &FolderOutcome) -> Vec<String> {
    let mut notes = outcome.notes.clone();
    if outcome.ignored > 0 {
        notes.push(format!(
            "{} changed, which diff and undo do not cover",
            count(outcome.ignored, "ignored file")
        ));
    }
    for git in &outcome.git {
        let place =
            place_of(git, &outcome.folder).map_or("git".into(), |it| format!("git in {it}"));
        let mut lines = git.notes.clone();
        for change in &git.refs {
            let name = change.display_name();
            let now = change.after.as_deref();
            lines.push(match now.map(|it| (it.strip_prefix("ref: "), it)) {
                Some((Some(branch), _)) => {
                    format!("now on {}", escape_for_terminal(branch.as_bytes(), ""))
                }
                Some((None, commit)) => format!("{name} is now {commit:.12}"),
                None => format!("{name} is deleted"),
            });
        }
        for aside in &git.aside {
            let why = match &aside.reason {
                SetAsideReason::Touches(_) => continue,
                SetAsideReason::MovedOnBothSides => "moved on the host too",
                SetAsideReason::CheckedOutElsewhere => "is checked out in another worktree",
                SetAsideReason::TagExists => "exists already",
                SetAsideReason::OddName => "has a name that a shell's prompt might run",
                SetAsideReason::Refused(why) => &format!("could not be moved ({why})"),
            };
            let kept_as = escape_for_terminal(aside.kept_as.as_bytes(), "");
            lines.push(format!(
                "{} {why}, so the sandbox's is at {kept_as}",
                aside.change.display_name()
            ));
        }
        if git.stashes > 0 {
            lines.push(format!("{} added to the stash", count(git.stashes, "change")));
        }
        if git.refs.is_empty() && git.staged() > 0 {
            lines.push(format!("{} changed in the index", count(git.staged(), "file")));
        }
        notes.extend(lines.into_iter().map(|line| format!("{place}: {line}")));
    }
    notes
}

pub(super) fn held(outcome: &FolderOutcome) -> Vec<HeldItem> {
    let file = |path: PathBuf, verb: &str, what| {
        let name = display_path(&path_from(&path, &outcome.folder));
        HeldItem { line: format!("{verb:<9} {name}"), name, what, path: Some(path) }
    };
    let files = outcome.held.iter().enumerate();
    let mut items: Vec<HeldItem> = files
        .map(|(position, it)| {
            file(it.top.join(&*it.change.path), it.change.verb(), HeldKind::File(position))
        })
        .collect();
    for (repository, git) in outcome.git.iter().enumerate() {
        if !git.settings.is_empty() {
            let mut item = file(
                git.location.top.join(".git/config"),
                "modified",
                HeldKind::Settings(repository),
            );
            let keys = git
                .settings
                .iter()
                .map(|(key, _)| format!("{:.60}", escape_for_terminal(key.as_bytes(), "")));
            item.line = format!("{} ({})", item.line, join_truncated(keys, ", "));
            items.push(item);
        }
        for (position, aside) in git.aside.iter().enumerate() {
            let SetAsideReason::Touches(path) = &aside.reason else { continue };
            let prefix = place_of(git, &outcome.folder).map(|it| it + ":").unwrap_or_default();
            let name = prefix + &aside.change.display_name();
            let kept_as = escape_for_terminal(aside.kept_as.as_bytes(), "");
            let line =
                format!("{:<9} {name} (they change {path}, and wait at {kept_as})", "commits");
            items.push(HeldItem {
                name,
                line,
                what: HeldKind::Ref(repository, position),
                path: None,
            });
        }
    }
    items
}

impl HeldItem {
    /// As it was listed, or a file by any path to it.
    pub(super) fn is_named(&self, name: &str) -> bool {
        self.name == name
            || self.name.strip_prefix("refs/heads/") == Some(name)
            || self.path.is_some() && std::path::absolute(name).ok() == self.path
    }
}

/// `None` for the folder's own repository.
fn place_of(git: &GitOutcome, folder: &Path) -> Option<String> {
    (!folder.starts_with(&*git.location.top))
        .then(|| display_path(&path_from(&git.location.top, folder)))
}

/// Relative if it lies in `folder`.
pub(super) fn path_from(path: &Path, folder: &Path) -> PathBuf {
    path.strip_prefix(folder).unwrap_or(path).components().collect()
}

pub(super) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
