//! Copies of files, each under the hash of its content.

use std::collections::HashSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::MAX_COPIES;
use crate::work::tree::Stat;

/// What the smallest file takes of a disk.
const BLOCK: u64 = 4096;

pub(in crate::work) struct Blobs {
    folder: PathBuf,
    used: AtomicU64,
    offered: AtomicU64,
}

/// A file, link or folder at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(in crate::work) struct FileVersion {
    /// With the file's type.
    pub(in crate::work) mode: u32,
    /// `None` for a folder, and for content that was not read.
    pub(in crate::work) hash: Option<String>,
}

impl Blobs {
    /// `used` is how much the folder holds already.
    pub(super) fn open(folder: PathBuf, used: u64) -> io::Result<Self> {
        fs::create_dir_all(&folder)?;
        Ok(Self { folder, used: used.into(), offered: 0.into() })
    }

    pub(in crate::work) fn put(&self, mode: u32, content: &[u8]) -> io::Result<FileVersion> {
        let hash = hash(content);
        let file = self.folder.join(&hash);
        if !file.exists() {
            self.reserve(content.len() as u64)?;
            super::replace(&file, content)?;
        }
        Ok(FileVersion { mode, hash: Some(hash) })
    }

    /// Whether a file is worth reading. Sparse files cost a sandbox nothing, and would take us days.
    pub(super) fn may_read(&self, size: u64) -> bool {
        size <= super::MAX_FILE && self.offered.fetch_add(size, Ordering::Relaxed) <= 8 * MAX_COPIES
    }

    /// With no second copy on the disk.
    pub(super) fn take_from(&self, other: &Path, hash: &str) -> io::Result<()> {
        let from = other.join(hash);
        let to = self.folder.join(hash);
        if to.exists() {
            return Ok(());
        }
        self.reserve(from.metadata()?.len())?;
        fs::hard_link(&from, &to).or_else(|_| fs::copy(&from, &to).map(drop))
    }

    /// A power cut may have left it short, so its hash is checked.
    pub(in crate::work) fn get(&self, version: &FileVersion) -> io::Result<Vec<u8>> {
        let missing = || io::Error::new(ErrorKind::NotFound, "there is no copy of it");
        let wanted = version.hash.as_ref().ok_or_else(missing)?;
        fs::read(self.folder.join(wanted)).ok().filter(|it| hash(it) == *wanted).ok_or_else(missing)
    }

    pub(in crate::work) fn has(&self, version: &FileVersion) -> bool {
        version.hash.as_ref().is_some_and(|hash| self.folder.join(hash).exists())
    }

    pub(super) fn keep_only(&self, hashes: &HashSet<&str>) -> io::Result<()> {
        for entry in fs::read_dir(&self.folder)?.flatten() {
            if entry.file_name().to_str().is_none_or(|name| !hashes.contains(name)) {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    fn reserve(&self, size: u64) -> io::Result<()> {
        let add = |used: u64| {
            Some(used + size.max(1).next_multiple_of(BLOCK)).filter(|&it| it <= MAX_COPIES)
        };
        let reserved = self.used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add);
        reserved.map(drop).map_err(|_| ErrorKind::QuotaExceeded.into())
    }
}

impl FileVersion {
    pub(in crate::work) fn unread(mode: u32) -> Self {
        Self { mode, hash: None }
    }

    pub(in crate::work) fn is(&self, mode: u32, content: &[u8]) -> bool {
        self.mode == mode && self.hash.as_deref() == Some(&hash(content))
    }

    pub(in crate::work) fn is_folder(&self) -> bool {
        Stat { mode: self.mode, ..Stat::default() }.is_folder()
    }
}

pub(super) fn hash(content: &[u8]) -> String {
    hex::encode(digest(&SHA256, content))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_its_bound_it_keeps_no_more_and_a_damaged_copy_is_none() {
        let folder = tempfile::tempdir().unwrap();
        let blobs = Blobs::open(folder.path().to_owned(), MAX_COPIES - BLOCK).unwrap();
        let version = blobs.put(0o100644, b"first").unwrap();
        assert_eq!(blobs.put(0o100644, b"first").unwrap(), version);
        assert_eq!(blobs.put(0o100644, b"second").unwrap_err().kind(), ErrorKind::QuotaExceeded);
        assert_eq!(blobs.get(&version).unwrap(), b"first");

        fs::write(folder.path().join(version.hash.as_ref().unwrap()), "").unwrap();
        assert!(blobs.get(&version).is_err());
    }
}
