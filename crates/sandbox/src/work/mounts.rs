//! From a folder's covers to the mounts that a runtime makes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};
use serde::{Deserialize, Serialize};

use super::history::{Blobs, FileVersion, MAX_FILE};
use super::survey::{Cover, Survey};
use super::text::{RawPath, display_path};
use super::tree::{Stat, Tree};
use super::view::HostView;
use super::{Share, names};
use crate::plan::{Content, Volume};

/// bubblewrap takes 9,000 arguments, and three go to a mount.
const MAX_MOUNTS: usize = 2500;
/// A folder with more in it is read-only, and has no copy.
const MAX_COPIED_FILES: usize = 2000;

pub(super) struct Mounts<'a> {
    share: &'a Share,
    survey: &'a Survey,
    view: &'a HostView,
    /// Where copies go, and what keeps their first versions. `None` for a read-only folder.
    copying: Option<(&'a Path, &'a Blobs)>,
    pub(super) copies: Vec<CopiedPath>,
}

/// A file or folder of which the sandbox has a copy.
#[derive(Serialize, Deserialize)]
pub(super) struct CopiedPath {
    /// Holds the copy under the same relative path as the shared folder holds the original.
    #[serde(rename = "place")]
    pub(super) copy_dir: RawPath,
    pub(super) path: RawPath,
    pub(super) files: BTreeMap<RawPath, FileVersion>,
}

impl<'a> Mounts<'a> {
    pub(super) fn new(
        share: &'a Share,
        survey: &'a Survey,
        view: &'a HostView,
        copying: Option<(&'a Path, &'a Blobs)>,
    ) -> Self {
        Self { share, survey, view, copying, copies: Vec::new() }
    }

    pub(super) fn all(&mut self) -> anyhow::Result<Vec<Volume>> {
        let top = Path::new("");
        let content = if self.share.is_writable { Content::Writable } else { Content::ReadOnly };
        let mut volumes = vec![self.shared(top, content)];
        for (path, cover) in &self.survey.covers {
            let volume = self.cover(path, cover);
            volumes.extend(volume.with_context(|| {
                format!("cannot cover {}", display_path(&self.share.source.join(path)))
            })?);
        }
        if self.share.is_writable {
            let environments = self.environments();
            volumes.extend(environments.iter().map(|path| self.shared(path, Content::Writable)));
            let pins =
                self.pins().into_iter().filter(|it| !environments.iter().any(|path| path == it));
            volumes.extend(pins.map(|path| self.shared(path, Content::Pin)));
            for volume in &mut volumes {
                volume.executable |= environments
                    .iter()
                    .any(|it| volume.target.starts_with(self.share.target.join(it)));
            }
        }
        ensure!(
            volumes.len() <= MAX_MOUNTS,
            "{} needs more than {MAX_MOUNTS} mounts for its secrets and repositories; --hide the folders that hold most",
            display_path(&self.share.source)
        );
        Ok(volumes)
    }

    fn cover(&mut self, path: &Path, cover: &Cover) -> anyhow::Result<Option<Volume>> {
        let Some(stat) = self.survey.tree.stat(path)?.filter(|it| !it.is_link()) else {
            return Ok(None);
        };
        let content = match cover {
            Cover::Mask(_) => Content::ReadOnly(self.view.empty_masks.join(if stat.is_folder() {
                "folder"
            } else {
                "file"
            })),
            Cover::Git(private) if stat.is_folder() => Content::Writable(private.clone()),
            Cover::Git(gitfile) => Content::ReadOnly(gitfile.clone()),
            Cover::Copy => match self.copy(path, stat)? {
                Some(copy) => Content::Writable(copy),
                None => return self.cover(path, &Cover::ReadOnly),
            },
            Cover::ReadOnly => return Ok(Some(self.shared(path, Content::ReadOnly))),
        };
        Ok(Some(Volume::new(self.share.target.join(path), content, self.view.allows_programs)))
    }

    /// The host's own file or folder.
    fn shared(&self, path: &Path, content: fn(PathBuf) -> Content) -> Volume {
        let within = |top: &Path| top.join(path).components().collect::<PathBuf>();
        let executable = !self.share.is_writable || self.view.allows_programs;
        let volume = Volume::new(
            within(&self.share.target),
            content(within(&self.share.source)),
            executable,
        );
        Volume { origin: self.share.origin(), ..volume }
    }

    /// `None` if it is too large, or holds what no copy may.
    fn copy(&mut self, path: &Path, stat: Stat) -> anyhow::Result<Option<PathBuf>> {
        let Some((copy_dir, blobs)) = self.copying else { return Ok(None) };
        let Survey { tree, listing, covers, .. } = self.survey;
        let folders = listing.folders.iter().filter(|(folder, _)| folder.starts_with(path));
        let below = folders.flat_map(|(folder, entries)| {
            entries.iter().map(move |it| (folder.join(&it.name), it.stat))
        });
        let mut entries: Vec<(PathBuf, Stat)> = below.chain([(path.to_owned(), stat)]).collect();
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        let size: u64 = entries.iter().filter(|it| !it.1.is_folder()).map(|it| it.1.size).sum();
        let is_unlisted = |(path, stat): &(PathBuf, Stat)| {
            stat.is_folder() && !listing.folders.contains_key(path) && !covers.contains_key(path)
        };
        if size > MAX_FILE || entries.len() > MAX_COPIED_FILES || entries.iter().any(is_unlisted) {
            return Ok(None);
        }

        let copy_dir = copy_dir.join(format!("copy-{}", self.copies.len()));
        fs::create_dir(&copy_dir)?;
        let copy = Tree::open(&copy_dir)?;
        let mut files = BTreeMap::new();
        for (inner, stat) in entries {
            let cover =
                inner.ancestors().take_while(|it| *it != path).find(|it| covers.contains_key(*it));
            if cover.is_some_and(|it| it != inner) {
                continue;
            }
            if stat.is_folder() {
                copy.make_folder(&inner)?;
                continue;
            }
            // A cover needs only something to lie on.
            let content = if cover.is_some() { Vec::new() } else { tree.read(&inner, MAX_FILE)? };
            let mode = if stat.is_link() { stat.mode } else { 0o100000 | stat.mode & 0o777 };
            copy.write(&inner, mode, &content)?;
            files.insert(RawPath(inner), blobs.put(mode, &content)?);
        }
        self.copies.push(CopiedPath {
            copy_dir: RawPath(copy_dir.clone()),
            path: RawPath::from(&path),
            files,
        });
        Ok(Some(copy_dir.join(path)))
    }

    /// Were a folder above a cover renamed, the sandbox could make a new one with anything in it.
    fn pins(&self) -> BTreeSet<&'a Path> {
        let covers = &self.survey.covers;
        let above = covers.keys().flat_map(|path| path.ancestors().skip(1));
        above
            .filter(|it| {
                !it.as_os_str().is_empty() && !it.ancestors().any(|it| covers.contains_key(it))
            })
            .collect()
    }

    /// The project's virtual environments, whose scripts and native modules may run where nothing else may.
    fn environments(&self) -> Vec<PathBuf> {
        let Survey { listing, covers, .. } = self.survey;
        let at_the_top = listing
            .folders
            .get(Path::new(""))
            .into_iter()
            .flatten()
            .map(|it| PathBuf::from(&it.name));
        let is_one = |path: &PathBuf| {
            listing.stat(&path.join("pyvenv.cfg")).is_some()
                && !covers.contains_key(path)
                && !names::is_autorun(path)
        };
        at_the_top.filter(|path| !self.view.allows_programs && is_one(path)).collect()
    }
}
