//! A folder in which a sandbox may have left anything. No operation here follows a link or leaves it.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self as at, AtFlags, FileType, Gid, Mode, OFlags, ResolveFlags, Uid};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

const TEMPORARY_PREFIX: &str = ".portcullis-draft-";

/// Paths given to its methods are relative to its top.
pub(crate) struct Tree {
    path: PathBuf,
    top: OwnedFd,
    /// Under root, who gets the files that we write.
    owner: Option<(Uid, Gid)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stat {
    /// With the file's type.
    pub(crate) mode: u32,
    pub(crate) size: u64,
    pub(crate) device: u64,
    pub(crate) inode: u64,
    /// The ctime in nanoseconds, which no program can set.
    pub(crate) changed: i64,
}

impl Tree {
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let top = at::openat2(at::CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
        let found = at::fstat(&top)?;
        let owner = (Uid::from_raw(found.st_uid), Gid::from_raw(found.st_gid));
        let owner = rustix::process::geteuid().is_root().then_some(owner);
        Ok(Self { path: path.to_owned(), top, owner })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn folder(&self, path: &Path) -> io::Result<OwnedFd> {
        self.open_with(path, OFlags::RDONLY | OFlags::DIRECTORY)
    }

    /// A handle that reads nothing, and keeps the inode's number from being used again.
    pub(crate) fn handle(&self, path: &Path) -> io::Result<OwnedFd> {
        self.open_with(path, OFlags::PATH | OFlags::NOFOLLOW)
    }

    /// `None` if nothing is there, or only behind a link.
    pub(crate) fn stat(&self, path: &Path) -> io::Result<Option<Stat>> {
        match self.handle(path) {
            Ok(handle) => Ok(Some(Stat::from(at::fstat(handle)?))),
            Err(error) if is_absent(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Only a regular file, so that no FIFO can make us wait.
    pub(crate) fn file(&self, path: &Path) -> io::Result<File> {
        let file = File::from(self.open_with(path, OFlags::NONBLOCK | OFlags::NOCTTY)?);
        if !file.metadata()?.is_file() {
            return Err(io::Error::new(ErrorKind::InvalidInput, "it is not a regular file"));
        }
        Ok(file)
    }

    /// A file's content, or a link's target.
    pub(crate) fn read(&self, path: &Path, limit: u64) -> io::Result<Vec<u8>> {
        let file = match self.file(path) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::LOOP) => {
                return Ok(at::readlinkat(self.handle(path)?, "", Vec::new())?.into_bytes());
            }
            opened => opened?,
        };
        let mut content = Vec::new();
        file.take(limit + 1).read_to_end(&mut content)?;
        if content.len() as u64 > limit {
            return Err(ErrorKind::FileTooLarge.into());
        }
        Ok(content)
    }

    /// Puts a file or a link in place in one step, and makes the folders on its way.
    pub(crate) fn write(&self, path: &Path, mode: u32, content: &[u8]) -> io::Result<()> {
        if !FileType::from_raw_mode(mode).is_symlink() {
            return self.write_from(path, mode, content);
        }
        self.place(path, |folder, name| {
            Ok(at::symlinkat(OsStr::from_bytes(content), folder, name)?)
        })
    }

    pub(crate) fn write_from(&self, path: &Path, mode: u32, mut from: impl Read) -> io::Result<()> {
        self.place(path, |folder, name| {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut file = File::from(at::openat(folder, name, flags, Mode::RUSR | Mode::WUSR)?);
            io::copy(&mut from, &mut file)?;
            Ok(at::fchmod(&file, Mode::from_raw_mode(mode & 0o777))?)
        })
    }

    fn place(
        &self,
        path: &Path,
        make: impl FnOnce(&OwnedFd, &OsStr) -> io::Result<()>,
    ) -> io::Result<()> {
        self.make_folder(path.parent().unwrap_or(path))?;
        let (folder, name) = self.parent(path)?;
        let temporary =
            OsString::from(format!("{TEMPORARY_PREFIX}{}-{}", std::process::id(), now()));
        let made =
            make(&folder, &temporary).and_then(|()| self.chown_to_owner(&folder, &temporary));
        let placed = made.and_then(|()| Ok(at::renameat(&folder, &temporary, &folder, name)?));
        placed.inspect_err(|_| _ = at::unlinkat(&folder, &temporary, AtFlags::empty()))
    }

    pub(crate) fn make_folder(&self, path: &Path) -> io::Result<()> {
        if self.stat(path)?.is_some_and(Stat::is_folder) {
            return Ok(());
        }
        self.make_folder(path.parent().unwrap_or(Path::new("")))?;
        let (folder, name) = self.parent(path)?;
        at::mkdirat(&folder, name, Mode::from_raw_mode(0o777))?;
        self.chown_to_owner(&folder, name)
    }

    /// Within its folder.
    pub(crate) fn rename(&self, path: &Path, new_name: &OsStr) -> io::Result<()> {
        let (folder, name) = self.parent(path)?;
        Ok(at::renameat(&folder, name, &folder, new_name)?)
    }

    /// A folder has to be empty.
    pub(crate) fn remove(&self, path: &Path) -> io::Result<()> {
        let (folder, name) = self.parent(path)?;
        match at::unlinkat(&folder, name, AtFlags::empty()) {
            Err(Errno::ISDIR) => Ok(at::unlinkat(&folder, name, AtFlags::REMOVEDIR)?),
            removed => Ok(removed?),
        }
    }

    pub(crate) fn change_mode(&self, path: &Path, change: impl Fn(u32) -> u32) -> io::Result<()> {
        // The top may be unreadable to us, and its own handle needs no search.
        let is_top = path.as_os_str().is_empty();
        let handle = if is_top { self.top.try_clone()? } else { self.handle(path)? };
        let found = Stat::from(at::fstat(&handle)?);
        let mode = change(found.mode) & 0o7777;
        if found.is_link() || mode == found.mode & 0o7777 {
            return Ok(());
        }
        Ok(at::chmod(by_descriptor(&handle), Mode::from_raw_mode(mode))?)
    }

    /// Restores the owner's permissions and tries again, if a sandbox has removed them from `path` or an ancestor.
    pub(crate) fn retry_with_chmod<T>(
        &self,
        path: &Path,
        act: impl Fn() -> io::Result<T>,
    ) -> io::Result<T> {
        match act() {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
            outcome => return outcome,
        }
        let ancestors: Vec<&Path> = path.ancestors().collect();
        for step in ancestors.into_iter().rev() {
            let is_folder = |mode| FileType::from_raw_mode(mode).is_dir();
            // What is another user's stays closed, and the second try says so.
            let _ = self.change_mode(step, |it| it | if is_folder(it) { 0o700 } else { 0o400 });
        }
        act()
    }

    fn open_with(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        Ok(at::openat2(&self.top, path, flags | OFlags::CLOEXEC, Mode::empty(), resolve)?)
    }

    fn parent<'p>(&self, path: &'p Path) -> io::Result<(OwnedFd, &'p OsStr)> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(ErrorKind::InvalidInput)?;
        Ok((self.open_with(parent, OFlags::PATH | OFlags::DIRECTORY)?, name))
    }

    fn chown_to_owner(&self, folder: &OwnedFd, name: &OsStr) -> io::Result<()> {
        let Some((uid, gid)) = self.owner else { return Ok(()) };
        Ok(at::chownat(folder, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)?)
    }
}

impl Stat {
    pub(crate) fn kind(self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }

