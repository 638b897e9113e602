//! One task that follows one log for one sink, a window at a time.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::cursors::{Cursor, Cursors};
use super::lookahead::Lookahead;
use super::sink::Sink;
use super::window::Window;
use crate::log::{Batch, Log};
use crate::{Event, Kind, Severity};

/// How long a window stays open. It doubles for as long as repeats keep coming.
const MIN_WINDOW: Duration = Duration::from_millis(500);
const MAX_WINDOW: Duration = Duration::from_secs(4);
const DISK_RETRY_DELAY: Duration = Duration::from_secs(1);
/// How much is read ahead for each alert, so that a huge backlog does not hold up the first.
const MAX_READ_AHEAD: u64 = 8 << 20;

/// How far a lane has come, for the backlog metric and for noticing loss.
pub(crate) struct LaneProgress {
    pub(crate) sink: String,
    pub(crate) name: &'static str,
    pub(crate) log: Arc<Log>,
    delivered_to: AtomicU64,
}

impl LaneProgress {
    pub(super) fn new(sink: &str, name: &'static str, log: &Arc<Log>, start: u64) -> Self {
        Self { sink: sink.to_owned(), name, log: Arc::clone(log), delivered_to: start.into() }
    }

    /// Nothing before this position remains to be sent.
    pub(crate) fn delivered_to(&self) -> u64 {
        self.delivered_to.load(Ordering::Relaxed)
    }

    pub(super) fn set_delivered_to(&self, position: u64) {
        self.delivered_to.store(position, Ordering::Relaxed);
    }
}

pub(super) struct Lane {
    pub(super) sink: Arc<Sink>,
    pub(super) key: Uuid,
    pub(super) severities: RangeInclusive<Severity>,
    pub(super) progress: Arc<LaneProgress>,
    pub(super) cursors: Arc<Cursors>,
    pub(super) closing: CancellationToken,
    /// Whether the last try to store the cursor failed.
    pub(super) is_unstored: AtomicBool,
}

impl Lane {
    pub(super) async fn run(self, mut cursor: Cursor) {
        let mut period = MIN_WINDOW;
        let mut ahead = Lookahead::default();
        loop {
            let idle_since = Instant::now();
            if !self.wait_for_growth(cursor.from).await {
                return;
            }
            if idle_since.elapsed() > period {
                period = MIN_WINDOW;
            }
            let mut window = Window::default();
            let from = cursor.from;
            ahead.start_window(from);
            let to = match cursor.to {
                Some(to) => self.scan(from..to, &mut window, &mut ahead).await,
                None => self.follow(from, period, &mut window, &mut ahead).await,
            };
            if window.first_repeat().is_some() {
                // Stored first, so that after a crash the same digests go out under the same ids.
                self.store(Cursor { from, to: Some(to) }).await;
                ahead.skip_to(to);
                for digest in window.digests(from..to) {
                    self.deliver_in_turn(&digest, &mut ahead).await;
                }
                period = (period * 2).min(MAX_WINDOW);
            } else {
                period = MIN_WINDOW;
            }
            self.progress.set_delivered_to(to);
            cursor = Cursor { from: to, to: None };
            self.store(cursor).await;
        }
    }

    /// Waits for the log to grow past a position. False if we are closing, and it has not.
    pub(super) async fn wait_for_growth(&self, position: u64) -> bool {
        let mut end = self.progress.log.watch_end();
        tokio::select! {
            _ = end.wait_for(|&end| end > position) => {}
            () = self.closing.cancelled() => {}
        }
        self.progress.log.end() > position
    }

    /// The same, but false from the deadline on, however fast the log grows.
    pub(super) async fn grows_before(&self, position: u64, deadline: Instant) -> bool {
        Instant::now() < deadline
            && timeout_at(deadline, self.wait_for_growth(position)).await.unwrap_or(false)
    }

    /// Fills a window as the log grows, and returns where the window ends.
    async fn follow(
        &self,
        from: u64,
        period: Duration,
        window: &mut Window,
        ahead: &mut Lookahead,
    ) -> u64 {
        let mut at = self.scan(from..self.progress.log.end(), window, ahead).await;
        // Counted from here, so that what piled up during an outage joins this window.
        let deadline = Instant::now() + period;
        while !window.is_full() && self.grows_before(at, deadline).await {
            at = self.scan(at..self.progress.log.end(), window, ahead).await;
        }
        at
    }

