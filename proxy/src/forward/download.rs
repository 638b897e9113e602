//! A response's body on its way through, piece by piece and counted.

use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Version;
use hyper::body::{Body as _, Frame, Incoming, SizeHint};

use super::length;
use super::upstream::Upstream;
use crate::record::Passage;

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
    is_cut: bool,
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
        upstream: Option<Upstream>,
        client: Version,
    ) -> Self {
        let ends_by_close = client == Version::HTTP_10 && body.size_hint().exact().is_none();
        Self(Source::Origin(Download {
            body,
            passage,
            upstream,
            is_cut: false,
            complete: false,
            ends_by_close,
        }))
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        match &mut self.0 {
            Source::Whole(text) => Poll::Ready(text.take().map(|text| Ok(Frame::data(text)))),
            // Cut, and about to be dropped with its connection.
            Source::Origin(Download { is_cut: true, .. }) => Poll::Pending,
            Source::Origin(download) => {
                let frame = ready!(Pin::new(&mut download.body).poll_frame(cx));
                if download.ends_by_close && matches!(frame, Some(Err(_))) {
                    let passage = &download.passage;
                    passage.cut(&passage.caller().account, "the origin's answer was cut short");
                    (download.upstream, download.is_cut) = (None, true);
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
