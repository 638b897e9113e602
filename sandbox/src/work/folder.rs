//! Makes one folder of the host's ready for a sandbox to write to.

use std::collections::BTreeSet;
use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, ensure};
use serde::{Deserialize, Serialize};

use super::git::{self, Private, Repository};
use super::guard::{Covered, Inspector, Rules};
use super::history::{History, Journal, MAX_FILE, Snapshot};
use super::links::follow;
use super::mounts::{Copied, Mounts};
use super::survey::{Cover, Masked, Survey};
use super::text::{Name, shown};
use super::tree::{Stat, Tree};
use super::view::View;
use super::walk::walk;
use super::{Share, autorun, report};
use crate::plan::{Content, Volume};
use crate::say;

pub(super) const SNAPSHOT: &str = "snapshot";

pub(super) struct Folder {
    pub(super) start: Start,
    pub(super) inspector: Arc<Inspector>,
    /// While these are open, no file that the sandbox makes can have a covered file's inode.
    _covered: Vec<OwnedFd>,
}

/// All that it takes to finish the run, also for a process that did not start it.
#[derive(Serialize, Deserialize)]
pub(super) struct Start {
    pub(super) path: Name,
    /// Our own files for it.
    pub(super) place: Name,
    pub(super) rules: Rules,
    pub(super) copies: Vec<Copied>,
    /// The outermost first.
    pub(super) gits: Vec<Private>,
    pub(super) excludes: Vec<(Name, String)>,
    /// What `run` itself writes here.
    pub(super) own_files: Vec<Name>,
}

pub(super) struct Prepared {
    pub(super) folder: Folder,
    pub(super) volumes: Vec<Volume>,
    pub(super) git_config: String,
}

impl Folder {
    pub(super) fn prepare(
        share: &Share,
        mut survey: Survey,
        view: &mut View,
        history: &History,
        journal: &Journal,
        place: &Path,
    ) -> anyhow::Result<Prepared> {
        let top = share.source.as_path();
        let writable = journal.writable();
        fs::create_dir(place)?;
        let gate_paths = survey.cover_gates(&view.gates, true)?;
        view.mask_hidden(&mut survey)?;
        let repositories = open_repositories(share, &mut survey, view, &writable);
        let mut guarded = autorun::find(&survey, &repositories, view.forbidden.homes());
        ensure!(
            !guarded.contains(Path::new("")),
            "the host runs programs from {} by itself: it is on your PATH, or holds git's hooks or your settings; give the sandbox a copy",
            shown(top)
        );
        for folder in crate::search::folders().iter().filter(|it| it.starts_with(top)) {
            say(format_args!(
                "changes to {}, which is on your PATH, will be held back",
                shown(folder)
            ));
        }
        // The sandbox has git directories of its own, and sees none of these.
        guarded.retain(|path| !path.iter().any(super::names::is_git));

        let excludes: Vec<_> =
            repositories.iter().map(|it| (Name::from(&it.top()), it.excludes())).collect();
        let is_shared = || history.folders_in_use(&journal.folder).iter().any(|it| it == top);
        let snapshot = Snapshot::take(
            &history.snapshot_of(top),
            &survey,
            &repositories,
            &excludes,
            is_shared,
            &place.join(SNAPSHOT),
        );
        let snapshot =
            snapshot.with_context(|| format!("cannot record {} as it is now", shown(top)))?;
        snapshot.secrets().iter().for_each(|path| survey.mask_secret(path));
        for path in guarded.iter().chain(&survey.autorun.clone()) {
            if survey.listing.stat(path).is_some_and(|it| it.is_file() || it.is_folder()) {
                survey.cover(path, Cover::Copy);
            }
        }
        survey.settle();

        let mut volumes = Vec::new();
        let mut gits = Vec::new();
        for repository in &repositories {
            let private = make_private(
                repository,
                share,
                &mut survey,
                &place.join(format!("{}-{}", number_of(place), gits.len())),
            );
            let private = private.with_context(|| {
                format!("cannot give the sandbox the repository in {}", shown(repository.top()))
            })?;
            volumes.extend(git_volumes(&private, share, view));
            gits.push(private);
        }
        let mut mounts = Mounts::new(share, &survey, view, Some((place, &journal.blobs)));
        volumes.extend(mounts.all()?);
        let copies = mounts.copies;
        give_to_sandbox(place, view.owner)?;
        report::tell_masks(top, &survey.covers, &view.here);
        report::tell_tracked(
            gits.iter().flat_map(|it| &it.skipped).filter(|it| it.starts_with(top)),
            &view.here,
        );

        guarded.extend(gate_paths.iter().cloned());
        let (mut rules, covered) = rules(&survey, guarded, &gits, share, journal)?;
        rules.gates = gate_paths.into_iter().map(Name).collect();
        view.hidden.extend(rules.masked.iter().map(|it| top.join(&**it)));
        let inspector =
            Arc::new(Inspector::new(survey.tree, rules.clone(), snapshot, journal.blobs.clone()));
        let start = Start {
            path: Name::from(&top),
            place: Name::from(&place),
            rules,
            copies,
            gits,
            excludes,
            own_files: view
                .own_files
                .iter()
                .filter_map(|it| follow(it, top).end.map(Name))
                .collect(),
        };
        let own = repositories.first().filter(|it| top.starts_with(it.top()));
        Ok(Prepared {
            folder: Self { start, inspector, _covered: covered },
            volumes,
            git_config: git::system_config(own, &writable),
        })
    }

