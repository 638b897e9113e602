//! HTTP/2 from a client, inside opened TLS.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use portcullis_policies::Target;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{sleep, timeout};

use crate::account::callers::{Caller, Place};
use crate::account::record::Subject;
use crate::exchange::forward::Body;
use crate::listener::connection::{Client, Scope};

const MAX_STREAMS: u32 = 100;
/// What a stream may buffer in each direction, on either side of the proxy.
pub(crate) const STREAM_WINDOW: u32 = 256 << 10;
/// A connection with no stream for this long is closed.
const IDLE: Duration = Duration::from_secs(60);

/// Every open stream holds a reference.
struct Opened {
    client: Arc<Client>,
    caller: Caller,
    target: Target,
    used: AtomicBool,
}

pub(crate) async fn serve(
    client: &Arc<Client>,
    caller: &Caller,
    target: &Target,
    io: impl AsyncRead + AsyncWrite + Unpin,
) {
    let opened = Arc::new(Opened {
        client: client.clone(),
        caller: caller.clone(),
        target: target.clone(),
        used: AtomicBool::new(false),
    });
    let service = service_fn(|request| {
        let opened = opened.clone();
        async move {
            let (response, place) = opened.answer(request).await;
            let held = (opened, place);
            Ok::<_, Infallible>(response.map(|body| body.map_frame(move |frame| (frame, &held).0)))
        }
    });
    let context = &client.proxy.context;
    let mut server = Builder::new(TokioExecutor::new());
    server.max_concurrent_streams(MAX_STREAMS).max_send_buf_size(STREAM_WINDOW as usize);
    // Room for every stream, so that a stalled one cannot hold up the others.
    server
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS);
    server.max_header_list_size(context.config.limits.head_size.0.try_into().unwrap_or(u32::MAX));
    let mut connection = pin!(server.serve_connection(TokioIo::new(io), service));
    let idle = async {
        sleep(IDLE).await;
        while opened.used.swap(false, Relaxed) || Arc::strong_count(&opened) > 1 {
            sleep(IDLE).await;
        }
    };
    tokio::select! {
        _ = connection.as_mut() => return,
        _ = context.shutdown.until(idle) => connection.as_mut().graceful_shutdown(),
    }
    // A stream that began meanwhile may finish. A client that ignores the GOAWAY may not stay.
    while timeout(IDLE, connection.as_mut()).await.is_err() && Arc::strong_count(&opened) > 1 {}
}

impl Opened {
    /// A stream counts as a connection, since it may take one to the origin.
    async fn answer(&self, request: Request<Incoming>) -> (Response<Body>, Option<Place>) {
        self.used.store(true, Relaxed);
        let place = match self.caller.account.admit() {
            Ok(place) => place,
            Err(refusal) => {
                let subject = Subject { target: Some(self.target.clone()), ..Subject::default() };
                return (self.caller.refuse(&subject, refusal).into_response(false), None);
            }
        };
        let answered =
            self.client.answer(request, false, Scope::Opened(&self.caller, &self.target)).await;
        (
            answered.map_or_else(|refusal| refusal.into_response(false), |(response, _)| response),
            Some(place),
        )
    }
}
