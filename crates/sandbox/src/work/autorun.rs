//! The files in a folder that this host runs by itself, beyond those with a well-known name.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::ensure;
use serde::{Deserialize, Serialize};

use super::git::Repository;
use super::links::follow;
use super::names;
use super::scripts::{Scripts, module_of, modules_in, text_of};
use super::survey::Survey;
use super::text::{RawPath, display_path};
use crate::folders::{entries, paths_in};
use crate::print_note;

/// Settings that name scripts, and the word that marks a line which does.
const CALLERS: [(&str, &str); 8] = [
    (".envrc", ""),
    (".mcp.json", ""),
    (".claude/settings.json", "\"command\""),
    (".claude/settings.local.json", "\"command\""),
    (".gemini/settings.json", "\"command\""),
    (".cursor/hooks.json", "\"command\""),
    (".pre-commit-config.yaml", "entry:"),
    ("lefthook.yml", "run:"),
];
/// The names in githooks(5).
const HOOKS: &[&str] = &[
    "pre-*",
    "post-*",
    "*-msg",
    "reference-transaction",
    "push-to-checkout",
    "sendemail-validate",
];

/// Paths are relative to the folder, and need not exist.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Autorun {
    pub(super) paths: BTreeSet<RawPath>,
    /// Scripts that are named but are not there. A folder of that name is harmless.
    pub(super) missing: BTreeSet<RawPath>,
    /// A relative `core.hooksPath` of the user's, which holds in a repository that is yet to be made too.
    hooks: Option<RawPath>,
    /// Where git starts `python -m`, which takes a module from there before its own, with the modules
    /// that it would shadow.
    python_starts: BTreeMap<RawPath, BTreeSet<String>>,
}

impl Autorun {
    pub(super) fn find(
        survey: &Survey,
        repositories: &[Repository],
        global_hooks: Option<&Path>,
        homes: &[PathBuf],
    ) -> anyhow::Result<Self> {
        let top = survey.tree.path();
        let mut scripts = Scripts::default();
        let mut run = crate::search::folders();
        // A login's `.bashrc` may be a link into a folder of dotfiles.
        for home in homes {
            let is_hidden = |link: &PathBuf| link.iter().any(|part| names::is(part, ".*"));
            let folders = [home.clone(), home.join(".config"), home.join(".local/bin")];
            run.extend(folders.iter().flat_map(|it| links_in(it)).filter(is_hidden));
        }
        for path in survey.autorun.iter().map(|it| top.join(it)) {
            run.extend(links_in(&path));
            if path.is_symlink() {
                run.push(path);
            }
        }
        let projects: BTreeSet<&Path> =
            repositories.iter().map(Repository::top).chain([top]).collect();
        for project in projects {
            for (caller, mark) in CALLERS {
                scripts.add_named_in(&project.join(caller), mark, project);
            }
            let tasks = project.join(".vscode/tasks.json");
            if text_of(&tasks).contains("folderOpen") {
                scripts.add_named_in(&tasks, "", project);
            }
        }
        for repository in repositories {
            let hooks = repository.hooks();
            let husky = repository.top().join(".husky");
            let files = paths_in(&hooks).chain(paths_in(&husky));
            for hook in files.filter(|it| it.extension().is_none_or(|end| end != "sample")) {
                scripts.add_named_in(&hook, "", repository.top());
                run.push(hook);
            }
            run.push(hooks);
            run.extend(repository.config_files());
            for it in repository.commands() {
                scripts.add_command(it, repository.top());
            }
        }

        run.extend(scripts.files.iter().cloned());
        let mut paths: BTreeSet<RawPath> =
            run.iter().flat_map(|it| follow(it, top).all()).map(RawPath).collect();
        ensure!(
            !paths.contains(&RawPath::default()),
            "the host runs programs from {} by itself: it is on your PATH, or holds git's hooks or your settings; give the sandbox a copy",
            display_path(top)
        );
        for folder in crate::search::folders().iter().filter(|it| it.starts_with(top)) {
            print_note(format_args!(
                "changes to {}, which is on your PATH, will be held back",
                display_path(folder)
            ));
        }
        // The sandbox has git directories of its own, and sees none of these.
        paths.retain(|path| !path.iter().any(names::is_git));
        let missing = scripts.missing.iter().flat_map(|it| follow(it, top).all());
        let is_guardable =
            |path: &PathBuf| !path.iter().any(names::is_git) && !names::is_dependency(path);
        let modules = scripts.python_modules();
        let python_starts = scripts.python_starts.iter().filter_map(|start| {
            let others = &modules - &modules_in(start).collect();
            Some((RawPath(follow(start, top).end?), others))
        });
        Ok(Self {
            paths,
            missing: missing.filter(is_guardable).map(RawPath).collect(),
            hooks: global_hooks
                .filter(|it| it.is_relative())
                .map(|it| RawPath(it.components().collect())),
            python_starts: python_starts.collect(),
        })
    }

    /// For a path that is no folder. A link in the place of a folder on the way would redirect it.
    pub(super) fn has(&self, path: &Path, may_be_link: bool) -> bool {
        let name = path.file_name().unwrap_or_default();
        let folder = path.parent().unwrap_or(path);
        let is_hook = |hooks: &RawPath| {
            let hooks = hooks.strip_prefix(".").unwrap_or(hooks);
            let mut ancestors = hooks.ancestors().filter(|it| it.file_name().is_some());
            folder.ends_with(hooks) && names::is_any(name, HOOKS)
                || may_be_link && ancestors.any(|it| path.ends_with(it))
        };
        names::is_autorun(path)
            || may_be_link && names::leads_to_autorun(name)
            || self.paths.iter().any(|it| path.starts_with(&**it) || it.starts_with(path))
            || self.missing.iter().any(|it| it.starts_with(path))
            || self.hooks.as_ref().is_some_and(is_hook)
            || self.python_starts.iter().any(|(start, modules)| {
                let module =
                    path.strip_prefix(&**start).ok().and_then(|it| module_at(it, may_be_link));
                module.is_some_and(|it| modules.contains(it))
            })
    }
}

/// The module that Python would take from this file, whose path is relative to where it starts.
fn module_at(path: &Path, may_be_link: bool) -> Option<&str> {
    match path.to_str()?.split_once('/') {
        None => module_of(path.to_str()?).filter(|_| may_be_link || path.extension().is_some()),
        Some((package, file)) => (module_of(file) == Some("__init__")).then_some(package),
    }
}

fn links_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    entries(folder).filter(|it| it.file_type().is_ok_and(|it| it.is_symlink())).map(|it| it.path())
}
