//! A stretch of the log in which the first event of each kind goes alone, and its repeats as one.
//!
//! Which events are firsts depends only on where the window starts, and a digest only on where it
//! starts and ends. So reading a stored range again yields the same alerts with the same ids.

use std::collections::HashMap;
use std::ops::Range;

use portcullis_policies::Reason;
use uuid::Uuid;

use crate::{Event, Kind};

/// A window ends early at this many kinds, which bounds memory whatever a sandbox makes up.
const MAX_KINDS: usize = 1024;

#[derive(PartialEq, Eq, Hash)]
struct Likeness {
    kind: Kind,
    reason: Option<Reason>,
    caller: Option<String>,
    session: Option<String>,
    host: Option<String>,
    credential: Option<String>,
}

impl Likeness {
    fn of(event: &Event) -> Self {
        Self {
            kind: event.kind,
            reason: event.reason,
            caller: event.caller.clone(),
            session: event.session.clone(),
            host: event.host.clone(),
            credential: event.credential.clone(),
        }
    }
}

#[derive(Default)]
pub(super) struct Window {
    /// Each kind seen, with the index of its digest once it has repeated.
    kinds: HashMap<Likeness, Option<usize>>,
    digests: Vec<Event>,
    first_repeat: Option<u64>,
}

impl Window {
    /// Hands the event back if it is the first of its kind, to be sent at once.
    pub(super) fn add(&mut self, position: u64, event: Event) -> Option<Event> {
        let likeness = Likeness::of(&event);
        match self.kinds.get_mut(&likeness) {
            None => {
                self.kinds.insert(likeness, None);
                return Some(event);
            }
            Some(Some(index)) => fold(&mut self.digests[*index], event),
            Some(digest) => {
                *digest = Some(self.digests.len());
                self.digests.push(event);
                self.first_repeat.get_or_insert(position);
            }
        }
        None
    }

    pub(super) fn is_full(&self) -> bool {
        self.kinds.len() >= MAX_KINDS
    }

    /// The position of the oldest event that waits for a digest.
    pub(super) fn first_repeat(&self) -> Option<u64> {
        self.first_repeat
    }

    /// The last repeat's own id goes into each id, to set apart kinds, logs and machines.
    pub(super) fn digests(self, range: Range<u64>) -> impl Iterator<Item = Event> {
        self.digests.into_iter().map(move |last| named(last, &range))
    }
}

/// A stretch of the log of any length, as one event for each kind: what a chat message tells.
#[derive(Default)]
pub(super) struct Summary {
    kinds: HashMap<Likeness, usize>,
    /// Each with whether it stands for several.
    events: Vec<(Event, bool)>,
}

impl Summary {
    /// Past the bound on kinds, a new one is counted by its type and reason alone.
    pub(super) fn add(&mut self, mut event: Event) {
        let mut likeness = Likeness::of(&event);
        if self.kinds.len() >= MAX_KINDS && !self.kinds.contains_key(&likeness) {
            let Event { id, timestamp, kind, severity, reason, count, .. } = event;
            let detail = Some("other hosts or callers, too many to list".into());
            event = Event { id, timestamp, reason, count, detail, ..Event::new(kind, severity) };
            likeness = Likeness::of(&event);
        }
        let index = *self.kinds.entry(likeness).or_insert(self.events.len());
        match self.events.get_mut(index) {
            Some((digest, several)) => {
                fold(digest, event);
                *several = true;
            }
            None => self.events.push((event, false)),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    pub(super) fn events(self, range: Range<u64>) -> Vec<Event> {
        let name = |(event, several)| if several { named(event, &range) } else { event };
        self.events.into_iter().map(name).collect()
    }
}

fn named(last: Event, range: &Range<u64>) -> Event {
    let name = format!("{}-{}", range.start, range.end);
    Event { id: Uuid::new_v5(&last.id, name.as_bytes()), ..last }
}

/// A digest is the last repeat, with the sums and the highest severity of them all.
fn fold(digest: &mut Event, repeat: Event) {
    let sum = |a: Option<u64>, b: Option<u64>| a.into_iter().chain(b).reduce(u64::saturating_add);
    *digest = Event {
        count: digest.count.saturating_add(repeat.count),
        severity: digest.severity.max(repeat.severity),
        bytes_sent: sum(digest.bytes_sent, repeat.bytes_sent),
        bytes_received: sum(digest.bytes_received, repeat.bytes_received),
        ..repeat
    };
}
