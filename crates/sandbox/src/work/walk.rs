//! Lists a tree, on every core.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::fs::{AtFlags, RawDir, statat};
use rustix::io::Errno;

use super::tree::{Stat, Tree, is_absent};

/// With the tree's own path and one more name, a longer path might not be opened.
const MAX_PATH: usize = 3000;
/// Bounds the memory of a listing, at about 1 GiB.
pub(super) const MAX_ENTRIES: usize = 10_000_000;
const MAX_THREADS: usize = 8;

pub(super) struct FolderEntry {
    pub(super) name: OsString,
    pub(super) stat: Stat,
}

#[derive(Default)]
pub(super) struct TreeListing {
    /// Each folder's entries, in the order of their names.
    pub(super) folders: HashMap<PathBuf, Vec<FolderEntry>>,
    /// The folders that could not be listed: closed, too deep, or past [`MAX_ENTRIES`].
    pub(super) unlisted: Vec<PathBuf>,
}

/// A closure is a visitor that only chooses the folders.
pub(super) trait Visitor: Sync {
    fn enters(&self, folder: &Path) -> bool;

    fn open(&self, tree: &Tree, folder: &Path) -> io::Result<OwnedFd> {
        tree.folder(folder)
    }

    /// Returns whether to go on into its subfolders.
    fn listed(&self, _folder: &Path, _entries: &[FolderEntry]) -> bool {
        true
    }
}

impl<F: Fn(&Path) -> bool + Sync> Visitor for F {
    fn enters(&self, folder: &Path) -> bool {
        self(folder)
    }
}

pub(super) fn walk(tree: &Tree, start: &Path, visitor: &impl Visitor) -> TreeListing {
    let remaining = AtomicUsize::new(MAX_ENTRIES);
    let mut listing = TreeListing::default();
    let mut level = vec![start.to_owned()];
    while !level.is_empty() {
        let visit = |folder: &PathBuf| {
            visitor.enters(folder).then(|| {
                let entries = list(tree, folder, visitor, &remaining)?;
                io::Result::Ok((visitor.listed(folder, &entries), entries))
            })
        };
        let outcomes = in_parallel(&level, visit);
        for (folder, outcome) in std::mem::take(&mut level).into_iter().zip(outcomes) {
            match outcome {
                Some(Ok((descends, entries))) => {
                    let below = entries.iter().filter(|it| descends && it.stat.is_folder());
                    level.extend(below.map(|it| folder.join(&it.name)));
                    listing.folders.insert(folder, entries);
                }
                Some(Err(error)) if !is_absent(&error) => listing.unlisted.push(folder),
                _ => {}
            }
        }
    }
    listing
}

fn list(
    tree: &Tree,
    folder: &Path,
    visitor: &impl Visitor,
    remaining: &AtomicUsize,
) -> io::Result<Vec<FolderEntry>> {
    if folder.as_os_str().len() > MAX_PATH {
        return Err(Errno::NAMETOOLONG.into());
    }
    let opened = visitor.open(tree, folder)?;
    let max = remaining.load(Ordering::Relaxed);
    let mut buffer = [MaybeUninit::uninit(); 32 << 10];
    let mut names = RawDir::new(&opened, &mut buffer);
    let mut entries = Vec::new();
    while let Some(entry) = names.next() {
        let entry = entry?;
        let name = entry.file_name();
        if name == c"." || name == c".." {
            continue;
        }
        if entries.len() >= max {
            return Err(Errno::OVERFLOW.into());
        }
        match statat(&opened, name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(found) => {
                let name = OsStr::from_bytes(name.to_bytes()).to_owned();
                entries.push(FolderEntry { name, stat: found.into() });
            }
            Err(Errno::NOENT) => {}
            Err(error) => return Err(error.into()),
        }
    }
    let take = |left: usize| Some(left.saturating_sub(entries.len()));
    let _ = remaining.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take);
    entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    Ok(entries)
}

/// The results are in the order of the items.
pub(super) fn in_parallel<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    /// Fewer items than this take less time than starting a thread.
    const MIN_PARALLEL_ITEMS: usize = 16;
    if items.len() < MIN_PARALLEL_ITEMS {
        return items.iter().map(work).collect();
    }
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let next = AtomicUsize::new(0);
    let results = parking_lot::Mutex::new(Vec::with_capacity(items.len()));
    let run_worker = || {
        let mut done = Vec::new();
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(index) else { break };
            done.push((index, work(item)));
        }
        results.lock().append(&mut done);
    };
    std::thread::scope(|scope| {
        for _ in 1..threads {
            // If no thread can be started, this one does all the work.
            let _ = std::thread::Builder::new().spawn_scoped(scope, run_worker);
        }
        run_worker();
    });
    let mut results = results.into_inner();
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

impl TreeListing {
    pub(super) fn entries(&self) -> impl Iterator<Item = (PathBuf, Stat)> {
        self.folders.iter().flat_map(|(folder, entries)| {
            entries.iter().map(move |entry| (folder.join(&entry.name), entry.stat))
        })
    }

    pub(super) fn stat(&self, path: &Path) -> Option<Stat> {
        find(self.folders.get(path.parent()?)?, path.file_name()?)
    }
}

pub(super) fn find(entries: &[FolderEntry], name: impl AsRef<OsStr>) -> Option<Stat> {
    let index = entries.binary_search_by(|it| it.name.as_os_str().cmp(name.as_ref())).ok()?;
    Some(entries[index].stat)
}
