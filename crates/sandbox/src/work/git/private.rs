//! A git directory of the sandbox's own, which starts as a copy of the host's refs and index.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::command::records;
use super::config::{self, Settings};
use super::refs::{self, Refs, SYMBOLIC};
use super::{Repository, RepositoryLocation};
use crate::work::text::RawPath;
use crate::work::tree::{Stat, Tree};

/// Where a sandbox finds the host's objects, and those of its git directories that are no `.git`.
pub(crate) const SANDBOX_GIT_DIR: &str = "/run/portcullis-git";
/// Copied as they are, from the worktree's own directory and from the common one.
const OWN_FILES: [&str; 3] = ["MERGE_HEAD", "MERGE_MSG", "info/sparse-checkout"];
const COMMON_FILES: [&str; 3] = ["shallow", "info/attributes", "logs/refs/stash"];

/// How it started, so that what the sandbox changed can be told from what the host did.
#[derive(Serialize, Deserialize)]
pub(in crate::work) struct PrivateGitDir {
    pub(in crate::work) location: RepositoryLocation,
    /// Holds the git directory, the first index and the `.git` file.
    folder: RawPath,
    /// Where the sandbox has the git directory.
    pub(in crate::work) inside: RawPath,
    /// Each of the host's object folders, and where the sandbox has it.
    pub(in crate::work) borrowed: Vec<(RawPath, RawPath)>,
    /// The tracked files that the sandbox does not see as they are.
    #[serde(skip)]
    pub(in crate::work) skipped: Vec<PathBuf>,
    pub(super) refs: Refs,
    pub(super) head: String,
    pub(super) merging: Vec<String>,
    pub(super) stashes: Vec<String>,
    pub(super) settings: Settings,
    pub(super) index: Option<Stat>,
    pub(super) config: Option<Stat>,
}

impl PrivateGitDir {
    /// `folder` is empty. With no `inside`, the sandbox gets a file that names the git directory.
    ///
    /// `skip_pathspecs` has lists of pathspecs for the tracked files that the sandbox will not see as they are, and
    /// `untracked` the paths that it must not add.
    pub(in crate::work) fn make(
        repository: &Repository,
        folder: &Path,
        inside: Option<PathBuf>,
        skip_pathspecs: &[Vec<OsString>],
        untracked: &[PathBuf],
    ) -> anyhow::Result<Self> {
        let Repository { location, git, .. } = repository;
        let own = Path::new(SANDBOX_GIT_DIR).join(folder.file_name().unwrap_or_default());
        let dir = folder.join("git");
        for name in [
            "objects/info",
            "objects/pack",
            "refs/heads",
            "refs/tags",
            "logs/refs",
            "info",
            "hooks",
        ] {
            fs::create_dir_all(dir.join(name))?;
        }
        let stores = object_folders(&location.common_dir.join("objects"));
        let place =
            |(number, store)| (RawPath(store), RawPath(own.join(format!("objects-{number}"))));
        let borrowed: Vec<(RawPath, RawPath)> = stores.into_iter().enumerate().map(place).collect();
        let alternates: String = borrowed.iter().map(|(_, place)| format!("{place}\n")).collect();
        fs::write(dir.join("objects/info/alternates"), alternates)?;

        let all_refs = refs::of_host(git)?;
        let head = refs::head_of_host(git)?;
        write_refs(&dir, &all_refs)?;
        fs::write(dir.join("HEAD"), format!("{head}\n"))?;
        let settings = settings(repository);
        fs::write(dir.join("config"), config::to_text(&settings))?;
        fs::write(
            dir.join("info/exclude"),
            [repository.excludes().into_bytes(), excludes(untracked)].concat(),
        )?;
        let own_files = OWN_FILES.iter().map(|name| (&location.git_dir, name));
        for (from, name) in
            own_files.chain(COMMON_FILES.iter().map(|it| (&location.common_dir, it)))
        {
            if from.join(name).is_file() {
                fs::copy(from.join(name), dir.join(name))?;
            }
        }
        let skipped = copy_index(repository, folder, skip_pathspecs)?;
        let inside = inside.unwrap_or_else(|| own.join("git"));
        fs::write(
            folder.join("gitfile"),
            [b"gitdir: ", inside.as_os_str().as_bytes(), b"\n"].concat(),
        )?;

        let tree = Tree::open(&dir)?;
        if let Some((latest, _)) = refs::stashes(&tree).last() {
            fs::write(dir.join("refs/stash"), format!("{latest}\n"))?;
        }
        Ok(Self {
            location: location.clone(),
            folder: RawPath(folder.to_owned()),
            inside: RawPath(inside),
            borrowed,
            skipped,
            refs: refs::imported(all_refs),
            head,
            merging: refs::merging(&tree),
            settings,
            stashes: refs::stashes(&tree).into_iter().map(|(id, _)| id).collect(),
            index: None,
            config: None,
        })
    }

    /// Once we have finished writing to it, so that an unchanged file is known by its times.
    pub(in crate::work) fn record_start(&mut self) -> std::io::Result<()> {
        let tree = Tree::open(&self.git_dir())?;
        self.index = tree.stat("index".as_ref())?;
        self.config = tree.stat("config".as_ref())?;
        Ok(())
    }

