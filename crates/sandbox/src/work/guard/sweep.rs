//! The final check of a folder, once its sandbox is dead.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::{Inspection, Inspector};
use crate::work::tree::Tree;
use crate::work::walk::{FolderEntry, TreeListing, Visitor, walk};

/// All that the sandbox could reach.
pub(in crate::work) fn list(inspector: &Inspector) -> TreeListing {
    sweep(inspector, Some(i64::MIN)).0
}

/// Lists all that the sandbox could reach, and holds back what it must among that which changed
/// up to the time `until`. Returns the listing, and what could not be made safe.
pub(in crate::work) fn sweep(
    inspector: &Inspector,
    until: Option<i64>,
) -> (TreeListing, Vec<(PathBuf, io::Error)>) {
    let sweep =
        Sweep { inspector, until, has_held: AtomicBool::new(false), failed: Mutex::default() };
    let top = Path::new("");
    if until.is_none() {
        let _ = inspector.tree.change_mode(top, |_| inspector.rules.top_mode);
    }
    let mut listing = walk(&inspector.tree, top, &sweep);
    if sweep.has_held.load(Ordering::Relaxed) {
        listing = walk(&inspector.tree, top, &sweep);
    }
    let mut failed = sweep.failed.into_inner();
    for folder in &listing.unlisted {
        // Nothing runs from a folder that nobody can enter.
        let why = match inspector.tree.change_mode(folder, |_| 0) {
            Ok(()) => io::Error::other(
                "it is too deep or too large to check, and is now closed with chmod 0",
            ),
            Err(error) => error,
        };
        failed.push((folder.clone(), why));
    }
    (listing, failed)
}

struct Sweep<'a> {
    inspector: &'a Inspector,
    until: Option<i64>,
    has_held: AtomicBool,
    failed: Mutex<Vec<(PathBuf, io::Error)>>,
}

impl Visitor for Sweep<'_> {
    fn enters(&self, _: &Path) -> bool {
        true
    }

    fn open(&self, _: &Tree, folder: &Path) -> io::Result<OwnedFd> {
        self.inspector.open_folder(folder)
    }

    fn listed(&self, folder: &Path, entries: &[FolderEntry]) -> bool {
        for entry in self.inspector.before.changed_among(folder, entries) {
            if entry.stat.is_folder() || self.until.is_some_and(|it| entry.stat.changed > it) {
                continue;
            }
            let path = folder.join(&entry.name);
            match self.inspector.inspect(&path, entry.stat, true) {
                Ok(Inspection::HeldBack) => self.has_held.store(true, Ordering::Relaxed),
                Ok(_) => {}
                Err(error) => self.failed.lock().push((path, error)),
            }
        }
        true
    }
}
