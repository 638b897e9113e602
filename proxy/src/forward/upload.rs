//! A request's body on its way through, piece by piece and counted.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::EXPECT;
use http::{Request, StatusCode, request};
use hyper::body::{Frame, Incoming, SizeHint};
use tokio::sync::Notify;

use super::{heads, length};
use crate::record::{Flow, Passage};

/// An origin that ignores `Expect` gets the body after this long.
const CONTINUE_AFTER: Duration = Duration::from_millis(500);

pub(super) struct Upload {
    /// `None` for a request with no body.
    body: Option<Incoming>,
    flow: Arc<Flow>,
    /// hyper tells a client to continue when its body is first read, so that waits for the origin's word.
    go_ahead: Option<BoxFuture<'static, ()>>,
}

impl Upload {
    pub(super) fn request(
        passage: &Passage,
        head: request::Parts,
        body: Option<Incoming>,
    ) -> Request<Self> {
        let expects = body.is_some() && heads::lists(&head.headers, EXPECT, "100-continue");
        let mut request =
            Request::from_parts(head, Self { body, flow: passage.flow(), go_ahead: None });
        if expects {
            let told = Arc::new(Notify::new());
            let tell = told.clone();
            hyper::ext::on_informational(&mut request, move |response| {
                if response.status() == StatusCode::CONTINUE {
                    tell.notify_one();
                }
            });
            let go_ahead =
                async move { _ = tokio::time::timeout(CONTINUE_AFTER, told.notified()).await };
            request.body_mut().go_ahead = Some(Box::pin(go_ahead));
        }
        request
    }
}

impl hyper::body::Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, hyper::Error>>> {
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
