//! A request's body on its way through, piece by piece: scanned, and charged to its limits.

use std::error::Error;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::EXPECT;
use http::{HeaderMap, Request, StatusCode, request};
use hyper::body::{Body, Frame, Incoming, SizeHint};
use tokio::sync::Notify;

use crate::account::callers::Caller;
use crate::account::record::{Flow, Passage};
use crate::exchange::heads;
use crate::exchange::scan::BodyScan;
use crate::refusal::Refusal;

/// An origin that ignores `Expect` gets the body after this long.
const CONTINUE_AFTER: Duration = Duration::from_millis(500);
/// What HTTP/1.1 adds to a head's parts, and to a chunked body's end.
const HEAD_FRAMING: u64 = "  HTTP/1.1\r\n\r\n".len() as u64;
const LAST_CHUNK: u64 = "0\r\n\r\n".len() as u64;

pub(crate) struct Upload {
    /// `None` for a request with no body.
    body: Option<Content>,
    /// hyper tells a client to continue when its body is first read, so that waits for the origin's word.
    go_ahead: Option<BoxFuture<'static, ()>>,
}

pub(crate) struct Content {
    body: Incoming,
    scan: Option<Box<BodyScan>>,
    flow: Arc<Flow>,
    caller: Caller,
    is_chunked: bool,
    has_ended: bool,
    /// Passed, and waiting behind the last data.
    trailers: Option<HeaderMap>,
}

impl Upload {
    pub(crate) fn request(head: request::Parts, body: Option<Content>) -> Request<Self> {
        let expects = body.is_some() && heads::lists(&head.headers, EXPECT, "100-continue");
        let mut request = Request::from_parts(head, Self { body, go_ahead: None });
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

impl Content {
    /// Charges the head, unless the request says that it is longer than an upload limit has room for.
    pub(crate) fn admit(
        passage: &Passage,
        head: &request::Parts,
        body: Incoming,
        scan: Option<Box<BodyScan>>,
    ) -> Result<Option<Self>, Refusal> {
        let (size, length) = (heads::size(head), body.size_hint().exact());
        let framing = HEAD_FRAMING + if length.is_none() { LAST_CHUNK } else { 0 };
        passage.charge(size + framing, length.unwrap_or(0))?;
        passage.sent.fetch_add(size, Relaxed);
        Ok((!body.is_end_stream()).then(|| Self {
            body,
            scan,
            flow: passage.flow(),
            caller: passage.caller().clone(),
            is_chunked: length.is_none(),
            has_ended: false,
            trailers: None,
        }))
    }

    /// The data that may go on now that `frame` has come. `None` is the body's end.
    fn pass(&mut self, frame: Option<Frame<Bytes>>) -> Result<Bytes, Refusal> {
        let (mut data, is_last) = match frame.map(Frame::into_data) {
            Some(Ok(data)) => (data, self.body.is_end_stream()),
            Some(Err(frame)) => {
                self.trailers = frame.into_trailers().ok();
                (Bytes::new(), true)
            }
            None => (Bytes::new(), true),
        };
        if let Some(scan) = &mut self.scan {
            data = scan.pass(data)?;
            let held = if is_last { scan.finish(self.trailers.as_ref())? } else { Bytes::new() };
            if !held.is_empty() {
                data = [data, held].concat().into();
            }
        }
        // They could carry a credential beside the injected one.
        self.trailers.take_if(|_| self.flow.permit.injection().is_some());
        let trailers = self.trailers.iter().flatten();
        let trailers = trailers.map(|(name, value)| name.as_str().len() + value.len() + 4);
        let size = (data.len() + trailers.sum::<usize>()) as u64;
        // A chunk's length in hex, and two line ends.
        let digits =
            data.len().checked_ilog2().filter(|_| self.is_chunked).map(|bits| bits / 4 + 1);
        self.flow.charge(size + digits.map_or(0, |digits| u64::from(digits) + 4), 0)?;
        self.flow.sent.fetch_add(size, Relaxed);
        self.has_ended = is_last;
        Ok(data)
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = Box<dyn Error + Send + Sync>;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        if let Some(go_ahead) = &mut self.go_ahead {
            ready!(go_ahead.as_mut().poll(cx));
            self.go_ahead = None;
        }
        let Some(content) = &mut self.body else { return Poll::Ready(None) };
        while !content.has_ended {
            let frame = ready!(Pin::new(&mut content.body).poll_frame(cx)).transpose()?;
            match content.pass(frame) {
                Ok(data) if data.is_empty() => {}
                Ok(data) => return Poll::Ready(Some(Ok(Frame::data(data)))),
                Err(refusal) => {
                    content.flow.stop(&content.caller, refusal);
                    return Poll::Ready(Some(Err("the request's body was refused".into())));
                }
            }
        }
        Poll::Ready(content.trailers.take().map(|trailers| Ok(Frame::trailers(trailers))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(|content| content.has_ended && content.trailers.is_none())
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map_or(SizeHint::with_exact(0), |content| content.body.size_hint())
    }
}
