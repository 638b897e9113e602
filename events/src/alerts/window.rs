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
        let likeness = Likeness {
            kind: event.kind,
            reason: event.reason,
            caller: event.caller.clone(),
            session: event.session.clone(),
            host: event.host.clone(),
            credential: event.credential.clone(),
        };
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
        let name = format!("{}-{}", range.start, range.end);
        let named =
            move |last: Event| Event { id: Uuid::new_v5(&last.id, name.as_bytes()), ..last };
        self.digests.into_iter().map(named)
    }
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
