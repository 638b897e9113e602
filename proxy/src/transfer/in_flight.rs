//! The pieces of a body that have been handed to a connection, and that it has yet to write.

use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::task::AtomicWaker;
use hyper::body::Frame;

use crate::account::{Charge, Holder};

/// A smaller piece is copied, since it may be a slice that keeps a large buffer alive.
const SMALL: usize = 4 << 10;
/// What a piece costs beside its bytes.
const OVERHEAD: usize = 256;

pub(crate) struct InFlight {
    holder: Arc<Holder>,
    written: Arc<AtomicWaker>,
}

struct Piece {
    data: Bytes,
    charge: Charge,
    written: Arc<AtomicWaker>,
}

impl InFlight {
    /// `holder` must hold nothing else.
    pub(crate) fn new(holder: Arc<Holder>) -> Self {
        Self { holder, written: Arc::default() }
    }

    /// While the caller is short of memory, the next piece waits until the last has been written.
    pub(crate) fn poll_ready(&self, cx: &mut Context<'_>) -> Poll<()> {
        if self.holder.held() == 0 || !self.holder.is_tight() {
            return Poll::Ready(());
        }
        self.written.register(cx.waker());
        if self.holder.held() == 0 { Poll::Ready(()) } else { Poll::Pending }
    }

    /// The same frame, charged until it is dropped.
    pub(crate) fn track(&self, frame: Frame<Bytes>) -> Frame<Bytes> {
        frame.map_data(|data| {
            let data = if data.len() < SMALL { Bytes::copy_from_slice(&data) } else { data };
            let charge = self.holder.charge(data.len() + OVERHEAD);
            Bytes::from_owner(Piece { data, charge, written: self.written.clone() })
        })
    }
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        self.charge.set(0);
        self.written.wake();
    }
}
