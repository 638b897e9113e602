//! Imports a sandbox's commits, branches and index into the host's repository, once the sandbox has ended.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};

use super::command::Git;
use super::index::{self, IndexChange};
use super::objects::{self, Staging};
use super::outcome::{GitOutcome, RefChange, SetAsideReason, SetAsideRef};
use super::pending::PendingChanges;
use super::refs::{self, Refs, SYMBOLIC};
use super::{PrivateGitDir, config, is_object_of};
use crate::work::history::MAX_FILE;
use crate::work::text::{RawPath, escape_for_terminal};
use crate::work::tree::Tree;

/// Each costs a call of git.
const MAX_REFS: usize = 2000;
const MAX_INDEX: u64 = 1 << 30;
const STASH: &str = "refs/stash";

/// Whether a commit may not change this path of the host, which it may be making a link.
pub(in crate::work) type IsGuarded<'a> = &'a dyn Fn(&Path, bool) -> bool;

struct Import<'a> {
    git: Git,
    is_guarded: IsGuarded<'a>,
    message: String,
    /// The host's refs before the import.
    host: Refs,
    host_head: String,
    outcome: GitOutcome,
}

pub(in crate::work) fn import_work(
    private: &PrivateGitDir,
    run: &str,
    writable: &[PathBuf],
    is_guarded: IsGuarded,
) -> anyhow::Result<GitOutcome> {
    let tree = Tree::open(&private.git_dir())?;
    let git = private.location.git(writable)?;
    let plain_id = run.replace(|it: char| !it.is_ascii_alphanumeric() && it != '-', "_");
    let outcome = GitOutcome {
        location: private.location.clone(),
        prefix: format!("refs/portcullis/{plain_id}"),
        refs: Vec::new(),
        aside: Vec::new(),
        index: Vec::new(),
        held_index: Vec::new(),
        held_head: None,
        settings: new_settings(private, &tree, &git),
        stashes: 0,
        is_partial: false,
        notes: Vec::new(),
    };
    let mut pending = PendingChanges::read(private, &tree);
    let index_file = Path::new("index");
    let index = tree
        .retry_with_chmod(index_file, || tree.stat(index_file))?
        .filter(|it| it.is_file() && it.size <= MAX_INDEX && Some(*it) != private.index);
    if index.is_none()
        && pending.tips().is_empty()
        && pending.refs.is_empty()
        && pending.head.is_none()
        && pending.merging == private.merging
    {
        return Ok(outcome);
    }

    let staging = Staging::of(&tree, &git)?;
    let host = refs::of_host(&git)?;
    let host_head = refs::head_of_host(&git)?;
    let mut import = Import {
        git,
        is_guarded,
        message: format!("portcullis run {run}"),
        host,
        host_head,
        outcome,
    };
    if index.is_some() {
        let before =
            index::read(&staging.with_index("before", File::open(private.first_index()).ok())?)?;
        let file = tree.retry_with_chmod(index_file, || tree.file(index_file))?;
        match index::read(&staging.with_index("after", Some(file))?) {
            Ok(after) => pending.index = index::changes(&before, &after),
            Err(error) => import
                .outcome
                .notes
                .push(format!("the sandbox's index is damaged, and stays behind: {error}")),
        }
    }
    import.import_objects(&staging, &mut pending)?;
    objects::import_lfs_objects(&tree, &private.location)?;
    // From here on the host changes, so what has been done has to be recorded whatever fails.
    if let Err(error) = import.update_host(pending, &private.merging) {
        import.outcome.is_partial = true;
        import.outcome.notes.push(format!("{error:#}"));
    }
    if ["rebase-merge", "rebase-apply"]
        .iter()
        .any(|it| tree.stat(it.as_ref()).is_ok_and(|it| it.is_some()))
    {
        import.outcome.notes.push(
            "the sandbox left a rebase unfinished, and its remaining steps stay behind".into(),
        );
    }
    Ok(import.outcome)
}

