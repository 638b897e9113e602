//! One caller's idle connections to origins. No connection ever serves two callers.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use portcullis_policies::Target;
use portcullis_service::http::MAX_BUFFER;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::body::Upload;
use crate::accept::Descriptors;
use crate::dial::Origin;
use crate::refusal::Refusal;
use crate::resolve::CheckedAddr;

const MAX_IDLE: usize = 64;
const IDLE_FOR: Duration = Duration::from_secs(30);

/// The descriptors for all callers' idle connections, which must not take those of live ones.
static PLACES: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(Descriptors::share().idle_origins));

/// An HTTP connection to an origin.
pub(super) struct Upstream {
    pub(super) sender: SendRequest<Upload>,
    pub(super) address: CheckedAddr,
    target: Target,
}

#[derive(Default)]
pub(crate) struct Pool(Mutex<Vec<(Upstream, Instant, SemaphorePermit<'static>)>>);

impl Upstream {
    pub(super) async fn over(origin: Origin, target: &Target) -> Result<Self, Refusal> {
        let mut client = Builder::new();
        client.preserve_header_case(true).title_case_headers(true).max_buf_size(MAX_BUFFER);
        let (sender, connection) = client.handshake(TokioIo::new(origin.stream)).await?;
        tokio::spawn(connection.with_upgrades());
        Ok(Self { sender, address: origin.address, target: target.clone() })
    }
}

impl Pool {
    /// The connection to `target` that was used last.
    pub(super) fn take(&self, target: &Target) -> Option<Upstream> {
        let mut idle = self.0.lock();
        let found = idle
            .iter()
            .rposition(|(upstream, ..)| upstream.target == *target && upstream.sender.is_ready())?;
        Some(idle.remove(found).0)
    }

    /// With no place free, it takes that of this caller's oldest, or is closed.
    pub(super) fn put(&self, upstream: Upstream) {
        let mut idle = self.0.lock();
        let free = PLACES.try_acquire().ok().filter(|_| idle.len() < MAX_IDLE);
        if let Some(place) = free.or_else(|| (!idle.is_empty()).then(|| idle.remove(0).2)) {
            idle.push((upstream, Instant::now(), place));
        }
    }

    pub(crate) fn expire(&self, now: Instant) {
        self.0
            .lock()
            .retain(|(upstream, since, _)| !upstream.sender.is_closed() && now - *since < IDLE_FOR);
    }

    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }
}
