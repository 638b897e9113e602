//! Which host folders a sandbox gets, where it has them, and as whom.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail, ensure};

use super::text::display_path;
use super::{git, links};
use crate::RunOptions;
use crate::plan::{HOME, RUN_DIR, UID, VolumeOwner, WORK};

/// A host folder or file, and its place in the sandbox.
pub(super) struct Share {
    pub(super) source: PathBuf,
    pub(super) target: PathBuf,
    pub(super) is_writable: bool,
    pub(super) flag: &'static str,
}

/// The work folder has its own path in the sandbox, unless that would cover what every sandbox needs.
pub(crate) fn start(options: &RunOptions) -> PathBuf {
    let own = options
        .work
        .as_deref()
        .and_then(|it| it.canonicalize().or_else(|_| std::path::absolute(it)).ok());
    let is_free = |own: &PathBuf| {
        let covers = ["/tmp", "/dev/shm", "/usr", HOME, RUN_DIR]
            .iter()
            .any(|it| Path::new(it).starts_with(own));
        !covers && !own.starts_with(RUN_DIR) && !own.starts_with(git::SANDBOX_GIT_DIR)
    };
    own.filter(is_free).unwrap_or_else(|| WORK.into())
}

/// The work folder comes first.
pub(super) fn shares(options: &RunOptions) -> anyhow::Result<Vec<Share>> {
    let mut shares = Vec::new();
    if let Some(path) = &options.work {
        let source = fs::create_dir_all(path).and_then(|()| path.canonicalize());
        let source = source.with_context(|| format!("cannot use {}", path.display()))?;
        shares.push(Share { source, target: start(options), is_writable: true, flag: "--work" });
    }
    let start = start(options);
    for mount in &options.mounts {
        // `/home/agent/work` is a link to it.
        let below =
            mount.target.strip_prefix(WORK).ok().filter(|_| !mount.target.starts_with(&start));
        let target = below
            .map_or_else(|| mount.target.clone(), |below| start.join(below).components().collect());
        shares.push(Share {
            source: mount.source.clone(),
            target,
            is_writable: mount.is_writable,
            flag: "--mount",
        });
    }
    check_overlaps(&shares, options).map(|()| shares)
}

fn check_overlaps(shares: &[Share], options: &RunOptions) -> anyhow::Result<()> {
    for outer in shares.iter().filter(|it| it.is_writable) {
        let others = shares.iter().filter(|it| !std::ptr::eq(*it, outer));
        let inside = others
            .clone()
            .filter_map(|it| Some(outer.source.join(it.target.strip_prefix(&outer.target).ok()?)));
        // An earlier sandbox may have left a link there, to choose what this one is shown.
        for path in inside.chain(options.mounts.iter().map(|it| it.given.clone())) {
            if let Some(link) = links::follow(&path, &outer.source).links.first() {
                bail!(
                    "--mount follows no link in a writable folder, since a sandbox may have made it: {}",
                    display_path(&outer.source.join(link))
                );
            }
        }
        for inner in others.filter(|it| it.is_writable) {
            ensure!(
                !inner.source.starts_with(&outer.source),
                "{} is writable already, as a part of {}",
                display_path(&inner.source),
                display_path(&outer.source)
            );
        }
    }
    Ok(())
}

/// Under root it is the folder's owner. For a folder of root's that is uid 1001, whom the mount takes
/// for root; only a container engine cannot mount so, and there it is a root with no capabilities.
pub(super) fn owner(
    options: &RunOptions,
    writable: Option<&PathBuf>,
) -> anyhow::Result<(u32, u32)> {
    let uid = rustix::process::getuid();
    if !uid.is_root() {
        return Ok((uid.as_raw(), rustix::process::getgid().as_raw()));
    }
    Ok(match writable.map(|it| it.metadata()).transpose()? {
        Some(found) if found.uid() != 0 => {
            (found.uid(), if found.gid() == 0 { UID } else { found.gid() })
        }
        Some(found) if options.image.is_some() => (0, found.gid()),
        _ => (UID, UID),
    })
}

impl Share {
    /// Where the sandbox has this host path.
    pub(super) fn inside(&self, path: &Path) -> PathBuf {
        path.strip_prefix(&self.source).map_or_else(|_| path.to_owned(), |it| self.target.join(it))
    }

    /// The other way round.
    pub(super) fn outside(&self, path: &Path) -> PathBuf {
        path.strip_prefix(&self.target).map_or_else(|_| path.to_owned(), |it| self.source.join(it))
    }

    pub(super) fn origin(&self) -> VolumeOwner {
        let is_owned_by_root = self.is_writable
            && rustix::process::getuid().is_root()
            && self.source.metadata().is_ok_and(|it| it.uid() == 0);
        if is_owned_by_root { VolumeOwner::Root } else { VolumeOwner::Other }
    }
}
