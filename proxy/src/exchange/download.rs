//! A response's body on its way through, piece by piece and counted.

use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{HeaderMap, Version};
use hyper::body::{Body as _, Frame, Incoming, SizeHint};

use crate::account::record::Passage;
use crate::exchange::forward::length;
use crate::exchange::inject::{Inflater, Scrubber};
use crate::upstream::connection::Upstream;

pub(crate) struct Body(Source);

enum Source {
    Whole(Option<Bytes>),
    Origin(Box<Download>),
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
    /// Where a credential was injected.
    scrubber: Option<Box<Scrubber>>,
    /// Where such an answer is compressed, until all of it has been decoded.
    inflater: Option<Box<Inflater>>,
    /// They wait here for the bytes that the scrubber held back.
    trailers: Option<HeaderMap>,
}

type Failure = Box<dyn std::error::Error + Send + Sync>;
type Polled = Poll<Option<Result<Frame<Bytes>, Failure>>>;

impl Body {
    pub(crate) fn whole(bytes: impl Into<Bytes>) -> Self {
        Self(Source::Whole(Some(bytes.into()).filter(|text| !text.is_empty())))
    }

    pub(crate) fn download(
        body: Incoming,
        passage: Passage,
        upstream: Option<Upstream>,
        client: Version,
        scrubber: Option<Scrubber>,
        inflater: Option<Inflater>,
    ) -> Self {
        let ends_by_close = client == Version::HTTP_10
            && (inflater.is_some() || body.size_hint().exact().is_none());
        Self(Source::Origin(Box::new(Download {
            body,
            passage,
            upstream,
            is_cut: false,
            complete: false,
            ends_by_close,
            scrubber: scrubber.map(Box::new),
            inflater: inflater.map(Box::new),
            trailers: None,
        })))
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        match &mut self.0 {
            Source::Whole(text) => Poll::Ready(text.take().map(|text| Ok(Frame::data(text)))),
            Source::Origin(download) => download.poll_scrubbed(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Source::Whole(text) => text.is_none(),
            Source::Origin(download) => {
                download.body.is_end_stream()
                    && download.inflater.is_none()
                    && download.held() == 0
                    && download.trailers.is_none()
            }
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Source::Whole(text) => {
                SizeHint::with_exact(text.as_ref().map_or(0, |text| text.len() as u64))
            }
            Source::Origin(download) if download.inflater.is_some() => SizeHint::default(),
            Source::Origin(download) => {
                let (left, held) = (download.body.size_hint().exact(), download.held());
                left.map(|left| SizeHint::with_exact(left.saturating_add(held))).unwrap_or_default()
            }
        }
    }
}

impl Download {
    fn held(&self) -> u64 {
        self.scrubber.as_ref().map_or(0, |scrubber| scrubber.held() as u64)
    }

    fn poll_scrubbed(&mut self, cx: &mut Context<'_>) -> Polled {
        // It is about to be dropped with its connection.
        if self.is_cut {
            return Poll::Pending;
        }
        loop {
            match self.inflate() {
                Ok(Some(clean)) if clean.is_empty() => continue,
                Ok(Some(clean)) => return Poll::Ready(Some(Ok(Frame::data(clean)))),
                Ok(None) => {}
                Err(error) => return self.fail(error.into()),
            }
            if self.complete {
                return Poll::Ready(self.trailers.take().map(Frame::trailers).map(Ok));
            }
            let frame = match ready!(self.poll_origin(cx)).transpose() {
                Ok(frame) => frame,
                Err(error) => return self.fail(error.into()),
            };
            let Some(scrubber) = &mut self.scrubber else { return Poll::Ready(frame.map(Ok)) };
            let piece = match frame.map(Frame::into_data) {
                Some(Ok(piece)) => piece,
                Some(Err(frame)) => {
                    self.trailers = frame.into_trailers().ok();
                    self.trailers.iter_mut().for_each(|trailers| scrubber.blank_trailers(trailers));
                    Bytes::new()
                }
                None => Bytes::new(),
            };
            if let Some(inflater) = &mut self.inflater {
                inflater.feed(piece);
                continue;
            }
            let clean = scrubber.push(&piece, self.complete || self.body.is_end_stream());
            if !clean.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(clean))));
            }
        }
    }

    /// The next step of a compressed body, blanked. `None` when all that has come is decoded.
    fn inflate(&mut self) -> std::io::Result<Option<Bytes>> {
        let (Some(inflater), Some(scrubber)) = (&mut self.inflater, &mut self.scrubber) else {
            return Ok(None);
        };
        let plain = inflater.step()?;
        if plain.is_empty() {
            if !self.complete {
                return Ok(None);
            }
            inflater.finish()?;
            self.inflater = None;
        }
        Ok(Some(scrubber.push(&plain, plain.is_empty())))
    }

    fn poll_origin(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        self.passage.received.fetch_add(length(&frame), Relaxed);
        self.complete =
            frame.as_ref().is_none_or(|frame| frame.as_ref().is_ok_and(Frame::is_trailers));
        Poll::Ready(frame)
    }

    fn fail(&mut self, failure: Failure) -> Polled {
        if !self.ends_by_close {
            return Poll::Ready(Some(Err(failure)));
        }
        self.passage.cut(&self.passage.caller().account, "the origin's answer was cut short");
        (self.upstream, self.is_cut) = (None, true);
        Poll::Pending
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
