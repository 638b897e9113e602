//! A request's body, as it comes from the client.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::runtime::Handle;

use crate::account::ConnectionSlot;

/// How long the rest of an HTTP/2 request is read and dropped, once nothing wants it.
const LINGER: Duration = Duration::from_secs(1);

pub(crate) struct ClientBody {
    /// `None` only while it is dropped.
    body: Option<Incoming>,
    /// An HTTP/2 stream's, which counts against its caller until the body has ended too.
    slot: Option<Arc<ConnectionSlot>>,
}

impl ClientBody {
    pub(crate) fn http1(body: Incoming) -> Self {
        Self { body: Some(body), slot: None }
    }

    pub(crate) fn http2(body: Incoming, slot: Arc<ConnectionSlot>) -> Self {
        Self { body: Some(body), slot: Some(slot) }
    }
}

impl Body for ClientBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        self.body.as_mut().map_or(Poll::Ready(None), |body| Pin::new(body).poll_frame(cx))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map_or(SizeHint::with_exact(0), Incoming::size_hint)
    }
}

/// Dropping an unread HTTP/2 body resets its stream, and some clients then lose the response.
impl Drop for ClientBody {
    fn drop(&mut self) {
        let unread = self.body.take().filter(|body| !body.is_end_stream());
        if let (Some(mut body), Some(slot), Ok(runtime)) =
            (unread, self.slot.take(), Handle::try_current())
        {
            runtime.spawn(tokio::time::timeout(LINGER, async move {
                while let Some(Ok(_)) = body.frame().await {}
                drop(slot);
            }));
        }
    }
}
