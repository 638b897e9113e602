//! Inspects each change to a folder as it happens.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::FileType;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use tokio::sync::mpsc::Sender;

use super::{GuardRules, Inspection, Inspector};
use crate::work::gates::SERVICE_LOCK;
use crate::work::text::{RawPath, display_path};
use crate::work::tree::{Stat, Tree, by_descriptor, is_absent};
use crate::work::walk::{FolderEntry, Visitor, walk};

/// How often we recheck what can change with no event: through a mapping, or another link.
const POLL_INTERVAL: Duration = Duration::from_millis(200);
/// Each time that a file is put back, it lies there for a moment. More repeats than this in a minute end the sandbox.
const MAX_REPEATS: u32 = 25;
/// Up to this many files are also rechecked after each batch of events.
const MAX_EAGER_RECHECKS: usize = 32;
/// The most files that are tracked one by one.
const MAX_TRACKED: usize = 10_000;

/// A watch on each folder of a tree.
pub(in crate::work) struct Watches {
    inotify: Option<OwnedFd>,
    folders: Mutex<HashMap<i32, PathBuf>>,
    /// The user's limit on watches is reached, so the whole tree has to be listed again and again.
    is_partial: AtomicBool,
}

/// Stops when it is dropped.
pub(in crate::work) struct FolderWatcher {
    stop: Option<io::PipeWriter>,
    thread: Option<JoinHandle<()>>,
}

struct WatchLoop {
    inspector: Arc<Inspector>,
    watches: Watches,
    /// Ends the sandbox, and says why.
    alarm: Sender<String>,
    /// Whether the kernel keeps the sandbox from sockets that are not its own.
    sockets_are_scoped: bool,
    to_recheck: Mutex<HashSet<PathBuf>>,
    repeats: Mutex<HashMap<PathBuf, (Instant, u32)>>,
}

impl Watches {
    pub(in crate::work) fn new() -> Self {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        Self { is_partial: inotify.is_none().into(), inotify, folders: Mutex::default() }
    }

    /// Before the folder is listed, so that nothing falls between the two.
    pub(in crate::work) fn add(&self, path: &Path, folder: &OwnedFd) {
        let Some(inotify) = &self.inotify else { return };
        let events =
            WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::ATTRIB | WatchFlags::MODIFY;
        match inotify::add_watch(inotify, by_descriptor(folder), events | WatchFlags::EXCL_UNLINK) {
            Ok(number) => drop(self.folders.lock().insert(number, path.to_owned())),
            Err(_) => self.is_partial.store(true, Ordering::Relaxed),
        }
    }

    /// What happens under a cover is the host's doing.
    fn forget_covered(&self, rules: &GuardRules) {
        let Some(inotify) = &self.inotify else { return };
        let covered: HashSet<&OsStr> =
            rules.covered.values().flatten().map(|it| it.path.as_os_str()).collect();
        let is_covered =
            |folder: &Path| folder.ancestors().any(|it| covered.contains(it.as_os_str()));
        for (number, _) in self.folders.lock().extract_if(|_, folder| is_covered(folder)) {
            let _ = inotify::remove_watch(inotify, number);
        }
    }
}

impl FolderWatcher {
    pub(in crate::work) fn start(
        inspector: Arc<Inspector>,
        watches: Watches,
        alarm: Sender<String>,
        sockets_are_scoped: bool,
    ) -> io::Result<Self> {
        let (stopped, stop) = io::pipe()?;
        watches.forget_covered(&inspector.rules);
        let watch = WatchLoop {
            inspector,
            watches,
            alarm,
            sockets_are_scoped,
            to_recheck: Mutex::default(),
            repeats: Mutex::default(),
        };
        let thread =
            std::thread::Builder::new().name("watch".into()).spawn(move || watch.run(&stopped))?;
        Ok(Self { stop: Some(stop), thread: Some(thread) })
    }
}

