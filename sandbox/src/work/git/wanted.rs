//! What a sandbox has changed in its git directory, read as plain files.

use std::collections::BTreeSet;

use super::index::IndexChange;
use super::outcome::RefChange;
use super::{Private, refs};
use crate::work::tree::Tree;

pub(super) struct Wanted {
    pub(super) refs: Vec<RefChange>,
    pub(super) head: Option<RefChange>,
    pub(super) stashes: Vec<(String, String)>,
    pub(super) merging: Vec<String>,
    pub(super) index: Vec<IndexChange>,
}

impl Wanted {
    /// All but the index, which takes git to read.
    pub(super) fn read(private: &Private, tree: &Tree) -> Self {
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
            stashes: refs::stashes_of_sandbox(tree),
            merging: refs::merging(tree),
            index: Vec::new(),
        }
    }

    pub(super) fn tips(&self) -> BTreeSet<&str> {
        let moved = self.refs.iter().chain(&self.head).filter_map(|it| it.after.as_ref());
        let all = moved.chain(self.stashes.iter().map(|(id, _)| id)).chain(&self.merging);
        all.map(String::as_str).filter(|it| refs::is_id(it)).collect()
    }
}