fn new_settings(private: &PrivateGitDir, tree: &Tree, git: &Git) -> config::Settings {
    let file = Path::new("config");
    if tree.stat(file).is_ok_and(|it| it == private.config) {
        return Vec::new();
    }
    let text = tree.retry_with_chmod(file, || tree.read(file, 1 << 20)).unwrap_or_default();
    let mut settings = config::read_text(git, &text).unwrap_or_default();
    settings.retain(|it| !private.settings.contains(it));
    settings
}

impl Import<'_> {
    fn update_host(
        &mut self,
        pending: PendingChanges,
        was_merging: &[String],
    ) -> anyhow::Result<()> {
        self.move_refs(&pending)?;
        self.move_index(pending.index)?;
        self.follow_merge(was_merging, &pending.merging)
    }

    /// Drops from `pending` what names no object of the right type.
    fn import_objects(
        &mut self,
        staging: &Staging,
        pending: &mut PendingChanges,
    ) -> anyhow::Result<()> {
        if pending.refs.len() + pending.stashes.len() > MAX_REFS {
            self.outcome.notes.push(format!(
                "the sandbox changed more than {MAX_REFS} refs, and the rest stay behind"
            ));
            pending.refs.truncate(MAX_REFS);
            pending.stashes.truncate(MAX_REFS - pending.refs.len());
        }
        let peeled: Vec<String> =
            pending.tips().iter().map(|id| format!("{id}^{{commit}}")).collect();
        let staged =
            pending.index.iter().flat_map(|it| &it.after).filter_map(|it| index::object(it));
        let asked: Vec<String> = peeled.into_iter().chain(staged.map(str::to_owned)).collect();
        let types =
            objects::types(&staging.git, &asked.iter().map(String::as_str).collect::<Vec<_>>())?;
        let is_commit =
            |id: &String| !refs::is_id(id) || types.contains_key(&*format!("{id}^{{commit}}"));
        let is_blob = |entry: &String| {
            index::object(entry).is_none_or(|id| types.get(id).is_some_and(|it| it == "blob"))
        };
        for broken in pending.refs.extract_if(.., |it| !it.after.iter().all(is_commit)) {
            self.outcome
                .notes
                .push(format!("{} leads to no commit, and stays behind", broken.display_name()));
        }
        pending.head.take_if(|it| !it.after.iter().all(is_commit));
        pending.stashes.retain(|(id, _)| is_commit(id));
        pending.merging.retain(is_commit);
        pending.index.retain(|it| it.after.iter().all(is_blob));

        // Most staged files are in a commit too, and the host has those of another branch.
        let staged: Vec<&str> = pending
            .index
            .iter()
            .flat_map(|it| &it.after)
            .filter_map(|it| index::object(it))
            .collect();
        let on_host = objects::types(&self.git, &staged)?;
        let mut ids = pending.tips();
        ids.extend(staged.iter().filter(|id| !on_host.contains_key(*id)));
        if ids.is_empty() || staging.transfer(&self.git, &ids, &self.known()).is_ok() {
            return Ok(());
        }
        // One branch that is damaged, or has only a part of its history, must not cost the others.
        let tips = pending.tips();
        let mut lost = BTreeSet::new();
        for tip in &tips {
            if let Err(error) = staging.transfer(&self.git, &[*tip].into(), &self.known()) {
                let names = pending.refs.iter().filter(|it| it.after.as_deref() == Some(tip));
                let name = names.map(RefChange::display_name).next().unwrap_or((*tip).to_owned());
                self.outcome.notes.push(format!("{name} stays behind: {error}"));
                lost.insert((*tip).to_owned());
            }
        }
        ids.retain(|id| !tips.contains(id));
        staging.transfer(&self.git, &ids, &self.known())?;
        self.outcome.is_partial = true;
        pending.forget(&lost);
        Ok(())
    }

    /// The commits that the user already has on a branch. Those that were set aside do not count.
    fn known(&self) -> BTreeSet<&str> {
        self.host
            .values()
            .chain([&self.host_head])
            .map(String::as_str)
            .filter(|it| refs::is_id(it))
            .collect()
    }

    fn move_refs(&mut self, pending: &PendingChanges) -> anyhow::Result<()> {
        let tips = pending.tips();
        let is_any_guarded = !tips.is_empty() && self.guarded_path(&tips)?.is_some();
        let guarded = |import: &Self, tip: &str| {
            if is_any_guarded && refs::is_id(tip) {
                import.guarded_path(&[tip].into()).map(|path| path.map(SetAsideReason::Touches))
            } else {
                Ok(None)
            }
        };
        let mut elsewhere = refs::checked_out(&self.git)?;
        elsewhere.retain(|branch| self.host_head.strip_prefix(SYMBOLIC) != Some(branch));

        for change in &pending.refs {
            let Some(after) = &change.after else { continue };
            let reason = match self.host.get(&change.name) {
                Some(now) if now == after => continue,
                now if now != change.before.as_ref() => Some(SetAsideReason::MovedOnBothSides),
                Some(_) if change.name.starts_with("refs/tags/") => Some(SetAsideReason::TagExists),
                None if !refs::is_safe_in_shell_prompt(&change.name) => {
                    Some(SetAsideReason::OddName)
                }
                _ if elsewhere.contains(&change.name) => Some(SetAsideReason::CheckedOutElsewhere),
                _ => guarded(self, after)?,
            };
            self.make(change, reason)?;
        }
        if let Some(head @ RefChange { after: Some(after), .. }) = &pending.head {
            match after.strip_prefix(SYMBOLIC) {
                None => self.make(head, guarded(self, after)?)?,
                Some(branch) => self.switch_to(head, branch, &elsewhere),
            }
        }
        for change in pending.refs.iter().filter(|it| it.after.is_none()).take(MAX_REFS) {
            self.delete(change)?;
        }
        for (commit, message) in &pending.stashes {
            let stash = RefChange { name: STASH.into(), before: None, after: Some(commit.clone()) };
            if let Some(reason) = guarded(self, commit)? {
                self.make(&stash, Some(reason))?;
            } else if self
                .git
                .text(&["update-ref", "--create-reflog", "-m", message, STASH, commit])
                .is_ok()
            {
                self.outcome.stashes += 1;
            }
        }
        Ok(())
    }

    /// Makes the change, unless there is a reason not to.
    fn make(&mut self, change: &RefChange, reason: Option<SetAsideReason>) -> anyhow::Result<()> {
        let refusal = || {
            change
                .make(&self.git, &self.message)
                .err()
                .map(|it| SetAsideReason::Refused(it.to_string()))
        };
        match (reason.or_else(refusal), &change.after) {
            (Some(reason), Some(commit)) => {
                let kept_as = self.outcome.keep(&self.git, &change.name, commit)?;
                self.outcome.aside.push(SetAsideRef { change: change.clone(), kept_as, reason });
            }
            (Some(_), None) => {}
            (None, _) => self.outcome.refs.push(change.clone()),
        }
        Ok(())
    }

    fn switch_to(&mut self, head: &RefChange, branch: &str, elsewhere: &[String]) {
        let is_aside = self.outcome.aside.iter().any(|it| it.change.name == branch);
        if is_aside
            || !refs::is_safe_in_shell_prompt(branch) && !self.host.contains_key(branch)
            || elsewhere.iter().any(|it| it == branch)
            || head.make(&self.git, &self.message).is_err()
        {
            let branch = escape_for_terminal(branch.as_bytes(), "");
            self.outcome
                .notes
                .push(format!("HEAD stays where it is, though the files are those of {branch}"));
            self.outcome.held_head = Some(head.clone());
        } else {
            self.outcome.refs.push(head.clone());
        }
    }

    /// Only a branch that is merged, so that a sandbox can lose nobody a commit.
    fn delete(&mut self, change: &RefChange) -> anyhow::Result<()> {
        let Some(commit) =
            change.before.as_ref().filter(|it| self.host.get(&change.name) == Some(it))
        else {
            return Ok(());
        };
        let is_merged = || self.git.text(&["merge-base", "--is-ancestor", commit, "HEAD"]).is_ok();
        let is_free = change.name.starts_with("refs/heads/")
            && !refs::checked_out(&self.git)?.contains(&change.name);
        if is_free && is_merged() {
            return self.make(change, None);
        }
        self.outcome
            .notes
            .push(format!("{} stays, though the sandbox deleted it", change.display_name()));
        Ok(())
    }

    fn guarded_path(&self, tips: &BTreeSet<&str>) -> anyhow::Result<Option<RawPath>> {
        let touched = objects::touched(&self.git, tips, &self.known())?;
        let guarded =
            touched.into_iter().find(|it| self.is_held(&it.path, it.object.as_deref(), it.is_link));
        Ok(guarded.map(|it| RawPath(it.path)))
    }

    /// What the user's own file holds is not a change, as when the sandbox adds one that was untracked.
    fn is_held(&self, path: &Path, object: Option<&str>, is_link: bool) -> bool {
        let top = &self.outcome.location.top;
        let is_own = |id| {
            Tree::open(top)
                .and_then(|tree| tree.read(path, MAX_FILE))
                .is_ok_and(|it| is_object_of(id, &it))
        };
        (self.is_guarded)(&top.join(path), is_link) && !object.is_some_and(is_own)
    }

    fn move_index(&mut self, changes: Vec<IndexChange>) -> anyhow::Result<()> {
        let committed = |path: &Path| {
            let mut name = OsString::from("HEAD:");
            name.push(path);
            self.git.text(&["rev-parse".into(), "--quiet".into(), "--verify".into(), name]).ok()
        };
        let is_held = |change: &IndexChange| {
            let is_new_content = |id: Option<&str>, is_link| {
                self.is_held(&change.path, id, is_link) && committed(&change.path).as_deref() != id
            };
            match change.after.as_slice() {
                [] => is_new_content(None, false),
                entries => entries
                    .iter()
                    .any(|it| is_new_content(it.split(' ').nth(1), it.starts_with(index::LINK))),
            }
        };
        // `git add --intent-to-add` reads as an empty file, which would be committed as one.
        let is_intent = |change: &IndexChange| {
            let is_empty =
                |entry: &String| index::object(entry).is_some_and(|it| is_object_of(it, b""));
            let has_content = || {
                self.outcome
                    .location
                    .top
                    .join(&*change.path)
                    .symlink_metadata()
                    .is_ok_and(|it| it.len() > 0)
            };
            change.before.is_empty()
                && change.after.iter().any(is_empty)
                && has_content()
                && committed(&change.path).is_none()
        };
        let changes: Vec<_> = changes.into_iter().filter(|it| !is_intent(it)).collect();
        let (held, free): (Vec<_>, Vec<_>) = changes.into_iter().partition(is_held);
        self.outcome.held_index = held;
        self.outcome.index = index::apply(&self.git, free)?;
        Ok(())
    }

    /// So that the host's next commit has the right parents.
    fn follow_merge(&mut self, before: &[String], after: &[String]) -> anyhow::Result<()> {
        let git_dir = Tree::open(&self.outcome.location.git_dir)?;
        let tips = after.iter().map(String::as_str).collect();
        if before == after
            || refs::merging(&git_dir) != before
            || !self.outcome.aside.is_empty()
            || self.guarded_path(&tips)?.is_some()
        {
            return Ok(());
        }
        if after.is_empty() {
            for name in ["MERGE_HEAD", "MERGE_MSG", "MERGE_MODE"] {
                let _ = git_dir.remove(name.as_ref());
            }
            return Ok(());
        }
        Ok(git_dir.write("MERGE_HEAD".as_ref(), 0o100644, (after.join("\n") + "\n").as_bytes())?)
    }
}