    pub(crate) fn is_folder(self) -> bool {
        self.kind().is_dir()
    }

    pub(crate) fn is_file(self) -> bool {
        self.kind().is_file()
    }

    pub(crate) fn is_link(self) -> bool {
        self.kind().is_symlink()
    }

    pub(crate) fn is_executable(self) -> bool {
        self.is_file() && self.mode & 0o111 != 0
    }
}

impl From<at::Stat> for Stat {
    fn from(found: at::Stat) -> Self {
        let seconds = found.st_ctime.saturating_mul(1_000_000_000);
        Self {
            mode: found.st_mode,
            size: found.st_size.try_into().unwrap_or(0),
            device: found.st_dev,
            inode: found.st_ino,
            changed: seconds.saturating_add(found.st_ctime_nsec.try_into().unwrap_or(0)),
        }
    }
}

/// The time, in the unit of [`Stat::changed`].
pub(crate) fn now() -> i64 {
    let elapsed = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    elapsed.as_nanos().try_into().unwrap_or(i64::MAX)
}

/// Whether it is a file that [`Tree::write`] is about to rename.
pub(crate) fn is_temporary(name: &OsStr) -> bool {
    name.as_bytes().starts_with(TEMPORARY_PREFIX.as_bytes())
}

pub(crate) fn is_absent(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP))
}

/// A path that leads to this very file, whatever has been renamed since it was opened.
pub(crate) fn by_descriptor(file: &impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

/// Deletes a folder that a sandbox has written to, also where it has closed parts of it.
pub(crate) fn remove_all(path: &Path) -> io::Result<()> {
    match std::fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
        removed => return removed,
    }
    let tree = Tree::open(path)?;
    super::walk::walk(&tree, Path::new(""), &|folder: &Path| {
        tree.change_mode(folder, |_| 0o700).is_ok()
    });
    std::fs::remove_dir_all(path)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn nothing_is_read_or_written_through_a_link() {
        let inside = tempfile::tempdir().unwrap();
        let outside = tempfile::tempdir().unwrap();
        fs::write(outside.path().join("file"), "precious").unwrap();
        symlink(outside.path(), inside.path().join("folder")).unwrap();
        symlink(outside.path().join("file"), inside.path().join("link")).unwrap();
        let tree = Tree::open(inside.path()).unwrap();

        let behind = Path::new("folder/file");
        assert_eq!(tree.stat(behind).unwrap(), None);
        assert!(tree.read(behind, 100).is_err());
        assert!(tree.write(behind, 0o100644, b"new").is_err());
        assert!(tree.remove(behind).is_err());
        assert!(tree.read(Path::new("../file"), 100).is_err());
        assert!(tree.read(Path::new("link"), 100).unwrap().ends_with(b"/file"));
        tree.write(Path::new("link"), 0o100644, b"new").unwrap();
        assert_eq!(fs::read_to_string(outside.path().join("file")).unwrap(), "precious");
    }
}
