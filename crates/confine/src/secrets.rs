//! What is the mediator's alone.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use portcullis_config::Config;

/// Files and folders, by the names that a config gave them. Links are followed anew at each question.
#[derive(Default)]
pub(crate) struct Secrets(Vec<PathBuf>);

impl Secrets {
    pub(crate) fn of(config: &Config) -> Self {
        let mut secrets = Self::default();
        secrets.add(config);
        secrets
    }

    pub(crate) fn add(&mut self, config: &Config) {
        let state = ["mediator", "audit/mediator"].map(|name| config.fixed.state_dir.join(name));
        // A descriptor of the mediator's would here mean one of ours.
        let files =
            config.mediator_files().into_iter().filter(|path| !path.starts_with("/proc/self"));
        files.chain(state).for_each(|path| self.insert(path));
    }

    pub(crate) fn insert(&mut self, path: PathBuf) {
        if !self.0.contains(&path) {
            self.0.push(path);
        }
    }

    pub(crate) fn names(&self) -> &[PathBuf] {
        &self.0
    }

    /// Where each lies now, or would lie if it were made.
    pub(crate) fn real_paths(&self) -> Vec<PathBuf> {
        self.0.iter().map(|path| real_path(path)).collect()
    }

    /// Whether `file`, which was opened as `path`, is one of them under any name.
    pub(crate) fn include(&self, path: &Path, file: &File) -> bool {
        let (Ok(opened), path) = (file.metadata(), real_path(path)) else { return true };
        let is_same = |it: fs::Metadata| (it.dev(), it.ino()) == (opened.dev(), opened.ino());
        // The path says where the file lies only if it is its one name, and no link has changed since.
        let lies_there = opened.nlink() == 1 && fs::symlink_metadata(&path).is_ok_and(is_same);
        self.real_paths().iter().any(|secret| {
            path.starts_with(secret)
                || fs::metadata(secret).is_ok_and(is_same)
                || !lies_there && holds(secret, &is_same)
        })
    }
}

fn holds(folder: &Path, is_same: &impl Fn(fs::Metadata) -> bool) -> bool {
    fs::read_dir(folder).into_iter().flatten().flatten().any(|entry| match entry.metadata() {
        Ok(found) if found.is_dir() => holds(&entry.path(), is_same),
        found => found.is_ok_and(is_same),
    })
}

pub(crate) fn real_path(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    fs::canonicalize(&path).unwrap_or_else(|_| match path.parent().zip(path.file_name()) {
        Some((folder, name)) => real_path(folder).join(name),
        None => path.clone(),
    })
}
