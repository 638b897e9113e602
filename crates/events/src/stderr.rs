//! Standard error for a process that must never wait for whoever reads it.
//!
//! After [`start_queue`], a thread of its own does the writing. If the reader stalls, lines are dropped
//! and counted.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// In bytes. Debug lines may fill only half, so that they never crowd out a warning or an alert.
const CAPACITY: usize = 512 << 10;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

static QUEUE: Mutex<Option<Queue>> = Mutex::new(None);
static CHANGED: Condvar = Condvar::new();

#[derive(Default)]
struct Queue {
    lines: VecDeque<Vec<u8>>,
    /// The bytes in `lines`, and in the line that is being written.
    size: usize,
    dropped: u64,
}

/// Starts a thread, so call it only once the process may have more than one.
pub fn start_queue() -> io::Result<()> {
    let mut queue = QUEUE.lock();
    if queue.is_none() {
        std::thread::Builder::new().name("stderr".into()).spawn(write_queued_lines)?;
        *queue = Some(Queue::default());
    }
    Ok(())
}

/// Writes whole lines in one call, so that two processes don't mix theirs.
pub fn write(lines: &[u8]) {
    write_within(lines, CAPACITY);
}

pub fn write_debug(lines: &[u8]) {
    write_within(lines, CAPACITY / 2);
}

fn write_within(lines: &[u8], capacity: usize) {
    if let Some(queue) = QUEUE.lock().as_mut() {
        queue.push(lines, capacity);
        CHANGED.notify_all();
        return;
    }
    let _ = io::stderr().write_all(lines);
}

/// Gives the reader a moment to take what is queued.
pub fn flush() {
    let is_pending = |queue: &mut Option<Queue>| queue.as_ref().is_some_and(|it| it.size > 0);
    CHANGED.wait_while_for(&mut QUEUE.lock(), is_pending, FLUSH_TIMEOUT);
}

fn write_queued_lines() {
    let mut queue = QUEUE.lock();
    loop {
        let Some(line) = queue.as_mut().and_then(|queue| queue.lines.pop_front()) else {
            CHANGED.wait(&mut queue);
            continue;
        };
        parking_lot::MutexGuard::unlocked(&mut queue, || drop(io::stderr().write_all(&line)));
        if let Some(queue) = queue.as_mut() {
            queue.written(line.len());
        }
        CHANGED.notify_all();
    }
}

impl Queue {
    fn push(&mut self, lines: &[u8], capacity: usize) {
        if self.size >= capacity {
            self.dropped += 1;
            return;
        }
        self.size += lines.len();
        self.lines.push_back(lines.to_vec());
    }

    fn written(&mut self, size: usize) {
        self.size -= size;
        if self.lines.is_empty() && self.dropped > 0 {
            let dropped = std::mem::take(&mut self.dropped);
            let note = format!(
                " WARN {dropped} lines were dropped: standard error was not read in time\n"
            );
            self.push(note.as_bytes(), CAPACITY);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_past_the_capacity_are_dropped_and_counted() {
        let mut queue = Queue::default();
        for _ in 0..5 {
            queue.push(b"line\n", 10);
        }
        for _ in 0..2 {
            let line = queue.lines.pop_front().unwrap();
            queue.written(line.len());
        }
        assert_eq!(queue.lines.len(), 1);
        assert!(queue.lines[0].starts_with(b" WARN 3 lines were dropped"));
    }
}
