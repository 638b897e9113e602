//! Reduces git's own files to forms that cannot make git run a program.
//!
//! A sandbox may make a repository of its own in the work folder, and the host's git reads it as soon
//! as someone goes there. These accept only what git itself writes for a plain clone.

use std::ffi::OsStr;
use std::path::Path;

use crate::work::names;
use crate::work::tree::Tree;

/// A `*` stands for any subsection. A promisor remote is not among them: `git status` would contact it by itself.
#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    "core.repositoryformatversion", "core.filemode", "core.bare", "core.logallrefupdates", "core.ignorecase", "core.symlinks",
    "core.precomposeunicode", "core.autocrlf", "core.sparsecheckout", "core.sparsecheckoutcone", "extensions.objectformat",
    "extensions.refstorage", "extensions.worktreeconfig", "user.name", "user.email", "commit.gpgsign", "init.defaultbranch", "pull.rebase",
    "pull.ff", "remote.*.url", "remote.*.fetch", "remote.*.tagopt", "branch.*.remote",
    "branch.*.merge", "branch.*.rebase", "submodule.active", "submodule.*.url", "submodule.*.active",
];

pub(in crate::work) fn is_config(path: &Path) -> bool {
    path.file_name().is_some_and(|name| names::is_any(name, &["config", "config.worktree"]))
}

/// Whether git would take this file for a `HEAD`, and so its folder for a git directory.
pub(in crate::work) fn is_head(tree: &Tree, path: &Path) -> bool {
    let mut start = Vec::new();
    match tree.file(path) {
        Ok(file) => _ = std::io::Read::read_to_end(&mut std::io::Read::take(file, 40), &mut start),
        Err(_) => return tree.read(path, 4096).is_ok_and(|target| target.starts_with(b"refs/")),
    }
    start.starts_with(b"ref:") || start.len() == 40 && start.iter().all(u8::is_ascii_hexdigit)
}

/// The config with only its harmless lines, or `None` if that is all that it has.
pub(in crate::work) fn config(content: &[u8]) -> Option<Vec<u8>> {
    // With no section, it sets nothing. A branch may be named `config`.
    if !content.contains(&b'[') {
        return None;
    }
    let kept = harmless_lines(content).concat().into_bytes();
    (kept != content).then_some(kept)
}

fn harmless_lines(content: &[u8]) -> Vec<String> {
    let mut section = None;
    let mut kept = Vec::new();
    for line in content.split(|&byte| byte == b'\n') {
        let Ok(line) = str::from_utf8(line) else {
            if line.trim_ascii_start().starts_with(b"[") {
                section = None;
            }
            continue;
        };
        let is_harmless = if line.trim_start().starts_with('[') {
            section = section_of(line);
            section.is_some()
        } else {
            section.as_ref().is_some_and(|section| is_harmless(section, line))
        };
        if is_harmless {
            kept.push(format!("{line}\n"));
        }
    }
    kept
}

/// `core`, or `remote.*`.
fn section_of(line: &str) -> Option<String> {
    let inside = line.strip_prefix('[')?.strip_suffix(']')?;
    let (name, mark) = match inside.split_once(" \"") {
        Some((name, rest)) if rest.strip_suffix('"').is_some_and(is_plain) => (name, ".*"),
        Some(_) => return None,
        None => (inside, ""),
    };
    name.bytes().all(|it| it.is_ascii_alphabetic()).then(|| name.to_ascii_lowercase() + mark)
}

fn is_harmless(section: &str, line: &str) -> bool {
    let Some((name, value)) = line.strip_prefix('\t').and_then(|it| it.split_once(" = ")) else {
        return false;
    };
    let key = format!("{section}.{}", name.to_ascii_lowercase());
    let is_place = key.ends_with(".url") || key.ends_with(".remote");
    HARMLESS.contains(&key.as_str()) && is_plain(value) && (!is_place || is_plain_url(value))
}

/// With no quote or escape, which could carry a value over its line's end.
fn is_plain(text: &str) -> bool {
    !text.contains(|it: char| it.is_control() || it == '"' || it == '\\')
}

/// Any other scheme, and `name::address`, makes git run a helper of that name.
fn is_plain_url(url: &str) -> bool {
    let scheme = url.split_once("://").map(|(scheme, _)| OsStr::new(scheme));
    let known = ["https", "http", "ssh", "git", "file"];
    !url.trim_start().starts_with('-')
        && !url.contains("::")
        && scheme.is_none_or(|it| names::is_any(it, &known))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLONE: &str = "[core]\n\trepositoryformatversion = 0\n\tbare = false\n[remote \"origin\"]\n\
        \turl = https://git.test/app\n\tfetch = +refs/heads/*:refs/remotes/origin/*\n";

    #[test]
    fn a_plain_clone_keeps_its_config() {
        assert_eq!(config(CLONE.as_bytes()), None);
    }

    #[test]
    fn a_section_that_is_not_utf8_is_dropped_with_its_settings() {
        let extra = b"[remote \"caf\xe9\"]\n\turl = https://other.test/app\n";
        assert_eq!(config(&[CLONE.as_bytes(), extra].concat()).unwrap(), CLONE.as_bytes());
    }

    #[test]
    fn no_spelling_of_a_program_is_kept() {
        for extra in [
            "\tuploadpack = PROGRAM\n",
            "\turl = ext::PROGRAM\n",
            "\turl = PROGRAM://x\n",
            "\turl = -oProxyCommand=PROGRAM\n",
            "[core] fsmonitor = PROGRAM\n",
            "[core]\rfsmonitor = PROGRAM\n",
            "[CORE]\n\tFsMonitor = PROGRAM\n",
            "[core]\n\tbare = false\r\tfsmonitor = PROGRAM\n",
            "[diff \"a\"]\n\ttextconv = PROGRAM\n",
            "[diff.a]\n\tfetch = PROGRAM\n",
            "[branch \"a\"] remote = PROGRAM [x \"\"]\n",
            "[include]\n\tpath = PROGRAM\n",
        ] {
            let kept = config(format!("{CLONE}{extra}").as_bytes()).unwrap();
            let kept = String::from_utf8(kept).unwrap();
            assert!(kept.starts_with(CLONE) && !kept.contains("PROGRAM"), "{extra:?}");
            assert_eq!(config(kept.as_bytes()), None, "{extra:?}");
        }
    }
}