    /// For a run whose keeper was killed.
    pub(super) fn reopen(start: Start, journal: &Journal) -> anyhow::Result<Self> {
        let tree = Tree::open(&start.path).with_context(|| format!("cannot use {}", start.path))?;
        let snapshot = Snapshot::read(&start.place.join(SNAPSHOT))?;
        let inspector =
            Arc::new(Inspector::new(tree, start.rules.clone(), snapshot, journal.blobs.clone()));
        Ok(Self { start, inspector, _covered: Vec::new() })
    }
}

/// Covers each git directory that is none of them.
fn open_repositories(
    share: &Share,
    survey: &mut Survey,
    view: &View,
    writable: &[PathBuf],
) -> Vec<Repository> {
    let top = share.source.as_path();
    let is_a_top = survey.dot_gits.iter().any(|it| it == Path::new(".git"));
    let around = (!is_a_top && share.target == top)
        .then(|| Repository::around(top, view.forbidden.homes(), writable));
    let mut repositories = Vec::from_iter(around.flatten());
    let mut dot_gits = survey.dot_gits.clone();
    dot_gits.retain(|path| !survey.is_masked(path));
    dot_gits.sort_by_key(|path| path.parent().map(Path::to_owned));
    for path in dot_gits {
        let whole = top.join(&path);
        let opened = match whole.is_symlink() {
            true => Err(anyhow::anyhow!("it is a link")),
            false => Repository::open(whole.parent().unwrap_or(top), writable),
        };
        match opened {
            Ok(repository) => repositories.push(repository),
            Err(error) => {
                say(format_args!("the sandbox gets no git in {}: {error:#}", shown(&whole)));
                survey.mask(&path, Masked::Quietly);
            }
        }
    }
    for path in survey.bare_gits.clone() {
        survey.cover(&path, Cover::ReadOnly);
        survey.mask_secret_git_configs(&path);
    }
    repositories
}

fn make_private(
    repository: &Repository,
    share: &Share,
    survey: &mut Survey,
    folder: &Path,
) -> anyhow::Result<Private> {
    let top = repository.top();
    let below_the_top =
        |path: &Path| Some(share.source.join(path).strip_prefix(top).ok()?.to_owned());
    let masks = survey.covers.iter().filter(|(_, cover)| matches!(cover, Cover::Mask(_)));
    let masked: Vec<PathBuf> = masks.filter_map(|(path, _)| below_the_top(path)).collect();
    let literal = |path: &Path, magic| format!(":(literal{magic}){}", path.to_string_lossy());
    let mut unseen: Vec<Vec<String>> =
        masked.chunks(500).map(|it| it.iter().map(|path| literal(path, "")).collect()).collect();
    if let Some(part) = below_the_top("".as_ref()).filter(|it| !it.as_os_str().is_empty()) {
        unseen.push(vec![literal(&part, ",exclude")]);
    }
    let dot_git = top.join(".git");
    let is_folder = dot_git.is_dir();
    let private = Private::make(
        repository,
        folder,
        is_folder.then(|| inside(share, &dot_git)),
        &unseen,
        &masked,
    )?;
    if let Ok(path) = dot_git.strip_prefix(&share.source) {
        survey
            .cover(path, Cover::Git(if is_folder { private.git_dir() } else { private.gitfile() }));
    }
    Ok(private)
}

