//! The end of the logs, and what is added to them, through rotation and restarts.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::{Archive, Damage, Lines, StoredFile, StoredLog};
use crate::{AuditError, Event};

/// How much of one file is read in one step.
const READ_SIZE: u64 = 256 << 10;

pub struct Follower {
    paths: Vec<PathBuf>,
    /// By the log's name. A log that is not here is read from its beginning.
    cursors: BTreeMap<PathBuf, ReadPosition>,
}

/// Just after the last whole line that was read, so a line that is torn and then cut off is
/// never seen.
#[derive(Clone, Copy)]
struct ReadPosition {
    start: Option<u64>,
    inode: u64,
    offset: u64,
}

#[derive(Default)]
pub struct EventBatch {
    /// Each event with its line as stored, oldest first.
    pub events: Vec<(Event, String)>,
    pub damage: Damage,
    /// Bytes of segments that were deleted before they could be read.
    pub missed: u64,
    /// There may be more to read already.
    pub has_more: bool,
}

impl Follower {
    /// Starts at the end of the logs under `paths`, and gives the `last` wanted events before it.
    pub fn start(
        paths: Vec<PathBuf>,
        last: usize,
        wanted: &dyn Fn(&Event) -> bool,
    ) -> Result<(Self, EventBatch), AuditError> {
        let mut follower = Self { paths, cursors: BTreeMap::new() };
        let mut batch = EventBatch::default();
        for log in follower.find()?.logs {
            if let Some(cursor) = batch.read_backward(&log, last, wanted)? {
                follower.cursors.insert(log.name, cursor);
            }
        }
        batch.events.sort_by_key(|(event, _)| event.timestamp);
        batch.events.drain(..batch.events.len().saturating_sub(last));
        Ok((follower, batch))
    }

    /// The wanted events since the last call, a bounded batch at a time. It does not wait.
    pub fn poll(&mut self, wanted: &dyn Fn(&Event) -> bool) -> Result<EventBatch, AuditError> {
        let mut batch = EventBatch::default();
        for log in self.find()?.logs {
            let cursor = self.cursors.remove(&log.name);
            if let Some(cursor) = batch.read_forward(&log, cursor, wanted)? {
                self.cursors.insert(log.name, cursor);
            }
        }
        batch.events.sort_by_key(|(event, _)| event.timestamp);
        Ok(batch)
    }

    /// A path may be absent for now: the gate has yet to start, or a file is being replaced.
    fn find(&self) -> Result<Archive, AuditError> {
        let present = self.paths.iter().filter(|path| !matches!(path.try_exists(), Ok(false)));
        match Archive::find(&present.cloned().collect::<Vec<_>>()) {
            Err(AuditError::File { cause, .. }) if cause.kind() == ErrorKind::NotFound => {
                Ok(Archive { logs: Vec::new() })
            }
            found => found,
        }
    }
}

impl EventBatch {
    /// Goes back from the log's end only as far as it must.
    fn read_backward(
        &mut self,
        log: &StoredLog,
        last: usize,
        wanted: &dyn Fn(&Event) -> bool,
    ) -> Result<Option<ReadPosition>, AuditError> {
        let before = self.events.len();
        let mut cursor = None;
        'log: for file in log.files.iter().rev() {
            let Some((opened, inode)) = open(file)? else { continue };
            let mut end = file.length.unwrap_or(0);
            loop {
                let from = end.saturating_sub(READ_SIZE);
                let mark = self.events.len();
                let offset = self.read(file, &opened, from..end, wanted)?;
                self.events[mark..].reverse();
                if cursor.is_none() && (offset.is_some() || from == 0) {
                    let offset = offset.unwrap_or(0);
                    cursor = Some(ReadPosition { start: file.start, inode, offset });
                }
                if cursor.is_some() && self.events.len() - before >= last {
                    break 'log;
                }
                if from == 0 {
                    break;
                }
                end = from;
            }
        }
        self.events.truncate(before.saturating_add(last));
        self.events[before..].reverse();
        Ok(cursor)
    }

    /// A segment is whole once a later one is listed, so none is left before its end.
    fn read_forward(
        &mut self,
        log: &StoredLog,
        cursor: Option<ReadPosition>,
        wanted: &dyn Fn(&Event) -> bool,
    ) -> Result<Option<ReadPosition>, AuditError> {
        // Otherwise the log was deleted, and has begun again.
        let mut cursor = cursor.filter(|at| log.files.iter().any(|file| file.start >= at.start));
        let first = cursor.and_then(|at| at.start);
        for file in log.files.iter().filter(|file| file.start >= first) {
            let Some((opened, inode)) = open(file)? else { continue };
            let length = file.length.unwrap_or(0);
            let from = match cursor {
                Some(at) if (at.start, at.inode) == (file.start, inode) && at.offset <= length => {
                    at.offset
                }
                Some(ReadPosition { start: Some(start), offset, .. }) => {
                    let reached = start.saturating_add(offset);
                    self.missed += file.start.unwrap_or(0).saturating_sub(reached);
                    0
                }
                _ => 0,
            };
            let offset = self.read(file, &opened, from..from + READ_SIZE, wanted)?.unwrap_or(from);
            cursor = Some(ReadPosition { start: file.start, inode, offset });
            if offset > from {
                self.has_more = true;
                break;
            }
        }
        Ok(cursor)
    }

    /// Takes the lines that begin in `range`. If any does, says where the whole ones end.
    fn read(
        &mut self,
        file: &StoredFile,
        mut opened: &File,
        range: Range<u64>,
        wanted: &dyn Fn(&Event) -> bool,
    ) -> Result<Option<u64>, AuditError> {
        // From one byte early, so that the first line is always the rest of an earlier one.
        let base = range.start.saturating_sub(1);
        let source = opened.seek(SeekFrom::Start(base)).and_then(|_| opened.try_clone());
        let source = source.map_err(AuditError::file("read", &file.path))?;
        let mut lines = Lines::new(file.path.clone(), source);
        let mut end = None;
        while let Some(line) = lines.next_line()? {
            let at = base + line.offset;
            if at >= range.end || (at < range.start && line.torn) {
                break;
            } else if at < range.start {
                continue;
            }
            match line.event() {
                event if line.torn && (file.start.is_some() || event.is_none()) => {
                    return Ok(Some(at));
                }
                Some(event) if wanted(&event) => {
                    // A line that holds an event is UTF-8.
                    let stored = str::from_utf8(line.text).unwrap_or_default();
                    self.events.push((event, stored.to_owned()));
                }
                Some(_) => {}
                None => self.damage.add(&file.path, format_args!("byte {at}")),
            }
            end = Some(at + line.length);
        }
        Ok(end)
    }
}

/// The file and its inode, or None if it was deleted since it was listed.
fn open(file: &StoredFile) -> Result<Option<(File, u64)>, AuditError> {
    let opened = match file.length {
        Some(_) => File::open(&file.path).and_then(|it| Ok((it.metadata()?.ino(), it))),
        None => Err(io::Error::other("it is not a regular file")),
    };
    match opened {
        Ok((inode, opened)) => Ok(Some((opened, inode))),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(AuditError::file("follow", &file.path)(cause)),
    }
}
