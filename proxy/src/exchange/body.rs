//! A response's body: our own words, or an origin's on their way through the filters.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Version;
use http_body_util::Full;
use hyper::body::{Body as _, Frame, Incoming, SizeHint};

use super::filter::{Count, Failure, Filter, Filtered};
use crate::account::Flow;
use crate::upstream::{BoxError, Connection, Pool};

type Polled = Poll<Option<Result<Frame<Bytes>, BoxError>>>;

pub(crate) struct Body(Source);

enum Source {
    Whole(Full<Bytes>),
    Origin(Box<Download>),
}

/// Keeps the flow open until the last byte has passed.
struct Download {
    body: Filtered<Incoming>,
    flow: Flow,
    /// It goes back to the pool if the body is read to its end.
    connection: Option<Connection>,
    /// The client takes a close for the end of this body, so only a reset can tell it of a failure.
    ends_by_close: bool,
    is_cut: bool,
}

impl Body {
    pub(crate) fn whole(bytes: impl Into<Bytes>) -> Self {
        Self(Source::Whole(Full::new(bytes.into())))
    }

    pub(super) fn download(
        body: Incoming,
        mut filters: Vec<Box<dyn Filter>>,
        flow: Flow,
        connection: Option<Connection>,
        client_version: Version,
    ) -> Self {
        filters.insert(0, Box::new(Count(flow.state())));
        let body = Filtered::new(body, filters);
        let ends_by_close =
            client_version == Version::HTTP_10 && body.size_hint().exact().is_none();
        Self(Source::Origin(Box::new(Download {
            body,
            flow,
            connection,
            ends_by_close,
            is_cut: false,
        })))
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Polled {
        match &mut self.0 {
            Source::Whole(body) => Pin::new(body).poll_frame(cx).map_err(|never| match never {}),
            Source::Origin(download) => download.poll_frame(cx),
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Source::Whole(body) => body.is_end_stream(),
            Source::Origin(download) => download.body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Source::Whole(body) => body.size_hint(),
            Source::Origin(download) => download.body.size_hint(),
        }
    }
}

impl Download {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Polled {
        // It is about to be dropped with the client's connection.
        if self.is_cut {
            return Poll::Pending;
        }
        let error: BoxError = match ready!(Pin::new(&mut self.body).poll_frame(cx)).transpose() {
            Ok(frame) => return Poll::Ready(frame.map(Ok)),
            Err(Failure::Source(error)) => error.into(),
            Err(Failure::Refused(refusal)) => refusal.into(),
        };
        tracing::debug!("the response's body failed");
        self.connection = None;
        if !self.ends_by_close {
            return Poll::Ready(Some(Err(error)));
        }
        self.flow.cut(&self.flow.caller().account, "the origin's answer was cut short");
        self.is_cut = true;
        Poll::Pending
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take().filter(|_| self.body.is_source_done()) {
            self.flow.caller().account.resource::<Pool>().put(connection);
        }
    }
}
