//! A body as it comes in: a client's request, or an origin's response.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use h2::RecvStream;
use http::HeaderMap;
use hyper::body::{Body, Frame, Incoming, SizeHint};

use super::BoxError;
use super::http2_receive::{Pump, Receiver, receive};
use crate::account::Charge;

pub(crate) enum Inbound {
    Empty,
    Http1(Incoming),
    Http2(Receiver),
}

impl Inbound {
    /// The pump has to be run for the body to fill. `charge` is called only if there is a body.
    pub(crate) fn http2(
        headers: &HeaderMap,
        stream: RecvStream,
        charge: impl FnOnce() -> Charge,
    ) -> (Self, Option<Pump>) {
        if stream.is_end_stream() {
            return (Self::Empty, None);
        }
        let (receiver, pump) = receive(headers, stream, charge());
        (Self::Http2(receiver), Some(pump))
    }
}

impl Body for Inbound {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        match self.get_mut() {
            Self::Empty => Poll::Ready(None),
            Self::Http1(body) => Pin::new(body).poll_frame(cx).map_err(Into::into),
            Self::Http2(body) => body.poll_frame(cx).map_err(Into::into),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Empty => true,
            Self::Http1(body) => body.is_end_stream(),
            Self::Http2(body) => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Empty => SizeHint::with_exact(0),
            Self::Http1(body) => body.size_hint(),
            Self::Http2(body) => body.remaining.map(SizeHint::with_exact).unwrap_or_default(),
        }
    }
}
