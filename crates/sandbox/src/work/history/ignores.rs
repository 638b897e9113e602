//! Which files of a folder git would ignore.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::work::names;
use crate::work::text::{RawPath, utf8_lines};
use crate::work::tree::Tree;

pub(super) const GITIGNORE: &str = ".gitignore";
const MAX_PATTERNS: u64 = 256 << 10;

pub(in crate::work) struct Ignores<'a> {
    tree: &'a Tree,
    /// The top of each repository, with the patterns that it has beside its `.gitignore` files.
    repositories: &'a [(RawPath, String)],
    /// For each folder, the patterns in force, outermost first. `None` if it is ignored itself.
    folders: HashMap<PathBuf, Option<Vec<Arc<Gitignore>>>>,
    /// What stands for some of the `.gitignore` files.
    assumed: HashMap<PathBuf, Vec<u8>>,
}

impl<'a> Ignores<'a> {
    pub(in crate::work) fn new(tree: &'a Tree, repositories: &'a [(RawPath, String)]) -> Self {
        Self { tree, repositories, folders: HashMap::new(), assumed: HashMap::new() }
    }

    /// Before the first question.
    pub(super) fn assume(&mut self, gitignore: &Path, patterns: Vec<u8>) {
        self.assumed.insert(gitignore.to_owned(), patterns);
    }

    /// A `.gitignore` in a folder that counts is never ignored, so that none hides itself.
    pub(super) fn has(&mut self, path: &Path, is_folder: bool) -> bool {
        let whole = self.tree.path().join(path);
        let Some(patterns) = self.patterns_in(path.parent().unwrap_or(path)) else { return true };
        names::is_dependency(path)
            || !path.ends_with(GITIGNORE) && matches(patterns, &whole, is_folder)
    }

    fn patterns_in(&mut self, folder: &Path) -> Option<&[Arc<Gitignore>]> {
        let mut unknown: Vec<&Path> =
            folder.ancestors().take_while(|it| !self.folders.contains_key(*it)).collect();
        while let Some(next) = unknown.pop() {
            let patterns = self.compute_patterns(next);
            self.folders.insert(next.to_owned(), patterns);
        }
        self.folders.get(folder)?.as_deref()
    }

    /// Those of the folder above are known.
    fn compute_patterns(&self, folder: &Path) -> Option<Vec<Arc<Gitignore>>> {
        let whole = self.tree.path().join(folder);
        let mut patterns = match folder.parent() {
            Some(parent) => self.folders.get(parent)?.clone()?,
            None => self.patterns_above(),
        };
        if let Some((_, excludes)) = self.repositories.iter().find(|(top, _)| **top == *whole) {
            patterns = Vec::from_iter(compile(&whole, excludes));
        } else if names::is_dependency(folder) || matches(&patterns, &whole, true) {
            return None;
        }
        let own = folder.join(GITIGNORE);
        if let Some(text) = self.assumed.get(&own) {
            patterns.extend(compile(&whole, &utf8_lines(text)));
        } else if self.tree.stat(&own).is_ok_and(|it| it.is_some_and(|it| it.is_file())) {
            let text = self.tree.read(&own, MAX_PATTERNS).unwrap_or_default();
            patterns.extend(compile(&whole, &utf8_lines(&text)));
        }
        Some(patterns)
    }

    /// For a folder that is only a part of its repository.
    fn patterns_above(&self) -> Vec<Arc<Gitignore>> {
        let folder = self.tree.path();
        let around = self.repositories.iter().find(|(top, _)| folder.starts_with(&**top));
        let Some((top, excludes)) = around else { return Vec::new() };
        let above = folder.ancestors().skip(1).take_while(|it| it.starts_with(&**top));
        let own = |it: &Path| compile(it, &utf8_lines(&std::fs::read(it.join(GITIGNORE)).ok()?));
        let mut patterns: Vec<_> = above.filter_map(own).chain(compile(top, excludes)).collect();
        patterns.reverse();
        patterns
    }
}

fn matches(patterns: &[Arc<Gitignore>], path: &Path, is_folder: bool) -> bool {
    let verdict =
        patterns.iter().rev().map(|it| it.matched(path, is_folder)).find(|it| !it.is_none());
    verdict.is_some_and(|it| it.is_ignore())
}

fn compile(folder: &Path, text: &str) -> Option<Arc<Gitignore>> {
    let mut builder = GitignoreBuilder::new(folder);
    for line in text.trim_start_matches('\u{feff}').lines() {
        // Git passes over a pattern that it cannot read, too.
        let _ = builder.add_line(None, line);
    }
    builder.build().ok().filter(|it| !it.is_empty()).map(Arc::new)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_nearest_pattern_wins_and_nothing_comes_back_from_an_ignored_folder() {
        let repository = tempfile::tempdir().unwrap();
        let folder = repository.path().join("part");
        fs::create_dir_all(folder.join("sub")).unwrap();
        fs::write(repository.path().join(GITIGNORE), "\u{feff}*.log\r\n/part/out/\r\n").unwrap();
        fs::write(folder.join("sub").join(GITIGNORE), "*\n!keep.log\n").unwrap();
        let tree = Tree::open(&folder).unwrap();
        let repositories = [(RawPath::from(&repository.path()), "*.tmp\n".to_owned())];
        let mut ignores = Ignores::new(&tree, &repositories);

        for path in ["a.log", "a.tmp", "out/keep.log", "sub/a.rs", "x/node_modules/a.js"] {
            assert!(ignores.has(path.as_ref(), false), "{path}");
        }
        for path in ["a.rs", "out", "sub/keep.log", "sub/.gitignore"] {
            assert!(!ignores.has(path.as_ref(), false), "{path}");
        }
    }
}
