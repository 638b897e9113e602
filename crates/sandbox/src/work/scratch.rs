//! `--scratch`: a work folder on disk that goes with its sandbox.

use std::path::PathBuf;

use anyhow::Context as _;

use super::tree::remove_all;
use crate::folders::make_folder;
use crate::plan::{Content, Volume, WORK};
use crate::print_note;

pub(super) struct Scratch {
    /// That of the supervisor's folder.
    name: String,
}

impl Scratch {
    pub(super) fn make(name: &str, (uid, gid): (u32, u32)) -> anyhow::Result<Self> {
        // The outer folder is not the sandbox's, so it cannot open the inner one to other users.
        let made = make_folder(&path(name), 0o700).map(|()| Self { name: name.to_owned() });
        let scratch = made.context("cannot make a scratch folder in /var/tmp")?;
        make_folder(&scratch.inner(), 0o700)?;
        std::os::unix::fs::chown(scratch.inner(), Some(uid), Some(gid))?;
        Ok(scratch)
    }

    pub(super) fn volume(&self, executable: bool) -> Volume {
        Volume::new(WORK, Content::Writable(self.inner()), executable)
    }

    fn inner(&self) -> PathBuf {
        path(&self.name).join("work")
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove_scratch(&self.name);
    }
}

/// `name` is that of the supervisor's folder.
pub(crate) fn remove_scratch(name: &str) {
    let path = path(name);
    if let Err(error) = remove_all(&path) {
        print_note(format_args!("cannot delete {}: {error}", path.display()));
    }
}

fn path(name: &str) -> PathBuf {
    format!("/var/tmp/portcullis-scratch-{name}").into()
}
