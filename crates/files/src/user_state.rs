//! The user's own state folder, which needs no config.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};

/// Makes the folder if need be. A user with no home to write in gets one under /var/tmp.
pub fn user_state_dir() -> anyhow::Result<PathBuf> {
    if let Some(folder) = xdg_state_dir().filter(|folder| create_if_owned(folder).unwrap_or(false))
    {
        return Ok(folder);
    }
    let uid = rustix::process::geteuid().as_raw();
    let folder = PathBuf::from(format!("/var/tmp/portcullis-state-{uid}"));
    let hint = "set XDG_STATE_HOME to a folder of your own";
    let is_owned = create_if_owned(&folder)
        .with_context(|| format!("there is no folder for the state of runs; {hint}"))?;
    ensure!(is_owned && !folder.is_symlink(), "{} is another user's; {hint}", folder.display());
    Ok(folder)
}

/// Where the XDG convention puts it, if the environment names a home.
pub fn xdg_state_dir() -> Option<PathBuf> {
    let chosen = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    let chosen = chosen.filter(|folder| folder.is_absolute());
    let parent = chosen.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?;
    Some(parent.join("portcullis"))
}

/// Makes nothing in another user's home, as root would under `sudo -E`.
fn create_if_owned(folder: &Path) -> io::Result<bool> {
    let uid = rustix::process::geteuid().as_raw();
    let nearest = folder.ancestors().find_map(|it| fs::metadata(it).ok());
    if nearest.is_some_and(|found| found.uid() != uid && found.uid() != 0) {
        return Ok(false);
    }
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    Ok(fs::metadata(folder)?.uid() == uid)
}
