//! A caller's share of the sockets that it causes beside its connections' own.

use std::sync::{Arc, LazyLock};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use crate::account::Resource;
use crate::descriptors::Descriptors;

/// A caller gets at most this part of the proxy's total.
const SHARES: usize = 4;

static LOOKUPS: LazyLock<Total> = LazyLock::new(|| Total::new(Descriptors::share().lookups));
static ATTEMPTS: LazyLock<Total> =
    LazyLock::new(|| Total::new(Descriptors::share().extra_attempts));

pub(super) struct Shares {
    pub(super) lookups: Share,
    /// Connection attempts that run beside an earlier one.
    pub(super) extra_attempts: Share,
}

/// The slots of all callers.
pub(super) struct Total {
    slots: Arc<Semaphore>,
    size: usize,
}

pub(super) struct Share {
    own: Arc<Semaphore>,
    size: usize,
    total: Arc<Semaphore>,
}

/// Counts against a share and the total until it is dropped.
pub(super) struct Slot {
    _own: OwnedSemaphorePermit,
    _total: OwnedSemaphorePermit,
}

impl Total {
    pub(super) fn new(size: usize) -> Self {
        Self { slots: Arc::new(Semaphore::new(size)), size }
    }

    pub(super) fn share(&self) -> Share {
        let size = self.size.div_ceil(SHARES);
        Share { own: Arc::new(Semaphore::new(size)), size, total: self.slots.clone() }
    }
}

impl Share {
    /// A caller queues for its own share first, so no more than that is ever ahead of a neighbour.
    /// `None` would mean a closed semaphore, and nothing closes one.
    pub(super) async fn take(&self) -> Option<Slot> {
        let own = self.own.clone().acquire_owned().await.ok()?;
        let total = self.total.clone().acquire_owned().await.ok()?;
        Some(Slot { _own: own, _total: total })
    }

    pub(super) fn try_take(&self) -> Option<Slot> {
        let own = self.own.clone().try_acquire_owned().ok()?;
        let total = self.total.clone().try_acquire_owned().ok()?;
        Some(Slot { _own: own, _total: total })
    }

    pub(super) fn is_used_up(&self) -> bool {
        self.own.available_permits() == 0
    }

    pub(super) fn is_unused(&self) -> bool {
        self.own.available_permits() == self.size
    }
}

impl Default for Shares {
    fn default() -> Self {
        Self { lookups: LOOKUPS.share(), extra_attempts: ATTEMPTS.share() }
    }
}

/// Slots belong to the work that took them and end with it, so there is nothing to drop here.
impl Resource for Shares {
    fn expire(&self, _: Instant) {}

    fn clear(&self) {}

    fn is_empty(&self) -> bool {
        self.lookups.is_unused() && self.extra_attempts.is_unused()
    }
}
