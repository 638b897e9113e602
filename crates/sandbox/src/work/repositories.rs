//! The repositories in and around a shared folder, and the git directories that a sandbox gets for them.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Context as _;

use super::Share;
use super::git::{self, PrivateGitDir, Repository};
use super::survey::{Cover, MaskReason, Survey};
use super::text::display_path;
use super::view::HostView;
use crate::plan::{Content, Volume};
use crate::print_note;

pub(super) struct Repositories {
    /// The outermost first.
    pub(super) all: Vec<Repository>,
    /// 1 if the first lies around the folder and is not the sandbox's to see, or else 0.
    unshared: usize,
}

impl Repositories {
    /// Covers each git directory that belongs to none of them.
    pub(super) fn open(
        share: &Share,
        survey: &mut Survey,
        view: &HostView,
        writable: &[PathBuf],
    ) -> Self {
        let top = share.source.as_path();
        let mut dot_gits = survey.dot_gits.clone();
        let around = Repository::around(top, writable);
        let is_shared = |around: &Repository| {
            // A home's repository holds the dotfiles.
            let is_home_repository =
                view.forbidden.homes().iter().any(|it| it.starts_with(around.top()));
            let has_its_own = dot_gits.iter().any(|it| it == Path::new(".git"));
            share.target == top && !is_home_repository && !has_its_own && !around.ignores(top)
        };
        let unshared = around.iter().filter(|it| !is_shared(it)).count();
        let mut all = Vec::from_iter(around);
        dot_gits.retain(|path| !survey.is_masked(path));
        dot_gits.sort_by_key(|path| path.parent().map(Path::to_owned));
        for path in dot_gits {
            let whole = top.join(&path);
            let opened = if whole.is_symlink() {
                Err(anyhow::anyhow!("it is a link"))
            } else {
                Repository::open(whole.parent().unwrap_or(top), writable)
            };
            match opened {
                Ok(repository) => all.push(repository),
                Err(error) => {
                    print_note(format_args!(
                        "the sandbox gets no git in {}: {error:#}",
                        display_path(&whole)
                    ));
                    survey.mask(&path, MaskReason::Silent);
                }
            }
        }
        for path in survey.bare_gits.clone() {
            survey.cover(&path, Cover::ReadOnly);
            survey.mask_secret_git_configs(&path);
        }
        Self { all, unshared }
    }

    pub(super) fn shared(&self) -> &[Repository] {
        &self.all[self.unshared..]
    }

    /// Makes one in `place` for each, and covers its `.git`. The masks have to be complete.
    pub(super) fn make_private(
        &self,
        share: &Share,
        survey: &mut Survey,
        private_dir: &Path,
    ) -> anyhow::Result<Vec<PrivateGitDir>> {
        let mut gits = Vec::new();
        for repository in self.shared() {
            // The name stands in the sandbox too, beside those of other folders.
            let name =
                format!("{}-{}", private_dir.file_name().unwrap_or_default().display(), gits.len());
            let failure =
                || format!("cannot give the sandbox git in {}", display_path(repository.top()));
            gits.push(
                make_one(repository, share, survey, &private_dir.join(name))
                    .with_context(failure)?,
            );
        }
        Ok(gits)
    }
}

fn make_one(
    repository: &Repository,
    share: &Share,
    survey: &mut Survey,
    folder: &Path,
) -> anyhow::Result<PrivateGitDir> {
    let top = repository.top();
    let in_repository =
        |path: &Path| Some(share.source.join(path).strip_prefix(top).ok()?.to_owned());
    let masks = survey.covers.iter().filter(|(_, cover)| matches!(cover, Cover::Mask(_)));
    let masked: Vec<PathBuf> = masks.filter_map(|(path, _)| in_repository(path)).collect();
    let mut skip_pathspecs: Vec<Vec<OsString>> = Vec::new();
    for batch in masked.chunks(500) {
        skip_pathspecs.push(batch.iter().map(|path| pathspec(":(literal)", path)).collect());
    }
    if let Some(part) = in_repository("".as_ref()).filter(|it| !it.as_os_str().is_empty()) {
        skip_pathspecs.push(vec![pathspec(":(literal,exclude)", &part)]);
    }
    let dot_git = top.join(".git");
    let is_folder = dot_git.is_dir();
    let inside = is_folder.then(|| share.inside(&dot_git));
    let private = PrivateGitDir::make(repository, folder, inside, &skip_pathspecs, &masked)?;
    if let Ok(path) = dot_git.strip_prefix(&share.source) {
        let source = if is_folder { private.git_dir() } else { private.gitfile() };
        survey.cover(path, Cover::Git(source));
    }
    Ok(private)
}

fn pathspec(magic: &str, path: &Path) -> OsString {
    let mut pathspec = OsString::from(magic);
    pathspec.push(path);
    pathspec
}

/// Those of its mounts that are no covers.
pub(super) fn volumes(private: &PrivateGitDir, share: &Share, view: &HostView) -> Vec<Volume> {
    let mut volumes = Vec::new();
    for (source, target) in &private.borrowed {
        let volume = Volume::new(&**target, Content::ReadOnly(source.0.clone()), false);
        volumes.push(Volume { origin: share.origin(), ..volume });
    }
    let inside = &*private.inside;
    if !inside.starts_with(&share.target) || inside.starts_with(git::SANDBOX_GIT_DIR) {
        let content = Content::Writable(private.git_dir());
        volumes.push(Volume::new(inside, content, view.allows_programs));
    }
    let dot_git = private.location.top.join(".git");
    if !dot_git.starts_with(&share.source) && inside != dot_git {
        volumes.push(Volume::new(dot_git, Content::ReadOnly(private.gitfile()), false));
    }
    volumes
}
