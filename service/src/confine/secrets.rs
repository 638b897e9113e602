//! What is the mediator's alone.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::Config;

/// Files and folders, by the names that a config gave them. Links are followed anew at each question.
#[derive(Default)]
pub(super) struct Secrets(Vec<PathBuf>);

impl Secrets {
    pub(super) fn of(config: &Config) -> Self {
        let mut secrets = Self::default();
        secrets.add(config);
        secrets
    }

    pub(super) fn add(&mut self, config: &Config) {
        let state = ["mediator", "audit/mediator"].map(|name| config.state_dir.join(name));
        // A descriptor of the mediator's would here mean one of ours.
        let files = config.mediator_files().filter(|path| !path.starts_with("/proc/self"));
        files.chain(state).for_each(|path| self.insert(path));
    }

    pub(super) fn insert(&mut self, path: PathBuf) {
        if !self.0.contains(&path) {
            self.0.push(path);
        }
    }

    pub(super) fn names(&self) -> &[PathBuf] {
        &self.0
    }

    /// Where each lies now, or would lie if it were made.
    pub(super) fn places(&self) -> Vec<PathBuf> {
        self.0.iter().map(|path| place(path)).collect()
    }

    /// Whether `file`, which was opened as `path`, is one of them under any name.
    pub(super) fn include(&self, path: &Path, file: &File) -> bool {
        let (Ok(opened), path) = (file.metadata(), place(path)) else { return true };
        self.places().iter().any(|secret| {
            let is_same = |it: fs::Metadata| (it.dev(), it.ino()) == (opened.dev(), opened.ino());
            path.starts_with(secret) || fs::metadata(secret).is_ok_and(is_same)
        })
    }
}

pub(super) fn place(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    fs::canonicalize(&path).unwrap_or_else(|_| match path.parent().zip(path.file_name()) {
        Some((folder, name)) => place(folder).join(name),
        None => path.clone(),
    })
}
