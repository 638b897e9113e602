//! One HTTP connection to an origin: plain or over TLS, and HTTP/1.1 or HTTP/2.

use std::error::Error;

use bytes::Bytes;
use http::header::{CONNECTION, HOST, TRANSFER_ENCODING};
use http::uri::{Authority, Scheme};
use http::{Request, Response, Uri};
use http_body_util::combinators::UnsyncBoxBody;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use portcullis_policies::Target;
use portcullis_service::http::MAX_BUFFER;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::account::Route;
use crate::refusal::Refusal;

/// What an HTTP/2 stream may buffer in each direction, on either side of the proxy.
pub(crate) const STREAM_WINDOW: u32 = 256 << 10;

pub(crate) type BoxError = Box<dyn Error + Send + Sync>;
pub(crate) type RequestBody = UnsyncBoxBody<Bytes, BoxError>;

/// How a request must travel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transport {
    Plain,
    /// A client on HTTP/1.1 may ask for a WebSocket, so its origin is never offered HTTP/2.
    Tls {
        offer_h2: bool,
    },
}

/// With the route, all that makes a connection safe to reuse.
#[derive(Clone)]
pub(super) struct PoolKey {
    pub(super) target: Target,
    pub(super) transport: Transport,
    pub(super) generation: u64,
}

pub(crate) struct Connection {
    sender: Sender,
    pub(super) key: PoolKey,
    pub(crate) route: Route,
}

enum Sender {
    Http1(http1::SendRequest<RequestBody>),
    Http2(http2::SendRequest<RequestBody>),
}

pub(crate) struct SendFailure {
    pub(crate) error: hyper::Error,
    /// The request, if none of it was sent.
    pub(crate) unsent: Option<Request<RequestBody>>,
}

impl Connection {
    pub(super) async fn http1(
        io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        key: PoolKey,
        route: Route,
    ) -> Result<Self, Refusal> {
        let mut client = http1::Builder::new();
        client.preserve_header_case(true).title_case_headers(true).max_buf_size(MAX_BUFFER);
        let (sender, connection) = client.handshake(TokioIo::new(io)).await?;
        tokio::spawn(connection.with_upgrades());
        Ok(Self { sender: Sender::Http1(sender), key, route })
    }

    pub(super) async fn http2(
        io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        key: PoolKey,
        route: Route,
    ) -> Result<Self, Refusal> {
        let mut client = http2::Builder::new(TokioExecutor::new());
        client.initial_stream_window_size(STREAM_WINDOW).initial_connection_window_size(1 << 30);
        client.max_send_buf_size(STREAM_WINDOW as usize).max_header_list_size(MAX_BUFFER as u32);
        let (sender, connection) = client.handshake(TokioIo::new(io)).await?;
        tokio::spawn(connection);
        Ok(Self { sender: Sender::Http2(sender), key, route })
    }

    /// Takes a request in HTTP/1.1's form, with a `Host` header.
    pub(crate) async fn send(
        &mut self,
        mut request: Request<RequestBody>,
    ) -> Result<Response<Incoming>, Box<SendFailure>> {
        match &mut self.sender {
            Sender::Http1(sender) => {
                sender.try_send_request(request).await.map_err(|mut failure| {
                    let unsent = failure.take_message();
                    Box::new(SendFailure { error: failure.into_error(), unsent })
                })
            }
            Sender::Http2(sender) => {
                into_h2(&mut request);
                let sent = sender.send_request(request).await;
                sent.map_err(|error| Box::new(SendFailure { error, unsent: None }))
            }
        }
    }

    /// Another handle, if several requests can use this connection at once.
    pub(crate) fn share(&self) -> Option<Self> {
        let Sender::Http2(sender) = &self.sender else { return None };
        Some(Self {
            sender: Sender::Http2(sender.clone()),
            key: self.key.clone(),
            route: self.route,
        })
    }

    pub(crate) fn is_shared(&self) -> bool {
        matches!(self.sender, Sender::Http2(_))
    }

    /// Waits until it can take a request. False if it never will.
    pub(crate) async fn ready(&mut self) -> bool {
        match &mut self.sender {
            Sender::Http1(sender) => sender.ready().await.is_ok(),
            Sender::Http2(sender) => sender.ready().await.is_ok(),
        }
    }

    pub(super) fn is_ready(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) => sender.is_ready(),
            Sender::Http2(sender) => sender.is_ready(),
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) => sender.is_closed(),
            Sender::Http2(sender) => sender.is_closed(),
        }
    }
}

/// The host moves into the URL. Should that fail, hyper refuses the request.
fn into_h2(request: &mut Request<RequestBody>) {
    let mut uri = std::mem::take(request.uri_mut()).into_parts();
    let headers = request.headers_mut();
    uri.authority = headers.remove(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    uri.scheme = Some(Scheme::HTTPS);
    headers.remove(CONNECTION);
    headers.remove(TRANSFER_ENCODING);
    *request.uri_mut() = Uri::from_parts(uri).unwrap_or_default();
    *request.version_mut() = http::Version::HTTP_2;
}

impl From<hyper::Error> for Refusal {
    fn from(error: hyper::Error) -> Self {
        match error.source() {
            Some(cause) if error.is_user() && cause.is::<hyper::Error>() => {
                Self::Malformed("the request's body is malformed, or was cut short")
            }
            // Not the cause, which may quote what an HTTP/2 origin said, and so an injected secret.
            Some(cause) if !cause.is::<std::io::Error>() => Self::Origin(error.to_string()),
            Some(cause) => Self::Origin(format!("{error}: {cause}")),
            None => Self::Origin(error.to_string()),
        }
    }
}
