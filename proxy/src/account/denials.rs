//! A caller's recent denials. Past their limit, they are folded into one event for each sweep,
//! but for the first of each new host, so that decoys cannot hide its name.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::num::NonZeroU32;

use portcullis_events::Event;
use portcullis_policies::{PerMinute, Strikes};
use tokio::time::Instant;
use uuid::Uuid;

/// Leaks have an allowance of their own, so that no storm of other denials can hide one.
pub(super) const LEAKS_PER_MINUTE: NonZeroU32 = NonZeroU32::new(60).unwrap();
/// How many denials past the limit get an event of their own, because their host is new.
const NEW_HOSTS_PER_MINUTE: u32 = 256;
/// Of the hosts that were named within the limit. One that is forgotten may be named again.
const MAX_REMEMBERED: usize = 1024;

#[derive(Default)]
pub(super) struct Denials {
    pub(super) ordinary: Throttle,
    pub(super) leaks: Throttle,
    /// Toward a policy's `after_denials`.
    pub(super) strikes: Strikes,
}

#[derive(Default)]
pub(super) struct Throttle {
    rate: PerMinute,
    /// The hash of each host and reason that an event has named in this minute.
    named: HashSet<u64>,
    named_past_limit: u32,
    /// Stands for the denials past the limit since the last sweep.
    folded: Option<Box<Event>>,
}

impl Denials {
    pub(super) fn take_folded(&mut self) -> impl Iterator<Item = Box<Event>> + use<> {
        [self.ordinary.folded.take(), self.leaks.folded.take()].into_iter().flatten()
    }

    pub(super) fn is_idle(&self, now: Instant) -> bool {
        self.ordinary.is_idle(now)
            && self.leaks.is_idle(now)
            && self.strikes.is_idle(now.into_std())
    }
}

impl Throttle {
    /// Counts a denial. If it is past the limit, gives the id of the event that stands for it.
    pub(super) fn fold(
        &mut self,
        denial: &Event,
        limit: NonZeroU32,
        stand_in: impl FnOnce() -> Event,
    ) -> Option<Uuid> {
        let now = Instant::now().into_std();
        if self.rate.is_idle(now) {
            self.named = HashSet::new();
            self.named_past_limit = 0;
        }
        let name = self.named.hasher().hash_one((&denial.host, denial.reason));
        if self.rate.take(limit, now).is_ok() {
            if self.named.len() < MAX_REMEMBERED {
                self.named.insert(name);
            }
            return None;
        }
        let may_name = denial.host.is_some() && self.named_past_limit < NEW_HOSTS_PER_MINUTE;
        if may_name && self.named.insert(name) {
            self.named_past_limit += 1;
            return None;
        }
        let folded = self.folded.get_or_insert_with(|| Box::new(Event { count: 0, ..stand_in() }));
        folded.count += 1;
        Some(folded.id)
    }

    fn is_idle(&self, now: Instant) -> bool {
        self.folded.is_none() && self.rate.is_idle(now.into_std())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use portcullis_events::{Kind, Severity};

    use super::*;

    fn is_named(throttle: &mut Throttle, host: impl ToString) -> bool {
        let host = Some(host.to_string());
        let denial = Event { host, ..Event::new(Kind::EgressDenied, Severity::High) };
        throttle.fold(&denial, NonZeroU32::MIN, || denial.clone()).is_none()
    }

    #[tokio::test(start_paused = true)]
    async fn past_the_limit_each_new_host_is_named_once_up_to_a_bound_for_each_minute() {
        let mut throttle = Throttle::default();
        for _ in 0..2 {
            let named = ["decoy", "decoy", "real", "real"].map(|it| is_named(&mut throttle, it));
            assert_eq!(named, [true, false, true, false]);
            let more = (0..1000).filter(|host| is_named(&mut throttle, host)).count() as u32;
            assert_eq!(more, NEW_HOSTS_PER_MINUTE - 1);
            assert_eq!(throttle.folded.take().unwrap().count, u64::from(1002 - more));
            tokio::time::advance(Duration::from_secs(60)).await;
        }
    }
}
