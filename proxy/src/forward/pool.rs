//! One caller's idle connections to origins. No connection ever serves two callers.

use std::time::{Duration, Instant};

use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use portcullis_policies::Target;
use portcullis_service::http::MAX_BUFFER;

use super::body::Upload;
use crate::dial::Origin;
use crate::refusal::Refusal;
use crate::resolve::CheckedAddr;

const MAX_IDLE: usize = 64;
const IDLE_FOR: Duration = Duration::from_secs(30);

/// An HTTP connection to an origin.
pub(super) struct Upstream {
    pub(super) sender: SendRequest<Upload>,
    pub(super) address: CheckedAddr,
    target: Target,
}

#[derive(Default)]
pub(crate) struct Pool(Mutex<Vec<(Upstream, Instant)>>);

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
            .rposition(|(upstream, _)| upstream.target == *target && upstream.sender.is_ready())?;
        Some(idle.remove(found).0)
    }

    pub(super) fn put(&self, upstream: Upstream) {
        let mut idle = self.0.lock();
        if idle.len() == MAX_IDLE {
            idle.remove(0);
        }
        idle.push((upstream, Instant::now()));
    }

    pub(crate) fn expire(&self, now: Instant) {
        self.0
            .lock()
            .retain(|(upstream, since)| !upstream.sender.is_closed() && now - *since < IDLE_FOR);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }
}
