//! Importing a sandbox's git objects. The host takes only a pack that its own git has made, hashed and checked.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{Context, SHA256};

use super::command::{Git, in_memory, records};
use super::{RepositoryLocation, list_with_size_limit, refs};
use crate::work::tree::Tree;

/// Files of a sandbox's git directory, where the host's git can read them. Nothing else that git
/// would heed is among them: no link, no list of alternates, no commit graph.
pub(super) struct Staging {
    folder: tempfile::TempDir,
    /// Sees the sandbox's objects beside the host's.
    pub(super) git: Git,
}

impl Staging {
    pub(super) fn of(private: &Tree, host: &Git) -> anyhow::Result<Self> {
        let folder = host.temporary_folder()?;
        let objects = folder.path().join("objects");
        make_folder(&objects)?;
        let is_shallow = |folder: &Path| folder.iter().count() <= 2;
        for (path, stat) in list_with_size_limit(private, "objects".as_ref(), is_shallow)?.entries()
        {
            if stat.is_file() && is_object_file(&path) {
                let copy = folder.path().join(&path);
                make_folder(copy.parent().unwrap_or(&objects))?;
                copy_to(private.retry_with_chmod(&path, || private.file(&path))?, &copy)?;
            }
        }
        Ok(Self { git: host.with("GIT_ALTERNATE_OBJECT_DIRECTORIES", objects), folder })
    }

    /// A git that reads this index.
    pub(super) fn with_index(&self, name: &str, index: Option<File>) -> anyhow::Result<Git> {
        let copy = self.folder.path().join(name);
        if let Some(index) = index {
            copy_to(index, &copy)?;
        }
        Ok(self.git.with("GIT_INDEX_FILE", copy))
    }

    /// Imports these objects and all that they reach, except what `known` reaches.
    pub(super) fn transfer(
        &self,
        host: &Git,
        wanted: &BTreeSet<&str>,
        known: &BTreeSet<&str>,
    ) -> anyhow::Result<()> {
        const EMPTY_PACK: u64 = 12 + 32;
        let lines = wanted.iter().map(|id| format!("{id}\n"));
        let input: String = lines.chain(known.iter().map(|id| format!("^{id}\n"))).collect();
        let mut pack = tempfile::tempfile_in(self.folder.path())?;
        let packing = ["pack-objects", "--revs", "--stdout", "--quiet", "--no-use-bitmap-index"];
        self.git.run(&packing, in_memory(input.as_bytes())?, pack.try_clone()?.into())?;
        if pack.metadata()?.len() > EMPTY_PACK {
            pack.rewind()?;
            host.run(&["index-pack", "--strict", "--stdin"], pack, std::process::Stdio::piped())?;
        }
        Ok(())
    }
}

/// The type of each of these objects that `git` has, by the name that it was asked for.
pub(super) fn types<'n>(git: &Git, names: &[&'n str]) -> anyhow::Result<HashMap<&'n str, String>> {
    let input: String = names.iter().map(|name| format!("{name}\n")).collect();
    let output = git.bytes(&["cat-file", "--batch-check=%(objecttype)"], input.as_bytes())?;
    let output = String::from_utf8(output)?;
    let found = names.iter().copied().zip(output.lines().map(str::to_owned));
    Ok(found.filter(|(_, kind)| !kind.contains(' ')).collect())
}

/// A file that some commit changes.
pub(super) struct TouchedFile {
    pub(super) path: PathBuf,
    /// `None` if it is deleted.
    pub(super) object: Option<String>,
    pub(super) is_link: bool,
}

/// By the commits that `tips` lead to and `known` does not.
pub(super) fn touched(
    git: &Git,
    tips: &BTreeSet<&str>,
    known: &BTreeSet<&str>,
) -> anyhow::Result<Vec<TouchedFile>> {
    let lines = tips.iter().map(|id| format!("{id}\n"));
    let input: String = lines.chain(known.iter().map(|id| format!("^{id}\n"))).collect();
    let commits = git.bytes(&["rev-list", "--stdin"], input.as_bytes())?;
    // With `-c`, a merge shows only what neither of its parents has.
    let arguments = [
        "diff-tree",
        "--stdin",
        "-r",
        "-c",
        "--root",
        "--raw",
        "-z",
        "--no-commit-id",
        "--no-renames",
        "--no-abbrev",
    ];
    let output = git.bytes(&arguments, &commits)?;
    let records: Vec<&[u8]> = records(&output).collect();
    let mut touched = Vec::new();
    for [fields, path] in records.as_chunks::<2>().0 {
        // The last field is the status, and the one before it the new object.
        let fields = str::from_utf8(fields)?;
        let object = fields.rsplit(' ').nth(1).filter(|id| id.bytes().any(|digit| digit != b'0'));
        let is_link = fields.split([' ', ':']).any(|it| it == super::index::LINK);
        touched.push(TouchedFile {
            path: OsStr::from_bytes(path).into(),
            object: object.map(str::to_owned),
            is_link,
        });
    }
    Ok(touched)
}

/// Git LFS keeps large files beside git's objects, each named for its SHA-256.
pub(super) fn import_lfs_objects(
    private: &Tree,
    location: &RepositoryLocation,
) -> anyhow::Result<()> {
    for (path, stat) in list_with_size_limit(private, "lfs/objects".as_ref(), |_| true)?.entries() {
        let name = path.file_name().and_then(OsStr::to_str).unwrap_or_default();
        if !stat.is_file() || name.len() != 64 || !refs::is_id(name) {
            continue;
        }
        let place = Path::new("lfs/objects").join(&name[..2]).join(&name[2..4]).join(name);
        if !location.common_dir.join(&place).exists() && hash_of(private.file(&path)?)? == name {
            Tree::open(&location.common_dir)?.write_from(&place, 0o644, private.file(&path)?)?;
        }
    }
    Ok(())
}

fn hash_of(mut file: File) -> std::io::Result<String> {
    let mut hash = Context::new(&SHA256);
    let mut buffer = vec![0; 1 << 16];
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hex::encode(hash.finish())),
            length => hash.update(&buffer[..length]),
        }
    }
}

fn is_object_file(path: &Path) -> bool {
    let parts: Vec<&str> = path.iter().filter_map(OsStr::to_str).collect();
    match parts[..] {
        [_, "pack", name] => name.ends_with(".pack") || name.ends_with(".idx"),
        [_, start, rest] => start.len() == 2 && refs::is_id(&format!("{start}{rest}")),
        _ => false,
    }
}

/// Open to all, whatever the umask: the folder above them is closed.
fn copy_to(mut from: File, to: &Path) -> std::io::Result<()> {
    let mut copy = File::create_new(to)?;
    std::io::copy(&mut from, &mut copy)?;
    copy.set_permissions(Permissions::from_mode(0o644))
}

fn make_folder(path: &Path) -> std::io::Result<()> {
    if path.is_dir() { Ok(()) } else { crate::folders::make_folder(path, 0o755) }
}
