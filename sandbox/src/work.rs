//! The host's folder that a sandbox may write to.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail, ensure};
use tempfile::TempDir;

use crate::plan::UID;
use crate::{Options, say};

/// The folder on the host behind `--work` or `--scratch`. Dropping it undoes what was done to it.
pub(crate) struct Work {
    pub(crate) path: PathBuf,
    scratch: Option<TempDir>,
    /// Root's folder is the sandbox's while it runs.
    lent: bool,
}

impl Work {
    pub(crate) fn of(options: &Options, secrets: &[PathBuf]) -> anyhow::Result<Option<Self>> {
        let scratch = options
            .scratch
            .then(|| tempfile::Builder::new().prefix("portcullis-scratch-").tempdir_in("/var/tmp"));
        let scratch = scratch.transpose().context("cannot make a scratch folder in /var/tmp")?;
        let Some(path) = scratch.as_ref().map(TempDir::path).or(options.work.as_deref()) else {
            return Ok(None);
        };
        let path = fs::create_dir_all(path)
            .and_then(|()| path.canonicalize())
            .with_context(|| format!("cannot use {}", path.display()))?;
        refuse_secrets(&path, secrets, "--work")?;
        if let Some(policy) = options
            .policy
            .as_ref()
            .filter(|it| it.canonicalize().is_ok_and(|it| it.starts_with(&path)))
        {
            say(format_args!(
                "the sandbox can edit {}, which would change the next run; keep it outside --work",
                policy.display()
            ));
        }
        let found = path.metadata()?;
        let lent =
            rustix::process::getuid().is_root() && found.uid() == 0 && found.mode() & 0o002 == 0;
        if lent {
            ensure!(
                path.components().count() > 2 || path.read_dir()?.next().is_none(),
                "{} is too near the root to give to a sandbox",
                path.display()
            );
            chown(&path, Some(UID), None)
                .with_context(|| format!("cannot lend {} to uid {UID}", path.display()))?;
            if path.read_dir()?.next().is_some() {
                say(format_args!(
                    "the sandbox is never root, so it can add to {} but not edit root's files there",
                    path.display()
                ));
            }
        }
        Ok(Some(Self { path, scratch, lent }))
    }

    /// An earlier sandbox may have left a link here, to choose what the next one is shown.
    pub(crate) fn refuse_links(&self, mounted: &Path) -> anyhow::Result<()> {
        let is_here =
            |folder: &Path| folder.canonicalize().is_ok_and(|it| it.starts_with(&self.path));
        // With a slash at its end, a link would pass for its folder.
        let mounted: PathBuf = mounted.components().collect();
        match mounted.ancestors().find(|it| it.is_symlink() && it.parent().is_some_and(is_here)) {
            Some(link) => bail!(
                "--mount follows no link in --work, since a sandbox may have made it: {}",
                link.display()
            ),
            None => Ok(()),
        }
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        if self.scratch.is_some() {
            unlock(&self.path, 0);
        } else if self.lent
            && let Err(error) = chown(&self.path, Some(0), None)
        {
            say(format_args!("cannot give {} back to root: {error}", self.path.display()));
        }
    }
}

/// A sandbox may leave folders that their owner cannot enter, and so could not delete.
fn unlock(folder: &Path, depth: u32) {
    let _ = fs::set_permissions(folder, Permissions::from_mode(0o700));
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    for entry in
        entries.filter(|entry| depth < 256 && entry.file_type().is_ok_and(|it| it.is_dir()))
    {
        unlock(&entry.path(), depth + 1);
    }
}

pub(crate) fn refuse_secrets(shared: &Path, secrets: &[PathBuf], flag: &str) -> anyhow::Result<()> {
    if let Some(secret) = secrets.iter().find(|it| shared.starts_with(it)) {
        bail!("{flag} {} would give the sandbox what {} holds", shared.display(), secret.display());
    }
    if let Some(secret) = secrets.iter().find(|secret| secret.starts_with(shared)) {
        bail!(
            "{flag} {} would give the sandbox {}; choose a narrower folder",
            shared.display(),
            secret.display()
        );
    }
    Ok(())
}
