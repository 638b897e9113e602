//! One lookup for a name however many ask at once. It is no task: those who wait for it drive it, so it
//! goes on while any of them does, and its sockets close when the last one leaves.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, WeakShared};
use parking_lot::Mutex;
use portcullis_policies::HostName;
use tokio::time::{Instant, timeout_at};

use crate::refusal::Refusal;
use crate::upstream::share::{Share, Slot};

type Lookup<T> = Shared<BoxFuture<'static, T>>;
type Table<T> = Arc<Mutex<HashMap<HostName, WeakShared<BoxFuture<'static, T>>>>>;

/// Lists only lookups that have a slot, so nobody who joins one waits in another caller's queue.
pub(super) struct InFlight<T>(Table<T>);

/// Keeps a lookup listed, and counted against the caller that started it.
struct Entry<T> {
    table: Table<T>,
    name: HostName,
    _slot: Slot,
}

impl<T: Clone + Send + Sync + 'static> InFlight<T> {
    /// The lookup of `name` that is under way, or else `query`, once `share` has a slot for it.
    pub(super) async fn join_or_start(
        &self,
        name: &HostName,
        share: &Share,
        deadline: Instant,
        query: impl Future<Output = T> + Send + 'static,
    ) -> Result<Lookup<T>, Refusal> {
        let running = self.0.lock().get(name).and_then(WeakShared::upgrade);
        if let Some(lookup) = running {
            return Ok(lookup);
        }
        let slot = take_slot(share, deadline).await?;
        let mut table = self.0.lock();
        if let Some(lookup) = table.get(name).and_then(WeakShared::upgrade) {
            return Ok(lookup);
        }
        let entry = Entry { table: self.0.clone(), name: name.clone(), _slot: slot };
        let lookup = async move {
            let _entry = entry;
            query.await
        };
        let lookup = lookup.boxed().shared();
        if let Some(weak) = lookup.downgrade() {
            table.insert(name.clone(), weak);
        }
        Ok(lookup)
    }
}

async fn take_slot(share: &Share, deadline: Instant) -> Result<Slot, Refusal> {
    if let Some(slot) = share.try_take() {
        return Ok(slot);
    }
    let is_own_doing = share.is_used_up();
    tracing::debug!(is_own_doing, "waiting for a slot for a DNS lookup");
    match timeout_at(deadline, share.take()).await {
        Ok(Some(slot)) if Instant::now() < deadline => Ok(slot),
        _ if is_own_doing => Err(Refusal::Limit("on DNS lookups at once")),
        _ => Err(Refusal::Dns("the proxy is at its limit on DNS lookups at once")),
    }
}

impl<T> Default for InFlight<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T> Drop for Entry<T> {
    /// This may unlist a successor that began a moment ago, which costs at most one more query.
    fn drop(&mut self) {
        self.table.lock().remove(&self.name);
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};
    use std::pin::pin;
    use std::time::Duration;

    use portcullis_policies::{Host, Target};
    use tokio::time::sleep;

    use super::*;
    use crate::upstream::share::Total;

    const LIMIT: Duration = Duration::from_secs(10);

    async fn start(
        in_flight: &InFlight<u8>,
        name: &str,
        share: &Share,
        query: impl Future<Output = u8> + Send + 'static,
    ) -> Result<Lookup<u8>, Refusal> {
        let Host::Name(name) = Target::parse(name, Some(443)).unwrap().host else { panic!() };
        in_flight.join_or_start(&name, share, Instant::now() + LIMIT, query).await
    }

    #[tokio::test(start_paused = true)]
    async fn a_caller_over_its_share_waits_and_is_then_refused_by_the_limits_name() {
        let in_flight = InFlight::default();
        let share = Total::new(4).share();
        let first = start(&in_flight, "a.test", &share, sleep(LIMIT / 2).map(|()| 1));
        tokio::spawn(first.await.unwrap());
        let began = Instant::now();
        let _second = start(&in_flight, "b.test", &share, pending()).await.unwrap();
        assert_eq!(began.elapsed(), LIMIT / 2);

        let refusal = start(&in_flight, "c.test", &share, ready(3)).await.unwrap_err();
        assert_eq!(refusal.to_string(), "this caller is over the limit on DNS lookups at once");
    }

    #[tokio::test(start_paused = true)]
    async fn a_neighbour_does_not_wait_for_a_name_that_another_caller_has_queued() {
        let in_flight = InFlight::default();
        let total = Total::new(4);
        let greedy = total.share();
        let _silent = start(&in_flight, "silent.test", &greedy, pending()).await.unwrap();
        let mut queued = pin!(start(&in_flight, "a.test", &greedy, pending()));
        assert!(queued.as_mut().now_or_never().is_none());

        let lookup = start(&in_flight, "a.test", &total.share(), ready(2)).now_or_never();
        assert_eq!(lookup.unwrap().unwrap().await, 2);
    }

    #[tokio::test(start_paused = true)]
    async fn a_lookup_outlives_its_starter_and_ends_with_its_last_waiter() {
        let in_flight = InFlight::default();
        let total = Total::new(4);
        let starter = total.share();
        let first = start(&in_flight, "a.test", &starter, sleep(LIMIT / 2).map(|()| 1));
        let first = first.await.unwrap();
        let joined = start(&in_flight, "a.test", &total.share(), ready(2)).await.unwrap();
        assert!(first.now_or_never().is_none());
        assert_eq!(joined.await, 1);

        let abandoned = start(&in_flight, "b.test", &starter, pending()).await.unwrap();
        assert!(starter.is_used_up());
        drop(abandoned);
        assert!(starter.is_unused());
        assert!(in_flight.0.lock().is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn all_callers_together_stay_within_the_total() {
        let in_flight = InFlight::default();
        let total = Total::new(1);
        let _held = start(&in_flight, "a.test", &total.share(), pending()).await.unwrap();
        let refusal = start(&in_flight, "b.test", &total.share(), ready(2)).await.unwrap_err();
        assert!(refusal.to_string().contains("the proxy is at its limit on DNS lookups"));
    }
}
