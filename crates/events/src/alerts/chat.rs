//! A lane to a channel that people read: all that piled up since the last message goes as one.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

use super::cursors::Cursor;
use super::lane::Lane;
use super::window::ChatBatch;

/// Slack takes one message a second.
const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// The pause between messages doubles up to this for as long as events keep coming.
const MAX_PAUSE: Duration = Duration::from_secs(16);

pub(super) struct ChatLane {
    pub(super) lane: Lane,
    /// When the sink may next be sent to. Its lanes lock this in turn.
    pub(super) next_send: Arc<Mutex<Instant>>,
}

impl ChatLane {
    pub(super) async fn run(self, mut cursor: Cursor) {
        let lane = &self.lane;
        let mut pause = Duration::ZERO;
        let mut last_sent = Instant::now();
        while lane.wait_for_growth(cursor.from).await {
            let from = cursor.from;
            let mut batch = ChatBatch::default();
            let mut to = cursor.to.unwrap_or(from);
            self.collect(from..to, &mut batch).await;
            if cursor.to.is_none() {
                to = self.wait_for_events(from, &mut batch).await;
            }
            if !batch.is_empty() {
                if last_sent.elapsed() > pause {
                    pause = Duration::ZERO;
                }
                if !lane.is_critical() {
                    lane.closing.run_until_cancelled(sleep_until(last_sent + pause)).await;
                }
                let mut next_send = self.next_send.lock().await;
                sleep_until(*next_send).await;
                if cursor.to.is_none() {
                    to = self.collect(to..lane.progress.log.end(), &mut batch).await;
                    // Stored first, so that after a crash the same message goes out.
                    lane.store(Cursor { from, to: Some(to) }).await;
                }
                lane.sink.deliver_many(&batch.events(from..to)).await;
                last_sent = Instant::now();
                pause = (pause * 2).clamp(MIN_INTERVAL, MAX_PAUSE);
                *next_send = last_sent + MIN_INTERVAL;
            }
            lane.progress.set_delivered_to(to);
            cursor = Cursor { from: to, to: None };
            lane.store(cursor).await;
        }
    }

    /// Reads on until there is something to send, or it is time to store how far we have read.
    async fn wait_for_events(&self, mut at: u64, batch: &mut ChatBatch) -> u64 {
        let deadline = Instant::now() + MIN_INTERVAL;
        while batch.is_empty() && self.lane.grows_before(at, deadline).await {
            at = self.collect(at..self.lane.progress.log.end(), batch).await;
        }
        at
    }

    async fn collect(&self, range: Range<u64>, batch: &mut ChatBatch) -> u64 {
        let mut at = range.start;
        while at < range.end {
            let read = self.lane.read(at..range.end).await;
            for (_, event) in read.events {
                if self.lane.accepts(&event) {
                    batch.add(event);
                }
            }
            at = read.next;
            if batch.is_empty() {
                self.lane.progress.set_delivered_to(at);
            }
        }
        at
    }
}
