//! HTTP/2 from a client, inside intercepted TLS.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use portcullis_policies::Target;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{sleep, timeout};
use tracing::{Instrument, Span};

use crate::account::{Attempt, Caller, ConnectionSlot};
use crate::exchange::{Body, ClientBody};
use crate::listener::accept::next_id;
use crate::listener::{Client, Framing, Scope, request, response};
use crate::upstream::STREAM_WINDOW;

const MAX_STREAMS: u32 = 100;
/// A connection with no stream for this long is closed.
const IDLE: Duration = Duration::from_secs(60);

/// Every open stream holds a reference.
struct Shared {
    client: Arc<Client>,
    caller: Caller,
    target: Target,
    used: AtomicBool,
}

pub(super) async fn serve(
    client: &Arc<Client>,
    caller: &Caller,
    target: &Target,
    io: impl AsyncRead + AsyncWrite + Unpin,
) {
    let shared = Arc::new(Shared {
        client: client.clone(),
        caller: caller.clone(),
        target: target.clone(),
        used: AtomicBool::new(false),
    });
    let span = Span::current();
    let service = service_fn(|request| {
        let shared = shared.clone();
        let responding = async move {
            let (response, slot) = shared.respond(request).await;
            // The body keeps both until the stream has ended.
            let held = (shared, slot);
            Ok::<_, Infallible>(response.map(|body| body.map_frame(move |frame| (frame, &held).0)))
        };
        responding.instrument(tracing::debug_span!(parent: &span, "stream", id = next_id()))
    });
    let mut server = Builder::new(TokioExecutor::new());
    server.max_concurrent_streams(MAX_STREAMS).max_send_buf_size(STREAM_WINDOW as usize);
    // Room for every stream, so that a stalled one cannot hold up the others.
    server
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS);
    server.max_header_list_size(client.proxy.limits().head_size.0.try_into().unwrap_or(u32::MAX));
    let mut connection = pin!(server.serve_connection(TokioIo::new(io), service));
    let idle = async {
        sleep(IDLE).await;
        while shared.used.swap(false, Relaxed) || Arc::strong_count(&shared) > 1 {
            sleep(IDLE).await;
        }
    };
    tokio::select! {
        _ = connection.as_mut() => return,
        _ = client.proxy.shutdown.until(idle) => connection.as_mut().graceful_shutdown(),
    }
    // A stream that began meanwhile may finish. A client that ignores the GOAWAY may not stay.
    while timeout(IDLE, connection.as_mut()).await.is_err() && Arc::strong_count(&shared) > 1 {}
}

impl Shared {
    /// A stream counts as a connection, since it may take one to the origin.
    async fn respond(
        &self,
        request: Request<Incoming>,
    ) -> (Response<Body>, Option<Arc<ConnectionSlot>>) {
        self.used.store(true, Relaxed);
        let slot = match self.caller.account.open_connection() {
            Ok(slot) => Arc::new(slot),
            Err(refusal) => {
                let attempt = Attempt { target: Some(self.target.clone()), ..Attempt::default() };
                return (
                    response::to_response(&self.caller.refuse(&attempt, refusal), false),
                    None,
                );
            }
        };
        let framing = Framing { has_body: !request.body().is_end_stream(), has_two_lengths: false };
        let request = request.map(|body| ClientBody::http2(body, slot.clone()));
        let scope = Scope::Intercepted(&self.target);
        let response =
            match request::handle(&self.client, &self.caller, request, framing, scope).await {
                Ok(handled) => handled.response,
                Err(rejection) => response::to_response(&rejection, false),
            };
        (response, Some(slot))
    }
}
