//! A lane to a channel that people read: all that piled up since the last message goes as one.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use super::cursors::Cursor;
use super::lane::Lane;
use super::window::Summary;

/// Slack takes one message a second.
const PACE: Duration = Duration::from_secs(1);
/// The pause between messages doubles up to this for as long as a storm lasts.
const LONGEST_PAUSE: Duration = Duration::from_secs(16);

/// When the sink may next be sent to. Its lanes hold this in turn.
pub(super) type Turn = Arc<Mutex<Instant>>;

impl Lane {
    pub(super) async fn run_chat(self, mut cursor: Cursor, turn: Turn) {
        let mut pause = Duration::ZERO;
        let mut last_sent = Instant::now();
        while self.wait_beyond(cursor.from).await {
            let from = cursor.from;
            let mut summary = Summary::default();
            let mut to = cursor.to.unwrap_or(from);
            self.gather(from..to, &mut summary).await;
            if cursor.to.is_none() {
                to = self.wait_for_news(from, &mut summary).await;
            }
            if !summary.is_empty() {
                if last_sent.elapsed() > pause {
                    pause = Duration::ZERO;
                }
                if !self.is_critical() {
                    self.closing.run_until_cancelled(sleep_until(last_sent + pause)).await;
                }
                let mut next = turn.lock().await;
                sleep_until(*next).await;
                if cursor.to.is_none() {
                    to = self.gather(to..self.progress.log.end(), &mut summary).await;
                    // Stored first, so that after a crash the same message goes out.
                    self.store(Cursor { from, to: Some(to) }).await;
                }
                self.sink.deliver_many(&summary.events(from..to)).await;
                last_sent = Instant::now();
                pause = (pause * 2).clamp(PACE, LONGEST_PAUSE);
                *next = last_sent + PACE;
            }
            self.progress.owed.store(to, Ordering::Relaxed);
            cursor = Cursor { from: to, to: None };
            self.store(cursor).await;
        }
    }

    /// Reads on until there is something to say, or it is time to store how far we have read.
    async fn wait_for_news(&self, mut at: u64, summary: &mut Summary) -> u64 {
        let deadline = Instant::now() + PACE;
        while summary.is_empty() && self.grows_before(at, deadline).await {
            at = self.gather(at..self.progress.log.end(), summary).await;
        }
        at
    }

    async fn gather(&self, range: Range<u64>, summary: &mut Summary) -> u64 {
        let mut at = range.start;
        while at < range.end {
            let batch = self.read(at..range.end).await;
            let ours = batch.events.into_iter().filter(|(_, event)| self.takes(event));
            ours.for_each(|(_, event)| summary.add(event));
            at = batch.next;
            if summary.is_empty() {
                self.progress.owed.store(at, Ordering::Relaxed);
            }
        }
        at
    }
}
