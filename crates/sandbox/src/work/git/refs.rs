//! Refs and `HEAD`, of the host's repository through git, and of the sandbox's from its files.

use std::collections::BTreeMap;
use std::path::Path;

use super::command::Git;
use crate::work::text::utf8_lines;
use crate::work::tree::Tree;
use crate::work::walk::walk;

/// The refs that are imported. What a sandbox says of a remote's branches is not to be trusted.
const IMPORTED: [&str; 3] = ["refs/heads/", "refs/tags/", "refs/notes/"];
const MAX_PACKED: u64 = 256 << 20;
const MAX_SMALL: u64 = 1 << 20;
pub(super) const SYMBOLIC: &str = "ref: ";

/// Each ref's name, with its object's id or, as in its file, [`SYMBOLIC`] and another ref.
pub(super) type Refs = BTreeMap<String, String>;

pub(super) fn of_host(git: &Git) -> anyhow::Result<Refs> {
    let format =
        "--format=%(refname) %(if)%(symref)%(then)ref: %(symref)%(else)%(objectname)%(end)";
    let output = git.bytes(
        &["for-each-ref", format, "refs/remotes/", IMPORTED[0], IMPORTED[1], IMPORTED[2]],
        b"",
    )?;
    let mut refs = Refs::new();
    for line in utf8_lines(&output).lines() {
        if let Some((name, value)) = line.split_once(' ') {
            refs.insert(name.to_owned(), value.to_owned());
        }
    }
    Ok(refs)
}

pub(super) fn head_of_host(git: &Git) -> anyhow::Result<String> {
    match git.text(&["symbolic-ref", "--quiet", "HEAD"]) {
        Ok(branch) => Ok(format!("{SYMBOLIC}{branch}")),
        Err(_) => git.text(&["rev-parse", "--verify", "HEAD"]),
    }
}

/// The branches that some host worktree has checked out.
pub(super) fn checked_out(git: &Git) -> anyhow::Result<Vec<String>> {
    let worktrees = utf8_lines(&git.bytes(&["worktree", "list", "--porcelain"], b"")?);
    Ok(worktrees.lines().filter_map(|it| it.strip_prefix("branch ")).map(str::to_owned).collect())
}

pub(super) fn imported(mut refs: Refs) -> Refs {
    refs.retain(|name, value| is_imported(name) && is_id(value));
    refs
}

pub(super) fn of_sandbox(private: &Tree) -> Refs {
    let open = |folder: &Path| {
        private
            .retry_with_chmod(folder, || private.change_mode(folder, |mode| mode | 0o700))
            .is_ok()
    };
    let mut refs = Refs::new();
    for line in text(private, "packed-refs".as_ref(), MAX_PACKED).lines() {
        refs.extend(line.split_once(' ').map(|(id, name)| (name.to_owned(), id.to_owned())));
    }
    for (path, stat) in walk(private, "refs".as_ref(), &open).entries() {
        if let Some(name) = path.to_str().filter(|_| stat.is_file()) {
            refs.insert(name.to_owned(), text(private, &path, 100));
        }
    }
    imported(refs)
}

/// `None` if it is neither a branch nor a commit's id.
pub(super) fn head_of_sandbox(private: &Tree) -> Option<String> {
    let head = text(private, "HEAD".as_ref(), MAX_SMALL);
    let branch = head.strip_prefix(SYMBOLIC);
    (is_id(&head) || branch.is_some_and(|it| it.starts_with(IMPORTED[0]) && is_imported(it)))
        .then_some(head)
}

/// Each commit with its message, oldest first.
pub(super) fn stashes(private: &Tree) -> Vec<(String, String)> {
    let path = Path::new("logs/refs/stash");
    let log = private.retry_with_chmod(path, || private.read(path, MAX_SMALL)).unwrap_or_default();
    let mut stashes = Vec::new();
    // A message is only shown, and one in another encoding must not cost the user a stash.
    for line in String::from_utf8_lossy(&log).trim_end().lines() {
        let Some(id) = line.split(' ').nth(1).filter(|it| is_id(it)) else { continue };
        let Some((_, message)) = line.split_once('\t') else { continue };
        let message = message.chars().filter(|it| !it.is_control()).take(200);
        stashes.push((id.to_owned(), message.collect()));
    }
    stashes
}

/// The other parents of a merge that is under way.
pub(super) fn merging(git_dir: &Tree) -> Vec<String> {
    let ids = text(git_dir, "MERGE_HEAD".as_ref(), 4096);
    ids.lines().filter(|it| is_id(it)).map(str::to_owned).collect()
}

pub(super) fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
}

/// A prompt may paste a branch's name into a command.
pub(super) fn is_safe_in_shell_prompt(name: &str) -> bool {
    !name.contains(['$', '`'])
}

/// Git checks the rest.
fn is_imported(name: &str) -> bool {
    let is_odd = |it: char| it.is_control() || it.is_whitespace();
    IMPORTED.iter().any(|it| name.starts_with(it))
        && name.len() <= 1000
        && !name.contains(is_odd)
        && !name.ends_with(".lock")
}

fn text(tree: &Tree, path: &Path, limit: u64) -> String {
    let content = tree.retry_with_chmod(path, || tree.read(path, limit)).unwrap_or_default();
    utf8_lines(&content).trim_end().to_owned()
}
