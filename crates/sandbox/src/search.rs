//! Finding programs on the host's `PATH`. `writable` is the folders that a sandbox may write to.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Context as _;

/// Where the user's shell would find a program. A sandbox may have written it, so never run it on the host.
pub(crate) fn which(name: &str) -> Option<PathBuf> {
    folders().into_iter().map(|it| it.join(name)).find(|it| it.is_file())
}

/// A program that no sandbox can have changed, and so is safe to run on the host.
pub(crate) fn program(writable: &[PathBuf], name: &str, package: &str) -> anyhow::Result<PathBuf> {
    let mut found = trusted(writable).map(|it| it.join(name));
    let found = found.find(|it| it.is_file() && !is_sandbox_writable(writable, it));
    found.with_context(|| format!("there is no {name} on the PATH; install {package}"))
}

/// A `PATH` with no folder that a sandbox can write to, for a program that runs helpers.
pub(crate) fn path(writable: &[PathBuf]) -> anyhow::Result<OsString> {
    Ok(std::env::join_paths(trusted(writable))?)
}

/// Whether a sandbox can write to this path, or to a folder on the way to it.
pub(crate) fn is_sandbox_writable(writable: &[PathBuf], path: &Path) -> bool {
    if writable.is_empty() {
        return false;
    }
    let mut ancestors = path.ancestors().filter_map(|it| it.canonicalize().ok());
    ancestors.any(|step| writable.iter().any(|folder| step.starts_with(folder)))
}

/// A relative one might be a folder that a sandbox has written to.
pub(crate) fn folders() -> Vec<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).filter(|it| Path::is_absolute(it)).collect()
}

fn trusted(writable: &[PathBuf]) -> impl Iterator<Item = PathBuf> {
    folders().into_iter().filter(|it| !is_sandbox_writable(writable, it))
}
