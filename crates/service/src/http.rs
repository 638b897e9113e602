//! Serving small HTTP routes within the limits. The proxy's own listeners use only [`server`].

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, HeaderValue};
use http::{Request, StatusCode};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use portcullis_config::Limits;
use tokio::sync::Semaphore;

use crate::{Context, Listener, Stream};

/// Connections to one of the host's own listeners, such as the one for metrics.
const MAX_CONNECTIONS: usize = 512;

/// What one connection may buffer in each direction.
pub const MAX_BUFFER: usize = 128 << 10;

pub type Response = http::Response<Full<Bytes>>;

/// hyper's HTTP/1 server, with the head limits on.
pub fn server(limits: &Limits) -> http1::Builder {
    let head_size = usize::try_from(limits.head_size.0).unwrap_or(usize::MAX);
    let mut server = http1::Builder::new();
    // Without a timer, hyper ignores the timeout.
    server.timer(TokioTimer::new()).header_read_timeout(limits.head_timeout.0);
    server.max_header_size(head_size).max_buf_size(head_size.max(MAX_BUFFER)).half_close(true);
    server
}

/// Answers one connection's requests until it closes, or is idle at shutdown.
pub async fn serve_connection<F>(
    context: &Context,
    stream: Stream,
    route: impl Fn(Request<Incoming>) -> F,
) where
    F: Future<Output = Response>,
{
    let service = service_fn(|request| {
        let response = route(request);
        async { Ok::<_, Infallible>(response.await) }
    });
    let mut connection =
        std::pin::pin!(server(&context.limits()).serve_connection(TokioIo::new(stream), service));
    // An error here is the client's, and hyper has answered it where it could.
    if context.shutdown.until(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}

/// Serves a listener for the host's own use until the process ends, so that health and keys are
/// still answered during a drain.
pub fn serve<R, F>(context: &Context, listener: Listener, route: R)
where
    R: Fn(Request<Incoming>) -> F + Clone + Send + 'static,
    F: Future<Output = Response> + Send + 'static,
{
    let context = context.clone();
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    tokio::spawn(async move {
        while let Ok(place) = places.clone().acquire_owned().await {
            let (stream, _) = listener.accept().await;
            let route = route.clone();
            let service = service_fn(move |request| {
                let response = route(request);
                async { Ok::<_, Infallible>(response.await) }
            });
            let connection =
                server(&context.limits()).serve_connection(TokioIo::new(stream), service);
            tokio::spawn(async move { (connection.await, place) });
        }
    });
}

pub fn respond(status: StatusCode, content_type: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub fn text(status: StatusCode, body: impl Into<Bytes>) -> Response {
    respond(status, "text/plain; charset=utf-8", body)
}
