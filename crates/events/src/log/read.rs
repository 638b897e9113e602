//! Reading a log back from a position, a bounded batch at a time.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;

use super::Log;
use crate::Event;

const BATCH_BYTES: u64 = 256 << 10;

pub(crate) struct Batch {
    /// Each event, with the position at which its line starts.
    pub(crate) events: Vec<(u64, Event)>,
    /// Where to go on reading.
    pub(crate) next: u64,
}

impl Log {
    /// The first events of a range. Passes over deleted segments and damaged lines.
    pub(crate) fn read(&self, range: Range<u64>) -> io::Result<Batch> {
        let mut events = Vec::new();
        let next = self.read_lines(range, |at, line| match serde_json::from_slice(line) {
            Ok(event) => events.push((at, event)),
            Err(_) => {
                tracing::warn!("skipped a damaged line at byte {at} of the {} log", self.name())
            }
        })?;
        Ok(Batch { events, next })
    }

    /// Visits the first lines of a range, each with its position, and returns where to go on.
    pub(crate) fn read_lines(
        &self,
        range: Range<u64>,
        mut visit: impl FnMut(u64, &[u8]),
    ) -> io::Result<u64> {
        let segment = {
            let writer = self.writer.lock();
            let full = writer.full.iter().find(|segment| segment.end > range.start);
            full.unwrap_or(&writer.active).clone()
        };
        let start = range.start.max(segment.start);
        let end = range.end.min(segment.end);
        if start >= end {
            return Ok(end);
        }
        let path = self.segments.path(segment.start);
        let mut file = match File::open(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                tracing::warn!("{} was deleted before a sink had read it", path.display());
                return Ok(end);
            }
            opened => opened?,
        };
        file.seek(SeekFrom::Start(start - segment.start))?;
        let mut lines = BufReader::new(file.take(end - start));
        let mut at = start;
        let mut line = Vec::new();
        while lines.read_until(b'\n', &mut line)? > 0 {
            visit(at, &line);
            at += line.len() as u64;
            line.clear();
            if at - start >= BATCH_BYTES {
                return Ok(at);
            }
        }
        Ok(end)
    }
}
