//! Bodies on their way through, piece by piece and counted.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::Version;
use hyper::body::{Body as _, Frame, Incoming, SizeHint};

use super::pool::Upstream;
use crate::record::{Flow, Passage};

type Polled = Poll<Option<Result<Frame<Bytes>, hyper::Error>>>;

/// A request's body.
pub(super) struct Upload {
    /// `None` for a request with no body.
    pub(super) body: Option<Incoming>,
    pub(super) flow: Arc<Flow>,
    /// hyper tells a client to continue when its body is first read, so that waits for the origin's word.
    pub(super) go_ahead: Option<BoxFuture<'static, ()>>,
}

impl hyper::body::Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        if let Some(go_ahead) = &mut self.go_ahead {
            ready!(go_ahead.as_mut().poll(cx));
            self.go_ahead = None;
        }
        let Some(body) = &mut self.body else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(body).poll_frame(cx));
        self.flow.sent.fetch_add(length(&frame), Relaxed);
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Incoming::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map_or(SizeHint::with_exact(0), Incoming::size_hint)
    }
}

/// A response's body.
pub(crate) struct Body(Source);

enum Source {
    Whole(Option<Bytes>),
    Origin(Download),
}

/// Keeps the exchange open until the last byte has passed.
struct Download {
    body: Incoming,
    passage: Passage,
    upstream: Option<Upstream>,
    complete: bool,
    /// The client takes a close for the end of this body, so only a reset can tell it of a failure.
    ends_by_close: bool,
}

impl Body {
    pub(crate) fn whole(bytes: impl Into<Bytes>) -> Self {
        Self(Source::Whole(Some(bytes.into()).filter(|text| !text.is_empty())))
    }

    pub(super) fn download(
        body: Incoming,
        passage: Passage,
        upstream: Upstream,
        client: Version,
    ) -> Self {
        let ends_by_close = client == Version::HTTP_10 && body.size_hint().exact().is_none();
        Self(Source::Origin(Download {
            body,
            passage,
            upstream: Some(upstream),
            complete: false,
            ends_by_close,
        }))
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        match &mut self.0 {
            Source::Whole(text) => Poll::Ready(text.take().map(|text| Ok(Frame::data(text)))),
            // Cut, and about to be dropped with its connection.
            Source::Origin(Download { upstream: None, .. }) => Poll::Pending,
            Source::Origin(download) => {
                let frame = ready!(Pin::new(&mut download.body).poll_frame(cx));
                if download.ends_by_close && matches!(frame, Some(Err(_))) {
                    let passage = &download.passage;
                    passage.cut(&passage.caller().account, "the origin's answer was cut short");
                    download.upstream = None;
                    return Poll::Pending;
                }
                download.passage.received.fetch_add(length(&frame), Relaxed);
                download.complete =
                    frame.as_ref().is_none_or(|frame| frame.as_ref().is_ok_and(Frame::is_trailers));
                Poll::Ready(frame)
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Source::Whole(text) => text.is_none(),
            Source::Origin(download) => download.body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Source::Whole(text) => {
                SizeHint::with_exact(text.as_ref().map_or(0, |text| text.len() as u64))
            }
            Source::Origin(download) => download.body.size_hint(),
        }
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        if let Some(upstream) =
            self.upstream.take().filter(|_| self.complete || self.body.is_end_stream())
        {
            self.passage.caller().account.origins.put(upstream);
        }
    }
}

fn length(frame: &Option<Result<Frame<Bytes>, hyper::Error>>) -> u64 {
    let data = frame.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref());
    data.map_or(0, |data| data.len() as u64)
}
