//! The files in a folder that this host runs by itself, beyond those with a well-known name.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::ensure;

use super::git::Repository;
use super::links::follow;
use super::survey::Survey;
use super::text::shown;
use super::{names, secrets};
use crate::say;

/// Settings that name scripts, and the word that marks a line which does.
const CALLERS: [(&str, &str); 7] = [
    (".envrc", ""),
    (".claude/settings.json", "\"command\""),
    (".claude/settings.local.json", "\"command\""),
    (".gemini/settings.json", "\"command\""),
    (".cursor/hooks.json", "\"command\""),
    (".pre-commit-config.yaml", "entry:"),
    ("lefthook.yml", "run:"),
];

/// Relative paths, which need not exist.
pub(super) fn find(
    survey: &Survey,
    repositories: &[Repository],
    homes: &[PathBuf],
) -> anyhow::Result<BTreeSet<PathBuf>> {
    let top = survey.tree.path();
    let mut run = crate::search::folders();
    // A login's `.bashrc` may be a link into a folder of dotfiles.
    for folder in
        homes.iter().flat_map(|home| [home.clone(), home.join(".config"), home.join(".local/bin")])
    {
        let is_hidden = |link: &PathBuf| link.iter().any(|part| names::is(part, ".*"));
        run.extend(links_in(&folder).filter(is_hidden));
    }
    for name in &survey.autorun {
        let path = top.join(name);
        run.extend(links_in(&path));
        run.extend(path.is_symlink().then_some(path));
    }
    for (caller, mark) in CALLERS {
        run.extend(scripts_in(&top.join(caller), mark, top));
    }
    let tasks = top.join(".vscode/tasks.json");
    if text_of(&tasks).contains("folderOpen") {
        run.extend(scripts_in(&tasks, "", top));
    }
    for repository in repositories {
        let hooks = repository.hooks();
        for folder in [&hooks, &repository.top().join(".husky")] {
            for hook in
                entries(folder).filter(|it| it.extension().is_none_or(|end| end != "sample"))
            {
                run.extend(scripts_in(&hook, "", repository.top()));
                run.push(hook);
            }
        }
        run.push(hooks);
        run.extend(repository.config_files());
        for command in repository.commands() {
            run.extend(words(command).filter_map(|word| program(word, repository.top())));
        }
    }
    let mut paths: BTreeSet<PathBuf> = run.iter().flat_map(|it| follow(it, top).all()).collect();
    ensure!(
        !paths.contains(Path::new("")),
        "the host runs programs from {} by itself: it is on your PATH, or holds git's hooks or your settings; give the sandbox a copy",
        shown(top)
    );
    for folder in crate::search::folders().iter().filter(|it| it.starts_with(top)) {
        say(format_args!("changes to {}, which is on your PATH, will be held back", shown(folder)));
    }
    // The sandbox has git directories of its own, and sees none of these.
    paths.retain(|path| !path.iter().any(names::is_git));
    Ok(paths)
}

/// The scripts that the lines with `mark` call, where `folder` is the current one.
fn scripts_in(file: &Path, mark: &str, folder: &Path) -> Vec<PathBuf> {
    let text = text_of(file);
    let lines = text.lines().filter(|it| it.contains(mark) && !it.trim_start().starts_with('#'));
    let is_script = |path: &PathBuf| {
        let is_executable = rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok();
        let name = path.file_name().unwrap_or_default();
        path.is_file() && (is_executable || names::is_any(name, &["*.sh", "*.py", "*.js", "*.mjs"]))
    };
    let mut scripts = Vec::new();
    for word in lines.flat_map(words) {
        // What stands before a slash is often a variable that holds the project's folder.
        let after_variable = word.split_once('/').map(|(_, rest)| folder.join(rest));
        scripts.extend(
            [Some(folder.join(word)), after_variable].into_iter().flatten().find(is_script),
        );
    }
    scripts
}

/// A word of a command in git's config. One that is written as a path counts even if it is missing.
fn program(word: &str, folder: &Path) -> Option<PathBuf> {
    let path = folder.join(word);
    let is_path = word.starts_with("./") || word.starts_with('/') || word.starts_with(".git/");
    (path.is_file() || is_path && !path.is_dir()).then_some(path)
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(|it: char| it.is_whitespace() || "\"'`;|&()<>=,![]{}\\".contains(it))
        .filter(|it| !it.is_empty())
}

fn text_of(file: &Path) -> String {
    let is_fit =
        fs::metadata(file).is_ok_and(|it| it.is_file() && it.len() <= secrets::MAX_SCANNED);
    is_fit.then(|| fs::read_to_string(file).ok()).flatten().unwrap_or_default()
}

fn links_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|it| it.file_type().is_ok_and(|it| it.is_symlink())).map(|it| it.path())
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path())
}