/// Those that are no covers.
fn git_volumes(private: &Private, share: &Share, view: &View) -> Vec<Volume> {
    let borrowed = private.borrowed.iter().map(|(source, target)| {
        let volume = Volume::new(&**target, Content::ReadOnly(source.0.clone()), false);
        Volume { origin: share.origin(), ..volume }
    });
    let mut volumes: Vec<Volume> = borrowed.collect();
    if !private.inside.starts_with(&share.target) || private.inside.starts_with(git::INSIDE) {
        volumes.push(Volume::new(
            &*private.inside,
            Content::Writable(private.git_dir()),
            view.allows_programs,
        ));
    }
    let dot_git = private.location.top.join(".git");
    if !dot_git.starts_with(&share.source) && *private.inside != *dot_git {
        volumes.push(Volume::new(dot_git, Content::ReadOnly(private.gitfile()), false));
    }
    volumes
}

fn rules(
    survey: &Survey,
    guarded: BTreeSet<PathBuf>,
    gits: &[Private],
    share: &Share,
    journal: &Journal,
) -> anyhow::Result<(Rules, Vec<OwnedFd>)> {
    let tree = &survey.tree;
    let mut rules = Rules {
        top_mode: tree.stat("".as_ref())?.unwrap_or_default().mode,
        guarded: guarded
            .iter()
            .filter(|path| !path.ancestors().skip(1).any(|it| guarded.contains(it)))
            .map(Name::from)
            .collect(),
        private_gits: gits.iter().map(|it| Name(outside(share, &it.inside))).collect(),
        ..Rules::default()
    };
    let mut handles = Vec::new();
    for (path, cover) in &survey.covers {
        let Ok(handle) = tree.handle(path) else { continue };
        let stat = Stat::from(rustix::fs::fstat(&handle)?);
        if stat.is_link() {
            continue;
        }
        rules
            .covered
            .entry(stat.inode)
            .or_default()
            .push(Covered { path: Name::from(path), device: stat.device });
        rules.masked.extend(matches!(cover, Cover::Mask(_)).then(|| Name::from(path)));
        handles.push(handle);
    }
    let candidates =
        guarded.iter().chain(&survey.autorun).chain(&survey.dot_gits).flat_map(|it| it.ancestors());
    for path in candidates {
        let Some(stat) = survey.listing.stat(path).filter(|it| it.is_file() || it.is_link()) else {
            continue;
        };
        if (stat.is_link() || !survey.is_masked(path))
            && let Ok(content) = tree.read(path, MAX_FILE)
        {
            rules.originals.insert(Name::from(&path), journal.blobs.put(stat.mode, &content)?);
        }
    }
    Ok((rules, handles))
}

fn inside(share: &Share, path: &Path) -> PathBuf {
    path.strip_prefix(&share.source)
        .map_or_else(|_| path.to_owned(), |below| share.target.join(below))
}

/// A place in the sandbox, as it reads from the shared folder on the host.
fn outside(share: &Share, path: &Path) -> PathBuf {
    path.strip_prefix(&share.target)
        .map_or_else(|_| path.to_owned(), |below| share.source.join(below))
}

fn number_of(place: &Path) -> String {
    place.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// All that is mounted from it. Root's own files, like the snapshot, stay root's.
fn give_to_sandbox(place: &Path, (uid, gid): (u32, u32)) -> std::io::Result<()> {
    if !rustix::process::getuid().is_root() {
        return Ok(());
    }
    let listing = walk(&Tree::open(place)?, "".as_ref(), &|_: &Path| true);
    let mut paths = listing.entries().map(|(path, _)| path).filter(|it| it != Path::new(SNAPSHOT));
    paths.try_for_each(|path| std::os::unix::fs::lchown(place.join(path), Some(uid), Some(gid)))
}
