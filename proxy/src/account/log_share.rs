//! A caller's share of the traffic log. Past it, events are folded into counts for each host, so
//! that no caller can push another's records out of the log.

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::time::Duration;

use portcullis_events::Event;
use tokio::time::Instant;
use uuid::Uuid;

/// A share is this fraction of the log, counted in lines of a usual size.
const SHARES: u64 = 8;
const LINE_SIZE: u64 = 512;
const MIN_LINES: u64 = 1024;
/// How long a share that was used up takes to come back whole.
const REFILL_TIME: Duration = Duration::from_secs(24 * 3600);
/// With `MAX_GROUPS`, this bounds what a caller past its share still writes.
const FOLD_TIME: Duration = Duration::from_secs(10);
const MAX_GROUPS: usize = 128;
const ALERT_INTERVAL: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct LogShare {
    used_lines: u64,
    refilled_at: Option<Instant>,
    /// By the hash of what the events in each have in common.
    folded: HashMap<u64, Event>,
    folding_since: Option<Instant>,
    alerted_at: Option<Instant>,
}

/// What became of an event that was past the share.
pub(super) struct Folded {
    /// Of the event that stands for it.
    pub(super) id: Uuid,
    pub(super) is_alert_due: bool,
}

/// The lines in one share of a log of this size.
pub(super) fn lines_in_share(log_size: u64) -> u64 {
    (log_size / SHARES / LINE_SIZE).max(MIN_LINES)
}

impl LogShare {
    /// Takes a line for the event, or folds it if all `lines` are used.
    pub(super) fn fold(&mut self, event: &Event, lines: u64) -> Option<Folded> {
        if self.used_lines < lines {
            self.used_lines += 1;
            return None;
        }
        let mut is_alert_due = false;
        if self.folding_since.is_none() {
            let now = Instant::now();
            self.folding_since = Some(now);
            is_alert_due = self.alerted_at.is_none_or(|then| now - then >= ALERT_INTERVAL);
            if is_alert_due {
                self.alerted_at = Some(now);
            }
        }
        Some(Folded { id: self.add_to_group(event), is_alert_due })
    }

    fn add_to_group(&mut self, event: &Event) -> Uuid {
        let hasher = self.folded.hasher();
        let mut key = hasher.hash_one((event.kind, event.reason, &event.host, event.port));
        if self.folded.len() >= MAX_GROUPS && !self.folded.contains_key(&key) {
            key = hasher.hash_one((event.kind, event.reason));
        }
        let group = self.folded.entry(key).and_modify(|group| merge(group, event));
        group.or_insert_with(|| event.clone()).id
    }

    /// Gives back the lines that time has earned.
    pub(super) fn refill(&mut self, lines: u64, now: Instant) {
        let elapsed = now - *self.refilled_at.get_or_insert(now);
        let earned = elapsed.as_secs().saturating_mul(lines) / REFILL_TIME.as_secs();
        if earned > 0 || self.used_lines == 0 {
            self.used_lines = self.used_lines.saturating_sub(earned);
            self.refilled_at = Some(now);
        }
    }

    pub(super) fn is_due(&self, now: Instant) -> bool {
        self.folding_since.is_some_and(|since| now - since >= FOLD_TIME)
    }

    pub(super) fn take_folded(&mut self) -> Vec<Event> {
        self.folding_since = None;
        let mut events = Vec::from_iter(std::mem::take(&mut self.folded).into_values());
        events.sort_by_key(|event| event.timestamp);
        events
    }

    pub(super) fn has_folded(&self) -> bool {
        !self.folded.is_empty()
    }

    /// Whether a caller that came back to a new share would gain nothing.
    pub(super) fn is_whole(&self) -> bool {
        self.used_lines == 0
    }
}

/// A group has the sums of its events, the time of the last, and the fields in which all agree.
fn merge(group: &mut Event, event: &Event) {
    group.count += event.count;
    group.timestamp = event.timestamp;
    group.duration_ms = None;
    add(&mut group.bytes_sent, event.bytes_sent);
    add(&mut group.bytes_received, event.bytes_received);
    keep_if_same(&mut group.caller, &event.caller);
    keep_if_same(&mut group.method, &event.method);
    keep_if_same(&mut group.host, &event.host);
    keep_if_same(&mut group.port, &event.port);
    keep_if_same(&mut group.path, &event.path);
    keep_if_same(&mut group.rule, &event.rule);
    keep_if_same(&mut group.address, &event.address);
    keep_if_same(&mut group.status, &event.status);
    keep_if_same(&mut group.detail, &event.detail);
}

fn add(sum: &mut Option<u64>, more: Option<u64>) {
    if let Some(more) = more {
        *sum = Some(sum.unwrap_or(0).saturating_add(more));
    }
}

fn keep_if_same<T: PartialEq>(field: &mut Option<T>, other: &Option<T>) {
    if field != other {
        *field = None;
    }
}

#[cfg(test)]
mod tests {
    use portcullis_events::{Kind, Severity};

    use super::*;

    fn allowed(host: impl ToString) -> Event {
        Event {
            host: Some(host.to_string()),
            bytes_sent: Some(3),
            ..Event::new(Kind::EgressAllowed, Severity::Info)
        }
    }

    #[test]
    fn past_the_share_counts_and_bytes_are_exact_and_hosts_are_named_up_to_the_bound() {
        let mut share = LogShare::default();
        assert!(share.fold(&allowed("first"), 1).is_none());
        let folds = (0..3000).map(|n| share.fold(&allowed(n % 1000), 1).unwrap());
        assert_eq!(folds.filter(|folded| folded.is_alert_due).count(), 1);
        let events = share.take_folded();
        let (named, others): (Vec<_>, Vec<_>) = events.iter().partition(|it| it.host.is_some());
        assert_eq!([named.len(), others.len()], [MAX_GROUPS, 1]);
        assert!(named.iter().all(|it| it.count == 3 && it.bytes_sent == Some(9)));
        assert_eq!(events.iter().map(|it| it.count).sum::<u64>(), 3000);
        assert_eq!(events.iter().filter_map(|it| it.bytes_sent).sum::<u64>(), 9000);
        assert!(!share.fold(&allowed("later"), 1).unwrap().is_alert_due);
    }

    #[test]
    fn a_share_comes_back_with_time_and_idle_time_is_not_saved_up() {
        let mut share = LogShare::default();
        let own_lines = |share: &mut LogShare| {
            (0..500).filter(|_| share.fold(&allowed("a"), 100).is_none()).count()
        };
        let start = Instant::now();
        share.refill(100, start);
        share.refill(100, start + REFILL_TIME * 3);
        assert_eq!(own_lines(&mut share), 100);
        share.refill(100, start + REFILL_TIME * 3 + REFILL_TIME / 4);
        assert_eq!(own_lines(&mut share), 25);
    }
}
