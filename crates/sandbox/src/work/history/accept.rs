//! `portcullis accept`.

use anyhow::{Context as _, bail, ensure};

use super::undo::{matches_version, put};
use super::{Blobs, FolderOutcome, HeldChange, Journal};
use crate::print_note;
use crate::work::guard::held_name;
use crate::work::report::{self, HeldKind};
use crate::work::text::{display_path, join_truncated};
use crate::work::tree::Tree;

/// Returns the host changes that were held back, each by the name that the run's end gave it.
pub fn accept(id: Option<&str>, names: &[String]) -> anyhow::Result<()> {
    let (journal, mut outcomes) = Journal::find(id)?;
    let all = |outcomes: &[FolderOutcome]| {
        let of_each = outcomes.iter().map(report::held).enumerate();
        of_each
            .flat_map(|(folder, held)| held.into_iter().map(move |it| (folder, it)))
            .collect::<Vec<_>>()
    };
    let held = all(&outcomes);
    if let Some(unknown) = names.iter().find(|name| !held.iter().any(|(_, it)| it.is_named(name))) {
        let id = &journal.info.id;
        let unknown = display_path(unknown.as_ref());
        ensure!(!held.is_empty(), "the run {id} has nothing that is held back");
        bail!(
            "the run {id} has not held back {unknown}, but: {}",
            join_truncated(held.into_iter().map(|(_, it)| it.name), ", ")
        );
    }
    for name in names {
        let Some((folder, item)) = all(&outcomes).into_iter().find(|(_, it)| it.is_named(name))
        else {
            continue;
        };
        let outcome = &mut outcomes[folder];
        let accepted = match item.what {
            HeldKind::File(position) => accept_file(outcome, position, &journal.blobs),
            HeldKind::Settings(repository) => {
                outcome.git[repository].accept_settings(&journal.writable())
            }
            HeldKind::Ref(repository, position) => {
                outcome.git[repository].accept_ref(position, &journal.writable())
            }
        };
        journal.update(&outcomes)?;
        accepted.with_context(|| format!("cannot accept {}", item.name))?;
        print_note(format_args!("accepted {}", item.name));
    }
    Ok(())
}

/// It is then one of the run's changes, which `undo` takes back.
fn accept_file(outcome: &mut FolderOutcome, position: usize, blobs: &Blobs) -> anyhow::Result<()> {
    let HeldChange { top, change } = &outcome.held[position];
    let tree = Tree::open(top)?;
    ensure!(
        matches_version(&tree, change, &change.before),
        "it was edited since; `portcullis diff` shows the sandbox's change"
    );
    match &change.after {
        Some(after) if blobs.has(after) => put(&tree, change, after, blobs)?,
        Some(_) => {
            let name = change.path.file_name().unwrap_or_default();
            tree.rename(&change.path.with_file_name(held_name(name)), name)
                .context("there is no copy of it")?;
        }
        None => tree.remove(&change.path)?,
    }
    let HeldChange { top, change } = outcome.held.remove(position);
    if top == outcome.folder {
        let place = outcome.changes.partition_point(|it| it.path < change.path);
        outcome.changes.insert(place, change);
    }
    Ok(())
}
