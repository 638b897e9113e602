//! Sends a body on an HTTP/2 stream, no faster than its peer takes it.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use h2::{Reason, SendStream};
use hyper::body::Body;

use super::BoxError;

/// What one stream may have waiting for its connection.
pub(crate) const SEND_BUFFER: usize = 64 << 10;

/// A reset discards what waits to be sent, and h2 cannot say when that has gone.
const BEFORE_RESET: Duration = Duration::from_millis(100);

/// Resets the stream if it is dropped before the end, which also discards what waits to be sent.
struct Sending {
    stream: SendStream<Bytes>,
    has_ended: bool,
}

/// It ends early if the body fails or the peer resets the stream.
pub(crate) fn send_body(
    stream: SendStream<Bytes>,
    body: impl Body<Data = Bytes, Error = BoxError> + Unpin,
) -> impl Future<Output = ()> {
    Sending { stream, has_ended: false }.run(body)
}

impl Sending {
    async fn run(mut self, body: impl Body<Data = Bytes, Error = BoxError> + Unpin) {
        self.send_all(body).await;
    }

    async fn send_all(
        &mut self,
        mut body: impl Body<Data = Bytes, Error = BoxError> + Unpin,
    ) -> Option<()> {
        loop {
            let next = poll_fn(|cx| match self.stream.poll_reset(cx) {
                Poll::Ready(_) => Poll::Ready(None),
                Poll::Pending => Pin::new(&mut body).poll_frame(cx).map(Some),
            });
            let frame = match next.await? {
                Some(Ok(frame)) => frame,
                Some(Err(error)) => {
                    self.pass_on_reset(error).await;
                    return None;
                }
                None => return self.send(Bytes::new(), true).await,
            };
            match frame.into_data() {
                Ok(data) if body.is_end_stream() => return self.send(data, true).await,
                Ok(data) => self.send(data, false).await?,
                Err(frame) => {
                    self.stream.send_trailers(frame.into_trailers().ok()?).ok()?;
                    self.has_ended = true;
                    return Some(());
                }
            }
            // A body that is always ready would otherwise keep the worker.
            tokio::task::coop::consume_budget().await;
        }
    }

    /// An origin may answer early and then reset its stream, even with `NO_ERROR`.
    async fn pass_on_reset(&mut self, error: BoxError) {
        let remote = error.downcast_ref::<h2::Error>().filter(|it| it.is_reset() && it.is_remote());
        if let Some(reason) = remote.and_then(h2::Error::reason) {
            tokio::time::sleep(BEFORE_RESET).await;
            self.stream.send_reset(reason);
        }
    }

    async fn send(&mut self, mut data: Bytes, is_last: bool) -> Option<()> {
        loop {
            self.stream.reserve_capacity(data.len().min(SEND_BUFFER));
            while !data.is_empty() && self.stream.capacity() == 0 {
                poll_fn(|cx| self.stream.poll_capacity(cx)).await?.ok()?;
            }
            let piece = data.split_to(data.len().min(self.stream.capacity()));
            self.stream.send_data(piece, is_last && data.is_empty()).ok()?;
            if data.is_empty() {
                self.has_ended = is_last;
                return Some(());
            }
        }
    }
}

impl Drop for Sending {
    fn drop(&mut self) {
        if !self.has_ended {
            self.stream.send_reset(Reason::INTERNAL_ERROR);
        }
    }
}
