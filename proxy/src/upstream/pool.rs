//! One caller's idle connections to origins. No connection ever serves two callers.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::listener::accept::Descriptors;
use crate::upstream::connection::Upstream;

const MAX_IDLE: usize = 64;
const IDLE_FOR: Duration = Duration::from_secs(30);

/// The descriptors for all callers' idle connections, which must not take those of live ones.
static PLACES: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(Descriptors::share().idle_origins));

#[derive(Default)]
pub(crate) struct Pool(Mutex<Vec<(Upstream, Instant, SemaphorePermit<'static>)>>);

impl Pool {
    /// The suitable connection that was used last. One that can be shared also stays.
    pub(crate) fn take(&self, suits: impl Fn(&Upstream) -> bool) -> Option<Upstream> {
        let mut idle = self.0.lock();
        let found = idle.iter().rposition(|(upstream, ..)| suits(upstream))?;
        idle[found].1 = Instant::now();
        Some(idle[found].0.share().unwrap_or_else(|| idle.remove(found).0))
    }

    /// With no place free, it takes that of this caller's oldest, or is closed.
    pub(crate) fn put(&self, upstream: Upstream) {
        let mut idle = self.0.lock();
        let free = PLACES.try_acquire().ok().filter(|_| idle.len() < MAX_IDLE);
        if let Some(place) = free.or_else(|| (!idle.is_empty()).then(|| idle.remove(0).2)) {
            idle.push((upstream, Instant::now(), place));
        }
    }

    pub(crate) fn expire(&self, now: Instant) {
        self.0
            .lock()
            .retain(|(upstream, since, _)| !upstream.is_closed() && now - *since < IDLE_FOR);
    }

    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }
}
