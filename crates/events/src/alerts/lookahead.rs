//! Which alert of a lane's backlog goes next: callers take turns, each with its most severe first.
//!
//! A lane still walks the log in order, and its cursor passes only what has been delivered. An event
//! may overtake only if its group has no other since the start of the lane's window. It is then the
//! first of its group in whichever window it falls, even after a crash, so no digest counts it again.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use super::window::GroupKey;
use crate::{Event, Kind, Severity};

/// Past these bounds, alerts wait until the lane gets to them.
const MAX_CALLERS: usize = 1024;
const MAX_GROUPS_PER_CALLER: usize = 128;

#[derive(Default)]
pub(super) struct Lookahead {
    /// Where to go on reading.
    pub(super) read_to: u64,
    window_start: u64,
    /// The lane itself deals with all that is before this position.
    lane_at: u64,
    callers: HashMap<u64, Queue>,
    /// The position of the last event whose caller did not fit.
    untracked: Option<u64>,
    /// The positions of events that have overtaken, until the lane gets to them.
    sent: BTreeSet<u64>,
    turns: u64,
    hasher: RandomState,
}

/// One caller's part of the backlog.
#[derive(Default)]
struct Queue {
    /// The position of the last event of each group.
    groups: HashMap<u64, u64>,
    /// The position of the last event whose group did not fit.
    untracked: Option<u64>,
    /// Events that may overtake, the next one first, each with the end of its line.
    waiting: BTreeMap<Rank, u64>,
    last_turn: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    severity: Reverse<Severity>,
    position: u64,
}

impl Rank {
    /// Only refusals move up, so that the changes to one session keep their order.
    fn of(event: &Event, position: u64) -> Self {
        let is_refusal = matches!(event.kind, Kind::EgressDenied | Kind::TokenDenied);
        let severity = if is_refusal { event.severity } else { Severity::Info };
        Self { severity: Reverse(severity), position }
    }
}

impl Lookahead {
    /// Forgets what came before the lane's new window.
    pub(super) fn start_window(&mut self, start: u64) {
        self.window_start = start;
        self.read_to = self.read_to.max(start);
        self.sent = self.sent.split_off(&start);
        self.untracked.take_if(|position| *position < start);
        self.callers.retain(|_, queue| {
            queue.groups.retain(|_, position| *position >= start);
            queue.untracked.take_if(|position| *position < start);
            queue.waiting.retain(|rank, _| rank.position >= start);
            !queue.groups.is_empty() || queue.untracked.is_some()
        });
    }

    /// Takes over an event that the lane has come to. False if it has been sent already.
    pub(super) fn claim(&mut self, position: u64, event: &Event) -> bool {
        self.lane_at = position + 1;
        let caller = self.caller_of(event);
        if let Some(queue) = self.callers.get_mut(&caller) {
            queue.waiting.remove(&Rank::of(event, position));
        }
        !self.sent.remove(&position)
    }

    /// Notes that the lane has dealt with all that is before a position.
    pub(super) fn skip_to(&mut self, position: u64) {
        self.lane_at = position;
    }

    /// Notes the next event of the log, whose line is at `line`.
    pub(super) fn add(&mut self, line: Range<u64>, event: &Event) {
        let caller = self.caller_of(event);
        if self.callers.len() >= MAX_CALLERS && !self.callers.contains_key(&caller) {
            self.untracked = Some(line.start);
            return;
        }
        let queue = self.callers.entry(caller).or_default();
        let group = self.hasher.hash_one(GroupKey::of(event));
        if queue.groups.len() >= MAX_GROUPS_PER_CALLER && !queue.groups.contains_key(&group) {
            queue.untracked = Some(line.start);
            return;
        }
        let is_first = queue.groups.insert(group, line.start).is_none()
            && queue.untracked.is_none()
            && self.untracked.is_none();
        // A removed sink's last event says that it was removed.
        if is_first && line.start >= self.lane_at && event.kind != Kind::SinkRemoved {
            queue.waiting.insert(Rank::of(event, line.start), line.end);
        }
    }

    /// The line of an event that goes before the lane's `own`, or `None` if it is that one's turn.
    pub(super) fn next_before(&mut self, own: &Event) -> Option<Range<u64>> {
        let mut chosen = self.caller_of(own);
        let last_turn = self.callers.entry(chosen).or_default().last_turn;
        let mut best = (last_turn, Rank::of(own, self.window_start));
        let mut overtaking = None;
        for (&caller, queue) in &self.callers {
            if let Some((&rank, &end)) = queue.waiting.first_key_value()
                && (queue.last_turn, rank) < best
            {
                best = (queue.last_turn, rank);
                chosen = caller;
                overtaking = Some(rank.position..end);
            }
        }
        self.turns += 1;
        let queue = self.callers.entry(chosen).or_default();
        queue.last_turn = self.turns;
        if let Some(line) = &overtaking {
            queue.waiting.pop_first();
            self.sent.insert(line.start);
        }
        overtaking
    }

    fn caller_of(&self, event: &Event) -> u64 {
        self.hasher.hash_one(event.session.as_ref().or(event.caller.as_ref()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Severity::{High, Medium};

    fn denial(session: &str, host: impl ToString, severity: Severity) -> Event {
        Event {
            session: Some(session.into()),
            host: Some(host.to_string()),
            ..Event::new(Kind::EgressDenied, severity)
        }
    }

    /// The order in which a lane sends a backlog, if it takes each event for the first of its group.
    fn order(log: &[Event]) -> Vec<u64> {
        let mut ahead = Lookahead::default();
        for (position, event) in (0..).zip(log) {
            ahead.add(position..position + 1, event);
        }
        let mut sent = Vec::new();
        for (position, event) in (0..).zip(log) {
            if ahead.claim(position, event) {
                while let Some(line) = ahead.next_before(event) {
                    sent.push(line.start);
                }
                sent.push(position);
            }
        }
        sent
    }

    #[test]
    fn a_neighbour_waits_for_one_alert_of_a_flood_and_each_alert_goes_once() {
        let mut log: Vec<_> = (0..5000).map(|host| denial("flood", host, High)).collect();
        log.extend([denial("quiet", "a", Medium), denial("quiet", "b", Medium)]);
        let mut sent = order(&log);
        assert_eq!(sent[..5], [0, 5000, 1, 5001, 2]);
        sent.sort_unstable();
        assert_eq!(sent, Vec::from_iter(0..5002));
    }

    #[test]
    fn a_callers_most_severe_alert_goes_first() {
        let log = [denial("s", "a", Medium), denial("s", "b", Medium), denial("s", "c", High)];
        assert_eq!(order(&log), [2, 0, 1]);
    }

    #[test]
    fn what_a_digest_may_count_does_not_overtake() {
        let mut log: Vec<_> = (0..3).map(|host| denial("flood", host, High)).collect();
        log.extend([denial("quiet", "a", High), denial("quiet", "a", High)]);
        assert_eq!(order(&log), [0, 3, 1, 2, 4]);
    }
}