    /// Sends the first event of each group, and counts the repeats. Stops early if the window fills.
    async fn scan(&self, range: Range<u64>, window: &mut Window, ahead: &mut Lookahead) -> u64 {
        let mut at = range.start;
        while at < range.end {
            let batch = self.read(at..range.end).await;
            for (position, event) in batch.events {
                if !self.accepts(&event) {
                    continue;
                }
                self.update_progress(position, window);
                if window.is_full() {
                    return position;
                }
                if let Some(first) = window.add(position, event)
                    && ahead.claim(position, &first)
                {
                    self.deliver_in_turn(&first, ahead).await;
                }
            }
            at = batch.next;
            self.update_progress(at, window);
        }
        at
    }

    /// Sends an alert, after those further on in the log whose turn comes first.
    async fn deliver_in_turn(&self, alert: &Event, ahead: &mut Lookahead) {
        loop {
            self.read_ahead(ahead).await;
            let Some(line) = ahead.next_before(alert) else { break };
            if let Some((_, event)) = self.read(line).await.events.first() {
                tracing::debug!(sink = self.sink.label, alert = %event.id, "overtakes a backlog");
                self.sink.deliver(event).await;
            }
        }
        self.sink.deliver(alert).await;
    }

    async fn read_ahead(&self, ahead: &mut Lookahead) {
        let end = self.progress.log.end();
        let enough = end.min(ahead.read_to.saturating_add(MAX_READ_AHEAD));
        while ahead.read_to < enough {
            let batch = self.read(ahead.read_to..end).await;
            let mut events = batch.events.iter().peekable();
            while let Some((position, event)) = events.next() {
                let line_end = events.peek().map_or(batch.next, |(next, _)| *next);
                if self.accepts(event) {
                    ahead.add(*position..line_end, event);
                }
            }
            ahead.read_to = batch.next;
        }
    }

    pub(super) fn is_critical(&self) -> bool {
        self.severities.contains(&Severity::Critical)
    }

    /// Heartbeats go with the critical events, so that a backlog is not mistaken for silence.
    pub(super) fn accepts(&self, event: &Event) -> bool {
        match event.kind {
            Kind::ServiceHeartbeat => {
                self.is_critical() && self.sink.receiver.format().accepts_heartbeats()
            }
            _ => self.severities.contains(&event.severity),
        }
    }

    pub(super) async fn read(&self, range: Range<u64>) -> Batch {
        let log = Arc::clone(&self.progress.log);
        retry_disk_io("read the audit log", move || log.read(range.clone())).await
    }

    fn update_progress(&self, position: u64, window: &Window) {
        self.progress.set_delivered_to(window.first_repeat().unwrap_or(position));
    }

    /// Alerts go on if this fails: an old cursor costs only duplicates, and only after a restart.
    pub(super) async fn store(&self, cursor: Cursor) {
        let cursors = Arc::clone(&self.cursors);
        let key = self.key;
        let lane = self.progress.name;
        let stored = tokio::task::spawn_blocking(move || cursors.store(key, lane, cursor)).await;
        let failure = stored.ok().and_then(Result::err);
        let was_unstored = self.is_unstored.swap(failure.is_some(), Ordering::Relaxed);
        if let Some(cause) = failure.filter(|_| !was_unstored) {
            tracing::error!("cannot store an alert cursor: {cause}; a restart may repeat alerts");
        }
    }
}

/// Repeats disk work until it succeeds: going on without it would lose or miscount alerts.
async fn retry_disk_io<T: Send + 'static>(
    action: &str,
    work: impl Fn() -> std::io::Result<T> + Clone + Send + 'static,
) -> T {
    let mut warned = false;
    loop {
        match tokio::task::spawn_blocking(work.clone()).await {
            Ok(Ok(done)) => return done,
            Ok(Err(cause)) if !warned => {
                tracing::error!("cannot {action}: {cause}; alerts wait until that is fixed");
                warned = true;
            }
            _ => {}
        }
        sleep(DISK_RETRY_DELAY).await;
    }
}
