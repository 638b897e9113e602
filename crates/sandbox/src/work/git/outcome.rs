//! What was imported into one repository and what was set aside, with `accept` and `undo` for them.

use std::path::PathBuf;

use anyhow::Context as _;
use serde::{Deserialize, Serialize};

use super::RepositoryLocation;
use super::command::Git;
use super::config::Settings;
use super::index::{self, IndexChange};
use super::refs::{self, SYMBOLIC};
use crate::work::text::{RawPath, escape_for_terminal};

#[derive(Serialize, Deserialize)]
pub(in crate::work) struct GitOutcome {
    pub(in crate::work) location: RepositoryLocation,
    /// Under which refs are set aside.
    pub(in crate::work) prefix: String,
    /// `HEAD` is the last of them, if it has changed.
    pub(in crate::work) refs: Vec<RefChange>,
    pub(in crate::work) aside: Vec<SetAsideRef>,
    pub(super) index: Vec<IndexChange>,
    /// For paths that are held back. They follow the branch, if that is accepted.
    pub(super) held_index: Vec<IndexChange>,
    /// The sandbox's `HEAD`, if the host's could not follow it.
    pub(super) held_head: Option<RefChange>,
    /// What the sandbox set in its config.
    pub(in crate::work) settings: Settings,
    pub(in crate::work) stashes: usize,
    /// Whether commits could not be imported, and have to stay in the sandbox's git directory.
    pub(in crate::work) is_partial: bool,
    /// What else the user has to know.
    pub(in crate::work) notes: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(in crate::work) struct RefChange {
    pub(in crate::work) name: String,
    pub(in crate::work) before: Option<String>,
    pub(in crate::work) after: Option<String>,
}

/// A change that was not made. Its commit is kept under another name.
#[derive(Serialize, Deserialize)]
pub(in crate::work) struct SetAsideRef {
    pub(in crate::work) change: RefChange,
    pub(in crate::work) kept_as: String,
    pub(in crate::work) reason: SetAsideReason,
}

#[derive(Serialize, Deserialize)]
pub(in crate::work) enum SetAsideReason {
    /// Its commits change this path, which is masked or held back. A checkout would put it in place.
    Touches(RawPath),
    MovedOnBothSides,
    CheckedOutElsewhere,
    TagExists,
    OddName,
    /// What git said.
    Refused(String),
}

impl GitOutcome {
    pub(in crate::work) fn staged(&self) -> usize {
        self.index.len()
    }

    /// Makes the change that was set aside at this position.
    pub(in crate::work) fn accept_ref(
        &mut self,
        position: usize,
        writable: &[PathBuf],
    ) -> anyhow::Result<()> {
        let git = self.location.git(writable)?;
        let SetAsideRef { change, kept_as, .. } = &self.aside[position];
        change
            .make(&git, "portcullis accept")
            .with_context(|| format!("cannot move it; merge {kept_as} instead"))?;
        let change = self.aside.remove(position).change;
        let on_it = Some(format!("{SYMBOLIC}{}", change.name));
        let head = self
            .held_head
            .take_if(|head| head.after == on_it && head.make(&git, "portcullis accept").is_ok());
        if change.name == "HEAD" || Some(refs::head_of_host(&git)?) == on_it {
            self.index.extend(index::apply(&git, std::mem::take(&mut self.held_index))?);
        }
        self.refs.extend([Some(change), head].into_iter().flatten());
        Ok(())
    }

    pub(in crate::work) fn accept_settings(&mut self, writable: &[PathBuf]) -> anyhow::Result<()> {
        let git = self.location.git(writable)?;
        while let Some((key, value)) = self.settings.first() {
            let how = if key.ends_with(".fetch") || key.ends_with(".path") {
                "--add"
            } else {
                "--replace-all"
            };
            git.text(&["config", "--local", how, "--", key, value])?;
            self.settings.remove(0);
        }
        Ok(())
    }

    /// Returns a line for each ref that it has to leave. The commits stay reachable.
    pub(in crate::work) fn undo(&mut self, writable: &[PathBuf]) -> anyhow::Result<Vec<String>> {
        let mut left = Vec::new();
        if self.stashes > 0 {
            left.push("what the run added to the stash".to_owned());
        }
        if self.refs.is_empty() && self.index.is_empty() {
            return Ok(left);
        }
        let git = self.location.git(writable)?;
        let current = refs::head_of_host(&git)?;
        let is_current =
            |name: &str| name == "HEAD" || current.strip_prefix(SYMBOLIC) == Some(name);
        // With a later commit on top, `HEAD` and the index belong to that commit.
        let is_built_on = self.refs.iter().any(|it| is_current(&it.name) && !it.is_made(&git));
        for change in std::mem::take(&mut self.refs).into_iter().rev() {
            if let Some(commit) = change.after.as_ref().filter(|it| refs::is_id(it)) {
                self.keep(&git, &change.name, commit)?;
            }
            let reversed = RefChange {
                name: change.name.clone(),
                before: change.after.clone(),
                after: change.before.clone(),
            };
            if is_built_on && is_current(&change.name)
                || reversed.make(&git, "portcullis undo").is_err()
            {
                left.push(format!("{}, which has moved since", change.display_name()));
                self.refs.insert(0, change);
            }
        }
        if !is_built_on {
            let changes = std::mem::take(&mut self.index);
            index::apply(&git, changes.iter().map(IndexChange::reversed).collect())?;
        }
        Ok(left)
    }

    /// Returns the ref under which the commit is now kept. An earlier run may have had the same id.
    pub(super) fn keep(&self, git: &Git, name: &str, commit: &str) -> anyhow::Result<String> {
        let plain = format!("{}/{}", self.prefix, name.strip_prefix("refs/").unwrap_or(name));
        let is_free = git
            .text(&["rev-parse", "--quiet", "--verify", &plain])
            .ok()
            .is_none_or(|it| it == commit);
        if is_free
            && refs::is_safe_in_shell_prompt(name)
            && git.text(&["update-ref", &plain, commit]).is_ok()
        {
            return Ok(plain);
        }
        let by_id = format!("{}/{commit}", self.prefix);
        git.text(&["update-ref", &by_id, commit]).map(|_| by_id)
    }
}

impl RefChange {
    pub(in crate::work) fn display_name(&self) -> String {
        escape_for_terminal(self.name.as_bytes(), "")
    }

    /// Fails if the ref no longer stands as it did before.
    pub(super) fn make(&self, git: &Git, message: &str) -> anyhow::Result<()> {
        let mut arguments = vec!["update-ref", "--no-deref", "-m", message];
        match (self.name.as_str(), self.after.as_deref()) {
            ("HEAD", Some(after)) => {
                anyhow::ensure!(Some(refs::head_of_host(git)?) == self.before, "HEAD has moved");
                match after.strip_prefix(SYMBOLIC) {
                    Some(branch) => arguments = vec!["symbolic-ref", "-m", message, "HEAD", branch],
                    None => arguments.extend(["HEAD", after]),
                }
            }
            (name, Some(after)) => arguments.extend([
                "--create-reflog",
                name,
                after,
                self.before.as_deref().unwrap_or(""),
            ]),
            (name, None) => arguments.extend(["-d", name, self.before.as_deref().unwrap_or("")]),
        }
        git.text(&arguments).map(drop)
    }

    fn is_made(&self, git: &Git) -> bool {
        let now = match self.name.as_str() {
            "HEAD" => refs::head_of_host(git),
            name => git.text(&["rev-parse", "--quiet", "--verify", name]),
        };
        now.ok() == self.after
    }
}
