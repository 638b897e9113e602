//! The rules for git directories that a sandbox makes in a shared folder.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::{Inspection, Inspector};
use crate::work::git::sanitize;
use crate::work::names;
use crate::work::scripts::text_of;
use crate::work::text::RawPath;
use crate::work::tree::{Stat, is_absent};

/// For a file below a `.git`.
pub(super) fn inspect(
    inspector: &Inspector,
    path: &Path,
    stat: Stat,
    is_final: bool,
) -> io::Result<Inspection> {
    let name = path.file_name().unwrap_or_default();
    let is_in_hooks = path.iter().any(|it| names::is(it, "hooks"));
    let is_hook = is_in_hooks && stat.is_executable() && !names::is(name, "*.sample");
    let has_steps = is_final && names::is(name, "git-rebase-todo");
    // `git init` makes one such link, to see whether it can.
    let is_probe = || !is_final && name.len() == 7 && name.as_bytes()[0] == b't';
    let leads_elsewhere = !stat.is_file() && !is_probe() || names::is(name, "http-alternates");
    if is_hook || has_steps || leads_elsewhere {
        return inspector.hold_back(path);
    }
    if names::is(name, "alternates") {
        return inspect_alternates(inspector, path, is_final);
    }
    if names::is(name, "commondir") {
        let is_of_a_worktree = path
            .ancestors()
            .nth(2)
            .is_some_and(|it| it.ends_with("worktrees") && names::is_in_git(it));
        let is_harmless =
            is_of_a_worktree && inspector.content(path).is_ok_and(|it| it == b"../..\n");
        return if is_harmless { Ok(Inspection::Recheck) } else { inspector.hold_back(path) };
    }
    if !sanitize::is_config(path) {
        return Ok(Inspection::Harmless);
    }
    let harmless = match inspector.content(path) {
        Ok(content) => sanitize::config(&content),
        Err(error) if is_absent(&error) => None,
        Err(_) => Some(Vec::new()),
    };
    let Some(harmless) = harmless else { return Ok(Inspection::Recheck) };
    inspector.hold_back(path)?;
    inspector.tree.write(path, stat.mode, &harmless)?;
    Ok(Inspection::HeldBack)
}

/// A clone of the project borrows the objects that the sandbox has anyway. Any other folder, the next run
/// would show to its sandbox.
fn inspect_alternates(
    inspector: &Inspector,
    path: &Path,
    is_final: bool,
) -> io::Result<Inspection> {
    let content = inspector.content(path).unwrap_or_else(|_| b"?".into());
    let mut on_the_host = Vec::new();
    for line in content.split(|&byte| byte == b'\n').filter(|it| !it.is_empty()) {
        let is_named = |it: &&(RawPath, RawPath)| {
            [&it.0, &it.1].iter().any(|it| it.as_os_str().as_bytes() == line)
        };
        let Some((source, _)) = inspector.rules.borrowed.iter().find(is_named) else {
            return inspector.hold_back(path);
        };
        on_the_host.extend([source.as_os_str().as_bytes(), b"\n"].concat());
    }
    if is_final && on_the_host != content {
        inspector.tree.write(path, 0o100644, &on_the_host)?;
    }
    Ok(Inspection::Recheck)
}

/// Whether the git directory `target` says that its files are in `folder`, as it does for a worktree or a
/// submodule that the user has made meanwhile. A sandbox can make no such thing say so.
fn belongs_to(target: &Path, folder: &Path) -> bool {
    let text = |name| text_of(&target.join(name));
    let is_worktree = Path::new(text("gitdir").trim_end()).parent() == Some(folder);
    let config = text("config");
    let mut named = config.lines().filter_map(|it| it.strip_prefix("\tworktree = "));
    let is_submodule = named.any(|it| target.join(it).canonicalize().is_ok_and(|it| it == folder));
    (is_worktree || is_submodule) && target.canonicalize().is_ok_and(|it| it == target)
}

/// A `.git` file could lead the host's git, and the next run, to any repository of the user's.
pub(super) fn gitfile_is_harmless(inspector: &Inspector, path: &Path, is_final: bool) -> bool {
    let Ok(content) = inspector.content(path) else { return false };
    let Some(target) = gitfile_target(&inspector.tree.path().join(path), &content) else {
        return false;
    };
    let top = inspector.tree.path();
    let is_private =
        inspector.rules.private_gits.iter().any(|it| target.starts_with(&**it) && target != **it);
    if is_private || !target.starts_with(top) {
        // While it leads into the sandbox's own git directory, it leads nowhere on the host.
        return is_private && !is_final
            || belongs_to(&target, &top.join(path.parent().unwrap_or(path)));
    }
    // Only through the folders above it, which are no links, and a `.git`, which holds none.
    let Ok(target) = target.strip_prefix(top) else { return false };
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
    for part in parts {
        if part == Component::ParentDir {
            return None;
        }
        target.push(part);
    }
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
