//! The rules for git directories that a sandbox makes in a shared folder.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::{Inspector, Verdict};
use crate::work::git::inert;
use crate::work::names;
use crate::work::tree::{Stat, is_absent};

/// For a file below a `.git`.
pub(super) fn inspect(
    inspector: &Inspector,
    path: &Path,
    stat: Stat,
    is_final: bool,
) -> io::Result<Verdict> {
    let name = path.file_name().unwrap_or_default();
    let is_in_hooks = path.iter().any(|it| names::is(it, "hooks"));
    let is_hook = is_in_hooks && stat.is_executable() && !names::is(name, "*.sample");
    let has_steps = is_final && names::is(name, "git-rebase-todo");
    // `git init` makes one such link, to see whether it can.
    let is_probe = || !is_final && name.len() == 7 && name.as_bytes()[0] == b't';
    let leads_elsewhere =
        !stat.is_file() && !is_probe() || names::is_any(name, &["alternates", "http-alternates"]);
    if is_hook || has_steps || leads_elsewhere {
        return inspector.hold(path);
    }
    if names::is(name, "commondir") {
        let is_of_a_worktree = path
            .ancestors()
            .nth(2)
            .is_some_and(|it| it.ends_with("worktrees") && names::is_in_git(it));
        let is_harmless =
            is_of_a_worktree && inspector.content(path).is_ok_and(|it| it == b"../..\n");
        return if is_harmless { Ok(Verdict::HarmlessNow) } else { inspector.hold(path) };
    }
    if !inert::is_config(path) {
        return Ok(Verdict::Harmless);
    }
    let harmless = match inspector.content(path) {
        Ok(content) => inert::config(&content),
        Err(error) if is_absent(&error) => None,
        Err(_) => Some(Vec::new()),
    };
    let Some(harmless) = harmless else { return Ok(Verdict::HarmlessNow) };
    inspector.hold(path)?;
    inspector.tree.write(path, stat.mode, &harmless)?;
    Ok(Verdict::HeldBack)
}

/// A `.git` file could lead the host's git, and the next run, to any repository of the user's.
pub(super) fn gitfile_is_harmless(inspector: &Inspector, path: &Path, is_final: bool) -> bool {
    let Ok(content) = inspector.content(path) else { return false };
    let Some(target) = gitfile_target(&inspector.tree.path().join(path), &content) else {
        return false;
    };
    if inspector.rules.private_gits.iter().any(|git| target.starts_with(&**git) && target != **git)
    {
        // On the host it leads nowhere, or to what the user has made. The end gives it a home.
        return !is_final;
    }
    // Only through the folders above it, which are no links, and a `.git`, which holds none.
    let Ok(target) = target.strip_prefix(inspector.tree.path()) else { return false };
    let mut owners = path.ancestors().skip(2).map(|above| above.join(".git"));
    owners.any(|git| {
        target.starts_with(git.join("modules"))
            && inspector.tree.stat(&git).is_ok_and(|it| it.is_some_and(Stat::is_folder))
    })
}

/// Where a `.git` file at the absolute `path` leads, if any steps up in it come first.
pub(in crate::work) fn gitfile_target(path: &Path, content: &[u8]) -> Option<PathBuf> {
    let text = content.strip_prefix(b"gitdir: ")?.strip_suffix(b"\n")?;
    if text.iter().any(u8::is_ascii_control) {
        return None;
    }
    let mut target = path.parent()?.to_owned();
    let mut parts = Path::new(OsStr::from_bytes(text)).components().peekable();
    while parts.next_if_eq(&Component::ParentDir).is_some() {
        target.pop();
    }
    parts.try_for_each(|part| (part != Component::ParentDir).then(|| target.push(part)))?;
    Some(target)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gitfile_that_steps_up_from_what_may_be_a_link_leads_nowhere() {
        let target = |text: &str| gitfile_target("/w/sub/.git".as_ref(), text.as_bytes());
        assert_eq!(
            target("gitdir: ../.git/modules/sub\n").unwrap(),
            Path::new("/w/.git/modules/sub")
        );
        assert_eq!(target("gitdir: /elsewhere/.git\n").unwrap(), Path::new("/elsewhere/.git"));
        assert_eq!(target("gitdir: ../link/../.git/modules/sub\n"), None);
        assert_eq!(target("gitdir: ../.git/modules/..\r\n"), None);
    }
}
