//! A submodule that a sandbox has cloned has its git directory in the sandbox's own, which is about to go.
//! It moves into the submodule, where the sweep treats it as any repository that the sandbox has made.

use std::collections::HashSet;
use std::path::Path;

use super::folder::Folder;
use super::git::{list_with_size_limit, sanitize};
use super::guard::gitfile_target;
use super::history::MAX_FILE;
use super::text::display_path;
use super::tree::Tree;
use super::walk::walk;

/// Returns a note for each that it could not keep.
pub(super) fn adopt(Folder { start, inspector, .. }: &Folder) -> Vec<String> {
    let mut notes = Vec::new();
    if !start.gits.iter().any(|it| it.git_dir().join("modules").exists()) {
        return notes;
    }
    let tree = &inspector.tree;
    let mut adopted = HashSet::new();
    for (path, stat) in walk(tree, "".as_ref(), &|it: &Path| !it.ends_with(".git")).entries() {
        let is_new = inspector.before.stat(&path).is_none();
        if !path.ends_with(".git") || !stat.is_file() || !is_new {
            continue;
        }
        let content = tree.read(&path, 4096).unwrap_or_default();
        let Some(target) = gitfile_target(&start.path.join(&path), &content) else { continue };
        for (private, inside) in start.gits.iter().zip(&start.rules.private_gits) {
            if let Ok(module) = target.strip_prefix(&**inside)
                && module.starts_with("modules")
                && adopted.insert(target.clone())
                && let Err(error) = copy_module(&private.git_dir(), module, tree, &path)
            {
                notes.push(format!(
                    "cannot keep the repository of {}: {error}",
                    display_path(&path)
                ));
            }
        }
    }
    notes
}

fn copy_module(git_dir: &Path, module: &Path, tree: &Tree, dot_git: &Path) -> anyhow::Result<()> {
    let from = Tree::open(git_dir)?;
    let is_wanted = |it: &Path| it != module.join("modules") && it != module.join("hooks");
    let listing = list_with_size_limit(&from, module, is_wanted)?;
    if listing.stat(&module.join("HEAD")).is_none() {
        return Ok(());
    }
    tree.remove(dot_git)?;
    for (path, stat) in listing.entries() {
        let below = path.strip_prefix(module).unwrap_or(&path);
        let copy = dot_git.join(below);
        if stat.is_folder() {
            tree.make_folder(&copy)?;
        } else if stat.is_file() && sanitize::is_config(below) {
            let config = from.read(&path, MAX_FILE)?;
            tree.write(&copy, 0o100644, &sanitize::config(&config).unwrap_or(config))?;
        } else if stat.is_file() && !below.ends_with("commondir") && !below.ends_with("alternates")
        {
            tree.write_from(&copy, stat.mode & 0o666, from.file(&path)?)?;
        }
    }
    Ok(())
}