    pub(in crate::work) fn git_dir(&self) -> PathBuf {
        self.folder.join("git")
    }

    /// A `.git` file that names the git directory.
    pub(in crate::work) fn gitfile(&self) -> PathBuf {
        self.folder.join("gitfile")
    }

    pub(super) fn first_index(&self) -> PathBuf {
        self.folder.join("index")
    }
}

fn settings(repository: &Repository) -> Settings {
    let mut own = vec![
        ("core.repositoryformatversion", "1"),
        ("core.bare", "false"),
        ("core.logallrefupdates", "true"),
        // Owners and inodes may differ inside, and git would read every file again.
        ("core.checkstat", "minimal"),
        ("core.splitindex", "false"),
        // Otherwise a sparse checkout would take a mask for the file itself.
        ("sparse.expectfilesoutsideofpatterns", "true"),
        // Packing is the host's to do, and a sandbox's end would cut it short.
        ("gc.auto", "0"),
        ("maintenance.auto", "false"),
    ];
    if repository.location.is_sha256 {
        own.push(("extensions.objectformat", "sha256"));
    }
    let own = own.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned()));
    own.chain(config::for_sandbox(&repository.config.settings())).collect()
}

fn write_refs(dir: &Path, refs: &Refs) -> std::io::Result<()> {
    let mut packed = String::new();
    for (name, value) in refs {
        if value.starts_with(SYMBOLIC) {
            let file = dir.join(name);
            fs::create_dir_all(file.parent().unwrap_or(dir))?;
            fs::write(file, format!("{value}\n"))?;
        } else {
            packed.push_str(&format!("{value} {name}\n"));
        }
    }
    fs::write(dir.join("packed-refs"), packed)
}

/// A pattern for each path, and one for the files that are held back.
fn excludes(untracked: &[PathBuf]) -> Vec<u8> {
    let mut patterns = Vec::new();
    for path in untracked {
        patterns.push(b'/');
        for &byte in path.as_os_str().as_bytes() {
            match byte {
                b'\n' => patterns.push(b'?'),
                b'\\' | b'*' | b'[' | b' ' => patterns.extend([b'\\', byte]),
                _ => patterns.push(byte),
            }
        }
        patterns.push(b'\n');
    }
    patterns.extend(format!("*{}\n", crate::work::guard::HELD_SUFFIX).bytes());
    patterns
}

/// The repository's own, and those that it borrows from in turn.
fn object_folders(own: &Path) -> Vec<PathBuf> {
    let mut folders: Vec<PathBuf> = own.canonicalize().into_iter().collect();
    let mut next = 0;
    while let Some(folder) = folders.get(next).cloned() {
        let alternates = fs::read(folder.join("info/alternates")).unwrap_or_default();
        let lines = alternates.split(|&byte| byte == b'\n').map(OsStr::from_bytes);
        for more in lines.filter_map(|line| folder.join(line).canonicalize().ok()) {
            if more.ends_with("objects") && !folders.contains(&more) {
                folders.push(more);
            }
        }
        next += 1;
    }
    folders
}

/// With `skip-worktree` set for what is `skip_pathspecs`, git neither reports nor commits it as it looks inside.
/// Returns those files.
fn copy_index(
    repository: &Repository,
    folder: &Path,
    skip_pathspecs: &[Vec<OsString>],
) -> anyhow::Result<Vec<PathBuf>> {
    let Repository { location, git, .. } = repository;
    let mut index = location.git_dir.join("index");
    if !index.is_file() {
        return Ok(Vec::new());
    }
    let mut skipped = Vec::new();
    for batch in skip_pathspecs {
        let mut arguments = Vec::from(["ls-files", "-z", "--"].map(OsStr::new));
        arguments.extend(batch.iter().map(OsString::as_os_str));
        skipped.extend(git.bytes(&arguments, b"")?);
    }
    let mut files = fs::read_dir(&*location.git_dir)?.flatten();
    let is_split = files.any(|it| it.file_name().as_bytes().starts_with(b"sharedindex."));
    let needs_rewrite = is_split || records(&skipped).next().is_some();
    let staging = if needs_rewrite { Some(git.temporary_folder()?) } else { None };
    if let Some(staging) = &staging {
        let staged = staging.path().join("index");
        copy_with_time(&index, &staged)?;
        let arguments = ["update-index", "--no-split-index", "--skip-worktree", "-z", "--stdin"];
        git.with("GIT_INDEX_FILE", &staged).bytes(&arguments, &skipped)?;
        index = staged;
    }
    copy_with_time(&index, &folder.join("index"))?;
    copy_with_time(&folder.join("index"), &folder.join("git/index"))?;
    Ok(records(&skipped).map(|path| location.top.join(OsStr::from_bytes(path))).collect())
}

/// By an index's own time, git tells which files may have changed as it was written.
fn copy_with_time(from: &Path, to: &Path) -> std::io::Result<()> {
    let mut source = File::open(from)?;
    let mut copy = File::create_new(to)?;
    std::io::copy(&mut source, &mut copy)?;
    copy.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
    copy.set_modified(source.metadata()?.modified()?)
}
