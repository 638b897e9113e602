//! Says when files have changed and are whole: after a rename, a swap of links, or their writer's close.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use tokio::net::unix::pipe::Receiver;

/// Lets a save of several files, or one in several steps, become one reload.
const SETTLE: Duration = Duration::from_millis(50);
const STALL: Duration = Duration::from_secs(5);
/// Ends a loop of links.
const MAX_STEPS: usize = 256;

/// An inotify watch and a name in its folder. The name is empty for a watch on a file itself.
type Entry = (i32, OsString);

pub(super) struct Watch {
    /// Not a pipe, but this is how tokio waits on a descriptor without `unsafe`.
    inotify: Option<Receiver>,
    /// Every step on the way to each file, since replacing any of them replaces the file.
    entries: HashMap<Entry, PathBuf>,
    /// Written to, and not yet closed.
    open: HashSet<PathBuf>,
    /// Those of them that have stayed so for too long, and that no reload waits for any more.
    stalled: HashSet<PathBuf>,
    files: Vec<PathBuf>,
    changed: bool,
}

impl Watch {
    pub(super) fn new(files: &[PathBuf]) -> Self {
        let inotify =
            inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).map_err(Into::into);
        let inotify = inotify.and_then(Receiver::from_owned_fd_unchecked).inspect_err(|error| {
            tracing::warn!("cannot watch files, so only SIGHUP reloads them: {error}");
        });
        let mut watch = Self {
            inotify: inotify.ok(),
            entries: HashMap::new(),
            open: HashSet::new(),
            stalled: HashSet::new(),
            files: Vec::new(),
            changed: false,
        };
        watch.follow(files.to_vec());
        watch
    }

    /// Watches whatever these paths lead to now.
    pub(super) fn follow(&mut self, files: Vec<PathBuf>) {
        self.files = files;
        self.renew();
    }

    /// A swap may have put other files and folders behind the same names.
    fn renew(&mut self) {
        let Some(inotify) = &self.inotify else { return };
        let before = std::mem::take(&mut self.entries);
        let arrivals = WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::MASK_ADD;
        let writes = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE;
        for file in &self.files {
            let mut steps = Vec::new();
            let real = resolve(file, &mut steps);
            for step in steps {
                let (Some(folder), Some(name)) = (step.parent(), step.file_name()) else {
                    continue;
                };
                let flags = if step == real { arrivals | writes } else { arrivals };
                if let Ok(watch) = inotify::add_watch(inotify, folder, flags) {
                    self.entries.insert((watch, name.to_owned()), step.clone());
                }
            }
            // A file that is mounted into a container by itself is written through another folder.
            if let Ok(watch) = inotify::add_watch(inotify, &real, writes) {
                self.entries.insert((watch, OsString::new()), real);
            }
        }
        for (stale, _) in before.keys().filter(|old| self.entries.keys().all(|new| new.0 != old.0))
        {
            let _ = inotify::remove_watch(inotify, *stale);
        }
        self.open.retain(|open| self.entries.values().any(|path| path == open));
    }

    /// Returns once something has changed.
    pub(super) async fn changed(&mut self) {
        while !self.is_disturbed() {
            self.next_event().await;
        }
    }

    /// Returns once no watched file is half written, but for those that have been for too long.
    /// It gives those, as [`Self::follow`] was given them.
    pub(super) async fn settled(&mut self) -> Vec<PathBuf> {
        let settling = async {
            loop {
                tokio::time::sleep(SETTLE).await;
                self.read_events();
                self.renew();
                if self.open.is_subset(&self.stalled) {
                    break;
                }
            }
        };
        let _ = tokio::time::timeout(STALL, settling).await;
        self.changed = false;
        self.stalled = self.open.clone();
        let is_open = |file: &&PathBuf| self.open.contains(&resolve(file, &mut Vec::new()));
        self.files.iter().filter(is_open).cloned().collect()
    }

    /// Takes the stalled files as they are, whoever may still have them open.
    pub(super) fn forget_stalled(&mut self) {
        for file in self.stalled.drain() {
            self.open.remove(&file);
        }
    }

    async fn next_event(&self) {
        match &self.inotify {
            // The caller reads the events, to their end.
            Some(inotify) if inotify.readable().await.is_ok() => {
                let _ = inotify.try_io(|| Err::<(), _>(std::io::ErrorKind::WouldBlock.into()));
            }
            _ => std::future::pending().await,
        }
    }

    /// Whether a file has been touched since [`Self::settled`] returned.
    pub(super) fn is_disturbed(&mut self) -> bool {
        self.read_events();
        self.changed
    }

    fn read_events(&mut self) {
        let Some(inotify) = &self.inotify else { return };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        while let Ok(event) = events.next() {
            let name =
                event.file_name().map_or(OsStr::new(""), |name| OsStr::from_bytes(name.to_bytes()));
            let entry = (event.wd(), name.to_owned());
            let what = event.events();
            if what.contains(ReadFlags::QUEUE_OVERFLOW) {
                self.changed = true;
                self.open = HashSet::new();
            }
            let Some(path) = self.entries.get(&entry) else { continue };
            self.changed |= !(what.contains(ReadFlags::MODIFY) && self.stalled.contains(path));
            // A new link has no writer to wait for.
            let is_new_file =
                || fs::symlink_metadata(path).is_ok_and(|it| it.is_file() && it.nlink() == 1);
            if what.contains(ReadFlags::MODIFY) || what.contains(ReadFlags::CREATE) && is_new_file()
            {
                self.open.insert(path.clone());
            } else {
                self.open.remove(path);
                self.stalled.remove(path);
            }
        }
    }
}

fn resolve(file: &Path, steps: &mut Vec<PathBuf>) -> PathBuf {
    walk(&std::path::absolute(file).unwrap_or_default(), PathBuf::new(), steps)
}

/// Resolves `path` from the folder `at`, and notes each entry that the way depends on.
fn walk(path: &Path, mut at: PathBuf, steps: &mut Vec<PathBuf>) -> PathBuf {
    for part in path.components() {
        if part == std::path::Component::ParentDir {
            at.pop();
            continue;
        }
        let next = at.join(part);
        steps.push(next.clone());
        at = match fs::read_link(&next) {
            Ok(target) if steps.len() < MAX_STEPS => walk(&target, at, steps),
            _ => next,
        };
    }
    at
}
