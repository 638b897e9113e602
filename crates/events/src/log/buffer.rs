//! Lines on their way to the traffic log, so that a request makes no system call for its record.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::Log;
use crate::worker::Notifier;
use crate::{AuditError, Event};

/// About 25,000 events. As much again may be in the middle of being written.
const CAPACITY: usize = 8 << 20;
/// The last eighth is for the exchanges that are under way.
const NEARLY_FULL: usize = CAPACITY / 8 * 7;
/// What stays allocated after a burst.
const IDLE_CAPACITY: usize = 512 << 10;
/// Bounds the copy that chaining makes.
const MAX_WRITE: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct Buffer {
    filling: Mutex<Vec<u8>>,
    /// Locked for the whole of a flush, which keeps lines in order.
    draining: Mutex<Vec<u8>>,
    is_nearly_full: AtomicBool,
    /// Notified when there is something to flush.
    pub(crate) filled: Arc<Notifier>,
}

impl Buffer {
    pub(crate) fn push(&self, line: &[u8]) -> Result<(), AuditError> {
        let mut filling = self.filling.lock();
        if filling.len() + line.len() > NEARLY_FULL {
            self.is_nearly_full.store(true, Relaxed);
        }
        if filling.len() + line.len() > CAPACITY {
            return Err(AuditError::Overrun);
        }
        let first = filling.is_empty();
        filling.extend_from_slice(line);
        drop(filling);
        if first {
            self.filled.notify();
        }
        Ok(())
    }

    /// Writes all that was pushed. What cannot be written is kept for the next flush.
    pub(crate) fn flush(&self, log: &Log) -> Result<(), AuditError> {
        let mut draining = self.draining.lock();
        drain(&mut draining, log)?;
        let mut filling = self.filling.lock();
        std::mem::swap(&mut *draining, &mut *filling);
        self.is_nearly_full.store(false, Relaxed);
        drop(filling);
        drain(&mut draining, log)
    }

    pub(crate) fn is_nearly_full(&self) -> bool {
        self.is_nearly_full.load(Relaxed)
    }

    /// Gives up the lines that are left, and says how many decisions they stood for.
    pub(crate) fn discard(&self) -> u64 {
        let mut lines = std::mem::take(&mut *self.draining.lock());
        lines.append(&mut self.filling.lock());
        let events = serde_json::Deserializer::from_slice(&lines).into_iter::<Event>();
        events.map_while(Result::ok).map(|event| event.count).sum()
    }
}

/// Writes in pieces of at most about a segment, so that a burst cannot make one that dwarfs the budget.
fn drain(lines: &mut Vec<u8>, log: &Log) -> Result<(), AuditError> {
    let piece = (log.segment_size() as usize).min(MAX_WRITE);
    let mut written = 0;
    while written < lines.len() {
        let rest = &lines[written..];
        let newline = rest.iter().skip(piece).position(|&byte| byte == b'\n');
        let length = newline.map_or(rest.len(), |at| piece + at + 1);
        if let Err(error) = log.append(&rest[..length]) {
            lines.drain(..written);
            return Err(error);
        }
        written += length;
    }
    lines.clear();
    lines.shrink_to(IDLE_CAPACITY);
    Ok(())
}
