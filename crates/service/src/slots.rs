//! A bounded number of connections, shared by caller.
//!
//! No newcomer is refused. When all slots are taken, the caller that holds the most loses its idlest.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use portcullis_api::Principal;
use rustix::process::{Resource, getrlimit};
use tokio::sync::Semaphore;
use tokio_util::sync::{CancellationToken, DropGuard};

/// So many are left however much is set aside.
const MIN_SLOTS: usize = 8;

/// How many of one caller's connections may have a large request in their buffers.
pub(crate) const LARGE_REQUESTS: usize = 64;

/// How many of one caller's requests may be ready to run, ahead of everyone else's.
const TURNS: usize = 8;

#[derive(Clone)]
pub struct Slots(Arc<Mutex<Table>>);

/// One connection's slot, which is free again when this is dropped.
pub struct HeldSlot {
    slots: Slots,
    principal: Principal,
    /// Its key among its holder's connections. It changes only under the table's lock.
    last_used: AtomicU64,
    cut: CancellationToken,
    /// The `closed` of the connection that was evicted for this one.
    evicted: Option<CancellationToken>,
    pub(crate) large_requests: Arc<Semaphore>,
    turns: Arc<Semaphore>,
    _closed: DropGuard,
}

/// Slots that no connection can have until this is dropped.
pub struct SetAside {
    slots: Slots,
    count: usize,
}

#[derive(Default)]
struct Table {
    capacity: usize,
    set_aside: usize,
    taken: usize,
    /// Goes up with each use of any connection.
    clock: u64,
    holders: HashMap<Principal, Holder>,
    /// The last is the next to lose a connection.
    ranking: BTreeSet<Rank>,
}

struct Holder {
    /// The idlest first.
    connections: BTreeMap<u64, Connection>,
    large_requests: Arc<Semaphore>,
    turns: Arc<Semaphore>,
}

struct Connection {
    cut: CancellationToken,
    closed: CancellationToken,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    connections: usize,
    idlest: Reverse<u64>,
    principal: Principal,
}

/// How many file descriptors this process may have.
pub fn descriptor_limit() -> usize {
    let limit = getrlimit(Resource::Nofile).current;
    limit.and_then(|limit| usize::try_from(limit).ok()).unwrap_or(1 << 20)
}

impl Slots {
    pub fn new(capacity: usize) -> Self {
        Self(Arc::new(Mutex::new(Table { capacity, ..Table::default() })))
    }

    pub fn take(&self, principal: Principal) -> HeldSlot {
        let cut = CancellationToken::new();
        let closed = CancellationToken::new();
        let connection = Connection { cut: cut.clone(), closed: closed.clone() };
        let mut table = self.0.lock();
        let evicted = if table.taken >= table.usable() { table.evict() } else { None };
        let now = table.tick();
        let (large_requests, turns) = table.change(&principal, |holder| {
            holder.connections.insert(now, connection);
            (Arc::clone(&holder.large_requests), Arc::clone(&holder.turns))
        });
        HeldSlot {
            slots: self.clone(),
            principal,
            last_used: now.into(),
            cut,
            evicted,
            large_requests,
            turns,
            _closed: closed.drop_guard(),
        }
    }

    /// Cuts every connection that a caller has now.
    pub fn cut(&self, principal: &Principal) {
        let all = self.0.lock().change(principal, |holder| std::mem::take(&mut holder.connections));
        for connection in all.into_values() {
            connection.cut.cancel();
        }
    }

    /// For descriptors that come out of the same budget, and are not connections.
    pub fn set_aside(&self, count: usize) -> SetAside {
        let mut table = self.0.lock();
        table.set_aside += count;
        for _ in table.usable()..table.taken {
            table.evict();
        }
        SetAside { slots: self.clone(), count }
    }
}

impl Table {
    fn usable(&self) -> usize {
        self.capacity.saturating_sub(self.set_aside).max(MIN_SLOTS)
    }

    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    /// Returns what tells that the evicted connection has closed.
    fn evict(&mut self) -> Option<CancellationToken> {
        let principal = self.ranking.last()?.principal.clone();
        let (_, idlest) = self.change(&principal, |holder| holder.connections.pop_first())?;
        tracing::debug!(%principal, "out of connection slots, so this caller loses its idlest");
        idlest.cut.cancel();
        Some(idlest.closed)
    }

    /// Every change to a holder goes through here, which keeps the count and the ranking true.
    fn change<T>(&mut self, principal: &Principal, change: impl FnOnce(&mut Holder) -> T) -> T {
        let holder = self.holders.entry(principal.clone()).or_insert_with(Holder::new);
        if let Some(rank) = holder.rank(principal) {
            self.taken -= rank.connections;
            self.ranking.remove(&rank);
        }
        let outcome = change(holder);
        if let Some(rank) = holder.rank(principal) {
            self.taken += rank.connections;
            self.ranking.insert(rank);
        } else {
            self.holders.remove(principal);
        }
        outcome
    }
}

