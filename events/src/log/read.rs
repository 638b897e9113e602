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
        let segment = {
            let writer = self.writer.lock();
            let full = writer.full.iter().find(|segment| segment.end > range.start);
            full.unwrap_or(&writer.active).clone()
        };
        let (start, end) = (range.start.max(segment.start), range.end.min(segment.end));
        let mut batch = Batch { events: Vec::new(), next: end };
        if start >= end {
            return Ok(batch);
        }
        let path = self.segments.path(segment.start);
        let mut file = match File::open(&path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                tracing::warn!("{} was deleted before a sink had read it", path.display());
                return Ok(batch);
            }
            opened => opened?,
        };
        file.seek(SeekFrom::Start(start - segment.start))?;
        let mut lines = BufReader::new(file.take(end - start));
        let (mut at, mut line) = (start, Vec::new());
        while lines.read_until(b'\n', &mut line)? > 0 {
            match serde_json::from_slice(&line) {
                Ok(event) => batch.events.push((at, event)),
                Err(_) => {
                    let offset = at - segment.start;
                    tracing::warn!("skipped a damaged line at byte {offset} of {}", path.display());
                }
            }
            at += line.len() as u64;
            line.clear();
            if at - start >= BATCH_BYTES {
                batch.next = at;
                break;
            }
        }
        Ok(batch)
    }
}
