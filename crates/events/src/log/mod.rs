//! One append-only log of JSON lines, in segments.
//!
//! A position is a count of the bytes written since the log began. A segment is named for the
//! position of its first byte, so positions stay valid when old segments are deleted.

mod buffer;
mod chain;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod read;
mod segment;

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::sync::watch;

pub(crate) use self::buffer::Buffer;
pub(crate) use self::chain::{Link, Seal};
pub(crate) use self::read::Batch;
use self::segment::Segments;
use crate::AuditError;
use crate::worker::Notifier;

pub(crate) struct Log {
    segments: Segments,
    budget: AtomicU64,
    writer: Mutex<WriteState>,
    /// Held through a sync, so that a second one cannot return before the first has done its part.
    syncing: Mutex<()>,
    /// Why the last write failed, and the last sync, until one succeeds.
    write_failure: Mutex<Option<String>>,
    sync_failure: Mutex<Option<String>>,
    end: watch::Sender<u64>,
    /// Notified when there is something to sync.
    pub(crate) written: Arc<Notifier>,
}

struct WriteState {
    /// The full segments, oldest first.
    full: VecDeque<Range<u64>>,
    active: Range<u64>,
    file: Arc<File>,
    /// The last record's link.
    head: Link,
    /// Full segments that have not been synced since their last write.
    unsynced: Vec<Arc<File>>,
}

impl Log {
    pub(crate) fn open(folder: &Path, name: &'static str, budget: u64) -> Result<Self, AuditError> {
        let segments = Segments::new(folder, name);
        let mut full = segments.list().map_err(AuditError::file("read", folder))?;
        let start = full.pop_back().map_or(0, |last| last.start);
        let (file, length) =
            segments.resume(start).map_err(AuditError::file("write", &segments.path(start)))?;
        segments.sync_folder().map_err(AuditError::file("sync", folder))?;
        let active = start..start + length;
        let last = full.iter().chain([&active]).rfind(|segment| !segment.is_empty());
        let head = last.map(|last| segments.last_link(last)).transpose();
        let head = head.map_err(AuditError::file("read", folder))?.unwrap_or_default();
        let writer = WriteState { full, active, file: Arc::new(file), head, unsynced: Vec::new() };
        Ok(Self {
            segments,
            budget: budget.into(),
            end: watch::Sender::new(writer.active.end),
            writer: Mutex::new(writer),
            syncing: Mutex::default(),
            write_failure: Mutex::default(),
            sync_failure: Mutex::default(),
            written: Arc::default(),
        })
    }

    pub(crate) fn set_budget(&self, budget: u64) {
        if self.budget.swap(budget, Relaxed) > budget {
            // Pruning follows a sync, and an idle log would have none.
            self.written.notify();
        }
    }

    /// Chains and writes whole lines: all of them, or none.
    pub(crate) fn append(&self, lines: &[u8]) -> Result<(), AuditError> {
        let mut writer = self.writer.lock();
        let outcome = self.write(&mut writer, lines);
        if outcome.is_ok() {
            self.end.send_replace(writer.active.end);
        }
        drop(writer);
        self.written.notify();
        self.track_failure(&self.write_failure, "write the audit log in", outcome)
    }

    fn write(&self, writer: &mut WriteState, lines: &[u8]) -> io::Result<()> {
        let length = writer.active.end - writer.active.start;
        if length >= self.segment_size() || !segment::is_intact(&writer.file, length) {
            self.rotate(writer)?;
        }
        let (lines, head) = writer.head.seal(lines);
        if let Err(cause) = writer.file.as_ref().write_all(&lines) {
            // Should this fail too, the segment is not intact, and the next write leaves it.
            let _ = writer.file.set_len(writer.active.end - writer.active.start);
            return Err(cause);
        }
        writer.active.end += lines.len() as u64;
        writer.head = head;
        Ok(())
    }

    fn rotate(&self, writer: &mut WriteState) -> io::Result<()> {
        let end = writer.active.end;
        let file = Arc::new(self.segments.create(end)?);
        writer.unsynced.push(std::mem::replace(&mut writer.file, file));
        let full = std::mem::replace(&mut writer.active, end..end);
        if !full.is_empty() {
            writer.full.push_back(full);
        }
        Ok(())
    }

    /// Puts what was written on the disk, without holding up a writer.
    pub(crate) fn sync(&self) -> Result<(), AuditError> {
        let _guard = self.syncing.lock();
        let (full, active) = {
            let mut writer = self.writer.lock();
            (std::mem::take(&mut writer.unsynced), Arc::clone(&writer.file))
        };
        let mut outcome = full.iter().chain([&active]).try_for_each(|file| file.sync_data());
        if !full.is_empty() {
            outcome = outcome.and_then(|()| self.segments.sync_folder());
        }
        self.track_failure(&self.sync_failure, "sync the audit log in", outcome)
    }

    /// The last record's link, once it is on the disk: a power cut must not look like tampering.
    pub(crate) fn synced_head(&self) -> Option<Link> {
        let head = self.writer.lock().head;
        (head.number > 0 && self.sync().is_ok()).then_some(head)
    }

    /// Deletes the oldest segments until the log fits its budget, and returns their positions.
    ///
    /// Sinks read in order, so the oldest segments are also the first to have been delivered.
    pub(crate) fn prune(&self) -> Option<Range<u64>> {
        let mut deleted: Option<Range<u64>> = None;
        while let Some(oldest) = self.take_excess() {
            let path = self.segments.path(oldest.start);
            if let Err(cause) = fs::remove_file(&path)
                && cause.kind() != ErrorKind::NotFound
            {
                tracing::error!("cannot delete {}: {cause}", path.display());
            }
            deleted = Some(deleted.map_or(oldest.start, |deleted| deleted.start)..oldest.end);
        }
        deleted
    }

    fn take_excess(&self) -> Option<Range<u64>> {
        let mut writer = self.writer.lock();
        let size: u64 = writer.full.iter().chain([&writer.active]).map(|s| s.end - s.start).sum();
        if size > self.budget.load(Relaxed) { writer.full.pop_front() } else { None }
    }

    fn segment_size(&self) -> u64 {
        (self.budget.load(Relaxed) / 16).clamp(4 << 10, 64 << 20)
    }

    /// Keeps an outcome for [`Self::failure`], and reports the start of a run of failures.
    fn track_failure(
        &self,
        failure: &Mutex<Option<String>>,
        action: &'static str,
        outcome: io::Result<()>,
    ) -> Result<(), AuditError> {
        let outcome = outcome.map_err(AuditError::file(action, self.segments.folder()));
        let message = outcome.as_ref().err().map(ToString::to_string);
        let before = std::mem::replace(&mut *failure.lock(), message);
        if let (None, Err(error)) = (before, &outcome) {
            tracing::error!("{error}");
        }
        outcome
    }

    pub(crate) fn failure(&self) -> Option<String> {
        let write_failure = self.write_failure.lock().clone();
        write_failure.or_else(|| self.sync_failure.lock().clone())
    }

    pub(crate) fn name(&self) -> &'static str {
        self.segments.name()
    }

    /// The position after the last whole line.
    pub(crate) fn end(&self) -> u64 {
        *self.end.borrow()
    }

    pub(crate) fn watch_end(&self) -> watch::Receiver<u64> {
        self.end.subscribe()
    }
}
