//! What a sandbox has changed in its git directory, read as plain files.

use std::collections::BTreeSet;

use super::index::IndexChange;
use super::outcome::RefChange;
use super::{PrivateGitDir, refs};
use crate::work::tree::Tree;

pub(super) struct PendingChanges {
    pub(super) refs: Vec<RefChange>,
    pub(super) head: Option<RefChange>,
    pub(super) stashes: Vec<(String, String)>,
    pub(super) merging: Vec<String>,
    pub(super) index: Vec<IndexChange>,
}

impl PendingChanges {
    /// All but the index, which takes git to read.
    pub(super) fn read(private: &PrivateGitDir, tree: &Tree) -> Self {
        let now = refs::of_sandbox(tree);
        let names: BTreeSet<&String> = now.keys().chain(private.refs.keys()).collect();
        let change = |name: &String| RefChange {
            name: name.clone(),
            before: private.refs.get(name).cloned(),
            after: now.get(name).cloned(),
        };
        let head = refs::head_of_sandbox(tree).filter(|head| *head != private.head);
        Self {
            refs: names.into_iter().map(change).filter(|it| it.before != it.after).collect(),
            head: head.map(|head| RefChange {
                name: "HEAD".into(),
                before: Some(private.head.clone()),
                after: Some(head),
            }),
            stashes: refs::stashes(tree)
                .into_iter()
                .filter(|(id, _)| !private.stashes.contains(id))
                .collect(),
            merging: refs::merging(tree),
            index: Vec::new(),
        }
    }

    pub(super) fn forget(&mut self, commits: &BTreeSet<String>) {
        let is_lost =
            |change: &RefChange| change.after.as_ref().is_some_and(|it| commits.contains(it));
        let lost: Vec<RefChange> = self.refs.extract_if(.., |it| is_lost(it)).collect();
        let is_on = |head: &RefChange, branch: &RefChange| {
            head.after == Some(format!("{}{}", refs::SYMBOLIC, branch.name))
        };
        self.head.take_if(|head| is_lost(head) || lost.iter().any(|branch| is_on(head, branch)));
        self.stashes.retain(|(id, _)| !commits.contains(id));
        self.merging.retain(|id| !commits.contains(id));
    }

    pub(super) fn tips(&self) -> BTreeSet<&str> {
        let moved = self.refs.iter().chain(&self.head).filter_map(|it| it.after.as_ref());
        let all = moved.chain(self.stashes.iter().map(|(id, _)| id)).chain(&self.merging);
        all.map(String::as_str).filter(|it| refs::is_id(it)).collect()
    }
}
