//! Audit logs on disk, read by a process that does not write them.

mod follow;
mod lines;
mod progress;
mod scan;

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

pub use self::follow::{EventBatch, Follower};
pub use self::lines::{Line, Lines};
pub use self::progress::Progress;
pub use self::scan::Damage;
use crate::AuditError;

/// A state folder holds `audit/SERVICE/`, so no search goes deeper than this.
const DEPTH: usize = 2;
/// In a state folder, the folder of the numbered state folders of private services.
pub const PRIVATE: &str = "private";

/// The logs that were found under some paths.
#[derive(Debug)]
pub struct Archive {
    /// Ordered by folder and name.
    pub logs: Vec<StoredLog>,
}

/// The segments of one log, such as the proxy's evidence, or one file of any other name.
#[derive(Debug)]
pub struct StoredLog {
    /// The segments' path without their number, such as `audit/proxy/evidence`.
    pub name: PathBuf,
    /// Oldest first.
    pub files: Vec<StoredFile>,
}

#[derive(Clone, Debug)]
pub struct StoredFile {
    pub path: PathBuf,
    /// The position in a segment's name. None for a file that is not named as a segment.
    pub start: Option<u64>,
    /// When it was found. None for a pipe.
    pub length: Option<u64>,
}

impl Archive {
    /// Each path is a file of events, or a folder of segments: a state folder, its `audit`, or
    /// one service's. A state folder includes its private services. A file that is named twice is
    /// taken once.
    pub fn find(paths: &[PathBuf]) -> Result<Self, AuditError> {
        let mut found = Vec::new();
        for path in paths {
            if !path.is_dir() {
                found.push(StoredFile::at(path)?);
                continue;
            }
            let audit = path.join("audit");
            search(if audit.is_dir() { &audit } else { path }, DEPTH, &mut found)?;
            // They are closed to all but the user who started them.
            for slot in fs::read_dir(path.join(PRIVATE)).into_iter().flatten().flatten() {
                let audit = slot.path().join("audit");
                if audit.is_dir() {
                    search(&audit, DEPTH, &mut found)?;
                }
            }
        }
        let mut unique = BTreeMap::new();
        for file in found {
            let real = fs::canonicalize(&file.path).unwrap_or_else(|_| file.path.clone());
            unique.entry(real).or_insert(file);
        }
        let mut logs = BTreeMap::<PathBuf, Vec<StoredFile>>::new();
        for file in unique.into_values() {
            let name = segment(&file.path).map(|(name, _)| file.path.with_file_name(name));
            logs.entry(name.unwrap_or_else(|| file.path.clone())).or_default().push(file);
        }
        let logs = logs.into_iter().map(|(name, mut files)| {
            files.sort_by_key(|file| file.start);
            StoredLog { name, files }
        });
        Ok(Self { logs: logs.collect() })
    }

    pub fn files(&self) -> impl Iterator<Item = &StoredFile> {
        self.logs.iter().flat_map(|log| &log.files)
    }

    /// A bar over all the bytes, to give to [`StoredFile::lines`].
    pub fn progress(&self) -> Progress {
        Progress::new(self.files().filter_map(|file| file.length).sum())
    }
}

impl StoredFile {
    fn at(path: &Path) -> Result<Self, AuditError> {
        let metadata = fs::metadata(path).map_err(AuditError::file("read", path))?;
        Ok(Self {
            path: path.to_owned(),
            start: segment(path).map(|(_, start)| start),
            length: metadata.is_file().then_some(metadata.len()),
        })
    }
}

fn search(folder: &Path, depth: usize, found: &mut Vec<StoredFile>) -> Result<(), AuditError> {
    for entry in fs::read_dir(folder).map_err(AuditError::file("read", folder))? {
        let path = entry.map_err(AuditError::file("read", folder))?.path();
        if segment(&path).is_some() {
            match StoredFile::at(&path) {
                // The service deleted it this instant, to keep to its budget.
                Err(AuditError::File { cause, .. }) if cause.kind() == ErrorKind::NotFound => {}
                file => found.push(file?),
            }
        } else if depth > 1 && path.is_dir() {
            search(&path, depth - 1, found)?;
        }
    }
    Ok(())
}

/// The log's name and the position in `NAME-POSITION.jsonl`.
fn segment(path: &Path) -> Option<(&str, u64)> {
    let (name, start) = path.file_name()?.to_str()?.strip_suffix(".jsonl")?.rsplit_once('-')?;
    Some((name, start.parse().ok().filter(|_| start.len() == 20)?))
}
