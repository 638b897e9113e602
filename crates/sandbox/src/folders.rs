//! Listing and making folders, and the files in them that a sandbox has to read.

use std::fs::{self, DirEntry, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use tempfile::TempDir;

/// A folder that is missing or cannot be read has none.
pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// The path of each of its [`entries`].
pub(crate) fn paths_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    entries(folder).map(|entry| entry.path())
}

/// With exactly this mode, whatever the umask.
pub(crate) fn make_folder(path: &Path, mode: u32) -> std::io::Result<()> {
    fs::create_dir(path).and_then(|()| fs::set_permissions(path, Permissions::from_mode(mode)))
}

/// Other users may traverse it, as a runtime has to, but not list it.
pub(crate) fn temporary_folder(parent: &str) -> std::io::Result<TempDir> {
    let folder =
        tempfile::Builder::new().prefix("portcullis-").rand_bytes(10).tempdir_in(parent)?;
    fs::set_permissions(&folder, Permissions::from_mode(0o711)).map(|()| folder)
}

/// A sandbox is named for the supervisor's folder.
pub(crate) fn name_of(folder: &Path) -> anyhow::Result<String> {
    let name = folder.file_name().and_then(|name| name.to_str());
    Ok(name.context("the sandbox has no name")?.to_owned())
}

/// Readable by all, whatever the umask.
pub(crate) fn write_readable(path: &Path, content: impl AsRef<[u8]>) -> std::io::Result<()> {
    fs::write(path, content).and_then(|()| fs::set_permissions(path, Permissions::from_mode(0o644)))
}