impl Holder {
    fn new() -> Self {
        let large_requests = Arc::new(Semaphore::new(LARGE_REQUESTS));
        let turns = Arc::new(Semaphore::new(TURNS));
        Self { connections: BTreeMap::new(), large_requests, turns }
    }

    fn rank(&self, principal: &Principal) -> Option<Rank> {
        let (&idlest, _) = self.connections.first_key_value()?;
        let connections = self.connections.len();
        Some(Rank { connections, idlest: Reverse(idlest), principal: principal.clone() })
    }
}

impl HeldSlot {
    /// The result of `work`, or `None` once the connection has been cut or evicted.
    pub async fn until_cut<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.cut.run_until_cancelled(work).await
    }

    /// Waits until the connection that was evicted for this one has closed. A listener that does so
    /// before it accepts again is never more than one descriptor over.
    pub async fn wait_for_room(&self) {
        if let Some(closed) = &self.evicted {
            closed.cancelled().await;
        }
    }

    /// Lets other callers' work go first. However many connections a caller keeps busy, the rest of
    /// them wait here, and not in the runtime's queue.
    pub(crate) async fn wait_for_turn(&self) {
        let _turn = self.turns.acquire().await;
        tokio::task::yield_now().await;
    }

    /// Makes this the last of its caller's connections to be evicted.
    pub(crate) fn mark_used(&self) {
        let mut table = self.slots.0.lock();
        let now = table.tick();
        let before = self.last_used.swap(now, Ordering::Relaxed);
        table.change(&self.principal, |holder| {
            if let Some(connection) = holder.connections.remove(&before) {
                holder.connections.insert(now, connection);
            }
        });
    }
}

impl Drop for HeldSlot {
    fn drop(&mut self) {
        let key = *self.last_used.get_mut();
        self.slots.0.lock().change(&self.principal, |holder| holder.connections.remove(&key));
    }
}

impl Drop for SetAside {
    fn drop(&mut self) {
        self.slots.0.lock().set_aside -= self.count;
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use portcullis_api::Peer;

    use super::*;

    fn user(uid: u32) -> Principal {
        Principal::Peer(Peer::Uid(uid))
    }

    fn take(slots: &Slots, uid: u32, count: usize) -> Vec<HeldSlot> {
        (0..count).map(|_| slots.take(user(uid))).collect()
    }

    fn cut_ones(held: &[HeldSlot]) -> Vec<usize> {
        (0..held.len()).filter(|&index| held[index].cut.is_cancelled()).collect()
    }

    #[test]
    fn whoever_holds_the_most_loses_its_idlest() {
        let slots = Slots::new(10);
        let modest = take(&slots, 2, 3);
        let greedy = take(&slots, 1, 7);
        greedy[0].mark_used();
        let newcomer = slots.take(user(3));
        assert_eq!(cut_ones(&greedy), [1]);

        assert!(newcomer.wait_for_room().now_or_never().is_none());
        drop(greedy);
        assert!(newcomer.wait_for_room().now_or_never().is_some());
        assert_eq!(cut_ones(&take(&slots, 1, 1000)).len(), 994);
        assert!(cut_ones(&modest).is_empty());
    }

    #[tokio::test]
    async fn neighbour_does_not_wait_behind_all_of_a_callers_requests() {
        let slots = Slots::new(2000);
        let served = Arc::new(AtomicU64::new(0));
        let request = |slot: HeldSlot| {
            let served = Arc::clone(&served);
            tokio::spawn(async move {
                slot.wait_for_turn().await;
                served.fetch_add(1, Ordering::Relaxed)
            })
        };
        for slot in take(&slots, 1, 1000) {
            request(slot);
        }
        let served_before = request(slots.take(user(2))).await.unwrap();
        assert!(served_before < 100, "{served_before}");
    }

    #[test]
    fn among_equals_the_idlest_goes() {
        let slots = Slots::new(10);
        let held: Vec<_> = (0..12).map(|uid| slots.take(user(uid))).collect();
        assert_eq!(cut_ones(&held), [0, 1]);
    }

    #[test]
    fn cut_reaches_one_caller_and_leaves_nothing() {
        let slots = Slots::new(10);
        let before = take(&slots, 1, 2);
        let neighbour = take(&slots, 2, 2);
        slots.cut(&user(1));
        let after = take(&slots, 1, 2);
        assert_eq!(cut_ones(&before), [0, 1]);
        assert!(cut_ones(&neighbour).is_empty() && cut_ones(&after).is_empty());

        before[0].mark_used();
        drop((before, neighbour, after));
        let table = slots.0.lock();
        assert!(table.taken == 0 && table.holders.is_empty() && table.ranking.is_empty());
    }

    #[test]
    fn what_is_set_aside_is_taken_from_connections_and_given_back() {
        let slots = Slots::new(12);
        let held = take(&slots, 1, 12);
        let aside = slots.set_aside(2);
        assert_eq!(cut_ones(&held), [0, 1]);
        drop(aside);
        let _more = take(&slots, 1, 2);
        assert_eq!(cut_ones(&held), [0, 1]);
    }
}