impl Drop for FolderWatcher {
    fn drop(&mut self) {
        self.stop = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl WatchLoop {
    fn run(self, stopped: &io::PipeReader) {
        let timeout = Timespec::try_from(POLL_INTERVAL).ok();
        let mut next_poll = Instant::now() + POLL_INTERVAL;
        loop {
            let mut waited = vec![PollFd::new(stopped, PollFlags::IN)];
            waited.extend(self.watches.inotify.iter().map(|it| PollFd::new(it, PollFlags::IN)));
            if poll(&mut waited, timeout.as_ref()).is_ok() && !waited[0].revents().is_empty() {
                break;
            }
            self.take_events();
            if self.to_recheck.lock().len() <= MAX_EAGER_RECHECKS {
                self.recheck();
            }
            if Instant::now() >= next_poll {
                let started = Instant::now();
                self.poll_for_changes();
                next_poll = Instant::now() + POLL_INTERVAL.max(started.elapsed() * 4);
            }
        }
        // The kernel takes long to close it, and nobody has to wait for that.
        let inotify = self.watches.inotify;
        let _ = std::thread::Builder::new().spawn(move || drop(inotify));
    }

    fn take_events(&self) {
        let Some(inotify) = &self.watches.inotify else { return };
        let mut buffer = [MaybeUninit::uninit(); 64 << 10];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        // One buffer at a time, so that no flood keeps us from stopping.
        while let Ok(event) = events.next() {
            let number = event.wd();
            let what = event.events();
            let folder = self.watches.folders.lock().get(&number).cloned();
            let path = folder
                .zip(event.file_name())
                .map(|(folder, name)| folder.join(OsStr::from_bytes(name.to_bytes())));
            match path {
                _ if what.contains(ReadFlags::QUEUE_OVERFLOW) => self.inspect_folder("".as_ref()),
                _ if what.contains(ReadFlags::IGNORED) => {
                    drop(self.watches.folders.lock().remove(&number))
                }
                Some(path) if !what.contains(ReadFlags::ISDIR) => self.inspect_path(&path),
                Some(path) if !what.contains(ReadFlags::ATTRIB) => self.inspect_folder(&path),
                _ => {}
            }
            if events.is_buffer_empty() {
                break;
            }
        }
    }

    fn poll_for_changes(&self) {
        let _ = self
            .inspector
            .tree
            .change_mode("".as_ref(), |mode| mode & (self.inspector.rules.top_mode | 0o700));
        let has_forgotten = self.to_recheck.lock().len() >= MAX_TRACKED;
        self.recheck();
        if has_forgotten || self.watches.is_partial.load(Ordering::Relaxed) {
            self.inspect_folder("".as_ref());
        }
    }

    fn recheck(&self) {
        let again = std::mem::take(&mut *self.to_recheck.lock());
        for path in again {
            self.inspect_path(&path);
        }
    }

    fn inspect_folder(&self, folder: &Path) {
        for unlisted in walk(&self.inspector.tree, folder, self).unlisted {
            // One that is unreadable to us is another user's, and so to the sandbox too.
            if self.inspector.tree.folder(&unlisted).is_ok() {
                self.raise_alarm(&unlisted, "is too deep or too large to be checked");
            }
        }
    }

    fn inspect_path(&self, path: &Path) {
        let tree = &self.inspector.tree;
        match tree.retry_with_chmod(path, || tree.stat(path)) {
            Ok(Some(stat)) if !stat.is_folder() => self.inspect(path, stat),
            _ => {}
        }
    }

    fn inspect(&self, path: &Path, stat: Stat) {
        let is_new = !self.inspector.rules.is_covered(path, stat)
            && self.inspector.before.stat(path) != Some(stat);
        if is_new && let Some(why) = self.unmasked_reason(path, stat) {
            return self.raise_alarm(path, why);
        }
        match self.inspector.inspect(path, stat, false) {
            Ok(Inspection::Harmless) => {}
            Ok(Inspection::Recheck) => {
                let mut again = self.to_recheck.lock();
                if again.len() < MAX_TRACKED {
                    again.insert(path.to_owned());
                }
            }
            Ok(Inspection::HeldBack)
                if self.inspector.rules.gates.contains(&RawPath::from(&path)) =>
            {
                self.raise_alarm(
                    path,
                    "is a gate's, and was replaced; if that was you, accept it below",
                );
            }
            Ok(Inspection::HeldBack) => self.count_repeat(path),
            Err(error) if is_absent(&error) => {}
            Err(error) => self.raise_alarm(path, &format!("could not be held back ({error})")),
        }
    }

    /// Whether the host has put something here that had to be masked. A mask cannot be added now.
    fn unmasked_reason(&self, path: &Path, stat: Stat) -> Option<&'static str> {
        let is_socket = stat.kind() == FileType::Socket;
        if is_socket {
            let is_open =
                !self.sockets_are_scoped && is_hosts_socket(&self.inspector.tree.path().join(path));
            return is_open.then_some("is a new socket of the host's");
        }
        if path.ancestors().any(|it| self.inspector.rules.masked.contains(&RawPath::from(&it))) {
            return Some(
                "was replaced on the host, which took its mask off; the sandbox may have read it",
            );
        }
        let is_service_lock =
            ["proxy", "mediator"].iter().any(|it| path.ends_with(Path::new(it).join(SERVICE_LOCK)));
        is_service_lock.then_some("belongs to a gate that has started here")
    }

    fn count_repeat(&self, path: &Path) {
        let mut repeats = self.repeats.lock();
        if repeats.len() >= MAX_TRACKED {
            return self.raise_alarm(path, "is one of thousands of files that had to be held back");
        }
        let (since, count) = repeats.entry(path.to_owned()).or_insert((Instant::now(), 0));
        if since.elapsed() > Duration::from_secs(60) {
            *since = Instant::now();
            *count = 0;
        }
        *count += 1;
        // Only the host can take a cover off, so somebody there is about to miss an edit.
        if *count == 1 && self.inspector.rules.originals.contains_key(&RawPath::from(&path)) {
            crate::print_note(format_args!(
                "{} was replaced; that is held back until the run's end\r",
                display_path(path)
            ));
        }
        if *count > MAX_REPEATS {
            self.raise_alarm(path, "is written again as often as it is held back");
        }
    }

    fn raise_alarm(&self, path: &Path, why: &str) {
        // One reason is enough.
        let _ = self.alarm.try_send(format!("{} {why}", display_path(path)));
    }
}

impl Visitor for WatchLoop {
    fn enters(&self, _: &Path) -> bool {
        true
    }

    fn open(&self, _: &Tree, folder: &Path) -> io::Result<OwnedFd> {
        let opened = self.inspector.open_folder(folder)?;
        self.watches.add(folder, &opened);
        Ok(opened)
    }

    fn listed(&self, folder: &Path, entries: &[FolderEntry]) -> bool {
        for entry in
            self.inspector.before.changed_among(folder, entries).filter(|it| !it.stat.is_folder())
        {
            self.inspect(&folder.join(&entry.name), entry.stat);
        }
        true
    }
}

/// The kernel lists only the sockets of our own network, under the names by which they were bound.
fn is_hosts_socket(path: &Path) -> bool {
    let sockets = std::fs::read("/proc/net/unix").unwrap_or_default();
    // The name is the eighth field, and may have spaces in it.
    let names = sockets.split(|&byte| byte == b'\n').filter_map(|line| {
        let mut rest = line;
        for _ in 0..7 {
            rest = rest.trim_ascii_start().splitn(2, |&byte| byte == b' ').nth(1)?;
        }
        Some(Path::new(OsStr::from_bytes(rest)))
    });
    let mut alike = names.filter(|name| name.file_name() == path.file_name());
    alike.any(|name| name.is_relative() || name.canonicalize().is_ok_and(|it| it == path))
}
