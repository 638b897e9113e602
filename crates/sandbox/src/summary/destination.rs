//! Where `--learn` and `--report` write. Nothing is destroyed, and no link is followed that a sandbox
//! may have made, since it could otherwise choose which of the host's files we write.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail, ensure};
use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;
use uuid::Uuid;

/// No report is longer.
const MAX_READ: u64 = 8 << 20;
/// For the reader of a FIFO that was started beside us.
const READER_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_LINKS: usize = 40;

/// Whether a file with this content may be replaced.
type MayOverwrite = fn(&[u8]) -> bool;

pub(super) struct OutputFile {
    path: PathBuf,
    kind: OutputKind,
}

enum OutputKind {
    /// A device, a FIFO or one of our own descriptors. It is only appended to.
    Stream(File),
    File(TargetFile),
}

/// A name in a folder that was opened before the sandbox started.
struct TargetFile {
    folder: File,
    name: OsString,
    may_overwrite: MayOverwrite,
    /// Whatever the sandbox has put under this name must not be mistaken for our report.
    is_in_work: bool,
}

impl OutputFile {
    pub(super) fn open(
        path: &Path,
        work: &[PathBuf],
        may_overwrite: MayOverwrite,
    ) -> anyhow::Result<Self> {
        let kind = OutputKind::open(path, work, may_overwrite);
        let kind = kind.with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { path: path.to_owned(), kind })
    }

    pub(super) fn is_file(&self) -> bool {
        matches!(self.kind, OutputKind::File(_))
    }

    pub(super) fn write(&self, content: &str) -> anyhow::Result<()> {
        let written = match &self.kind {
            OutputKind::Stream(stream) => {
                (&*stream).write_all(content.as_bytes()).map_err(Into::into)
            }
            OutputKind::File(entry) => entry.replace(content),
        };
        written.with_context(|| format!("cannot write {self}"))
    }
}

impl OutputKind {
    fn open(path: &Path, work: &[PathBuf], may_overwrite: MayOverwrite) -> anyhow::Result<Self> {
        let path = std::path::absolute(path)?;
        let is_in_work = |folder: &Path| {
            folder.canonicalize().is_ok_and(|it| work.iter().any(|work| it.starts_with(work)))
        };
        let may_be_planted = |it: &&Path| it.is_symlink() && it.parent().is_some_and(is_in_work);
        if let Some(link) = path.ancestors().find(may_be_planted) {
            bail!(
                "{} is a link in --work or a writable mount, which a sandbox may have made",
                link.display()
            );
        }
        let (folder, name) = path.parent().zip(path.file_name()).context("it is a folder")?;
        match path.symlink_metadata().map(|found| found.file_type()) {
            Ok(found) if found.is_symlink() => return own_descriptor(&path).map(Self::Stream),
            Ok(found) if found.is_char_device() || found.is_fifo() => {
                return stream(&path, OFlags::NOFOLLOW).map(Self::Stream);
            }
            Ok(found) if found.is_dir() => bail!("it is a folder"),
            _ => {}
        }
        let entry = TargetFile {
            folder: File::open(folder)?,
            name: name.to_owned(),
            may_overwrite,
            is_in_work: is_in_work(folder),
        };
        entry.check()?;
        Ok(Self::File(entry))
    }
}

impl TargetFile {
    /// Passes if there is nothing to lose, and returns the mode for the new file.
    fn check(&self) -> anyhow::Result<Mode> {
        let found = match rustix::fs::statat(&self.folder, &self.name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => return Ok(Mode::from_raw_mode(0o644)),
            found => found?,
        };
        let is_file = rustix::fs::FileType::from_raw_mode(found.st_mode).is_file();
        ensure!(
            is_file && (self.may_overwrite)(&self.read()?),
            "it exists, and would be lost; name another file"
        );
        Ok(Mode::from_raw_mode(found.st_mode & 0o666))
    }

    fn read(&self) -> io::Result<Vec<u8>> {
        let file = self.open(&self.name, OFlags::RDONLY | OFlags::NONBLOCK, Mode::empty())?;
        let mut bytes = Vec::new();
        file.take(MAX_READ).read_to_end(&mut bytes).map(|_| bytes)
    }

    /// In one step, so that a reader never sees half of it.
    fn replace(&self, content: &str) -> anyhow::Result<()> {
        let mode = match self.check() {
            Err(_) if self.is_in_work => Mode::from_raw_mode(0o644),
            checked => checked?,
        };
        let temporary = OsString::from(format!(".portcullis-{}", Uuid::new_v4().simple()));
        let mut file =
            self.open(&temporary, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL, mode)?;
        let rename =
            || Ok(rustix::fs::renameat(&self.folder, &temporary, &self.folder, &self.name)?);
        let replaced = file.write_all(content.as_bytes()).and_then(|()| rename());
        if replaced.is_err() {
            let _ = rustix::fs::unlinkat(&self.folder, &temporary, AtFlags::empty());
        }
        Ok(replaced?)
    }

    fn open(&self, name: &OsStr, flags: OFlags, mode: Mode) -> io::Result<File> {
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(rustix::fs::openat(&self.folder, name, flags, mode)?.into())
    }
}

/// Any link may lead to standard output or error. Another descriptor has to be named as itself.
fn own_descriptor(link: &Path) -> anyhow::Result<File> {
    let descriptors = fs::canonicalize("/proc/self/fd")?;
    let mut path = link.to_owned();
    for _ in 0..MAX_LINKS {
        let Some(folder) = path.parent().and_then(|it| it.canonicalize().ok()) else { break };
        if folder == descriptors {
            return match path.file_name().and_then(OsStr::to_str) {
                Some("1") => Ok(io::stdout().as_fd().try_clone_to_owned()?.into()),
                Some("2") => Ok(io::stderr().as_fd().try_clone_to_owned()?.into()),
                Some(name) if path == link && name != "0" => stream(link, OFlags::empty()),
                _ => break,
            };
        }
        let Ok(target) = fs::read_link(&path) else { break };
        path = folder.join(target);
    }
    bail!("it is a link, which a sandbox may have made; name the file itself")
}

fn stream(path: &Path, flags: OFlags) -> anyhow::Result<File> {
    let flags = flags | OFlags::WRONLY | OFlags::APPEND | OFlags::NOCTTY | OFlags::CLOEXEC;
    let deadline = Instant::now() + READER_TIMEOUT;
    let stream = loop {
        match rustix::fs::openat(CWD, path, flags | OFlags::NONBLOCK, Mode::empty()) {
            Err(Errno::NXIO) if Instant::now() < deadline => {
                std::thread::sleep(READER_TIMEOUT / 100)
            }
            Err(Errno::NXIO) => bail!("nothing reads from it"),
            opened => break opened?,
        }
    };
    rustix::fs::fcntl_setfl(&stream, OFlags::APPEND)?;
    Ok(stream.into())
}

impl fmt::Display for OutputFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.display().fmt(f)
    }
}
