//! One HTTP connection to an origin: plain or over TLS, and HTTP/1.1 or HTTP/2.

use std::io;

use http::header::{CONNECTION, HOST, TRANSFER_ENCODING};
use http::uri::{Authority, Scheme};
use http::{Request, Response, Uri};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use portcullis_policies::Target;
use portcullis_service::http::MAX_BUFFER;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::Proxy;
use crate::account::record::Passage;
use crate::exchange::upload::Upload;
use crate::listener::intercept::STREAM_WINDOW;
use crate::refusal::Refusal;
use crate::upstream::resolver::CheckedAddr;

/// How a request must travel. Only a connection that was made the same way may serve it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transport {
    Plain,
    /// A client on HTTP/1.1 may ask for a WebSocket, so its origin is never offered HTTP/2.
    Tls {
        offer_h2: bool,
    },
}

pub(crate) struct Upstream {
    sender: Sender,
    pub(crate) address: CheckedAddr,
    target: Target,
    transport: Transport,
}

enum Sender {
    Http1(http1::SendRequest<Upload>),
    Http2(http2::SendRequest<Upload>),
}

/// A failure, with the request if none of it was sent.
pub(crate) type Unsent = (hyper::Error, Option<Request<Upload>>);

impl Upstream {
    pub(crate) async fn open(
        proxy: &Proxy,
        passage: &Passage,
        transport: Transport,
    ) -> Result<Self, Refusal> {
        let target = passage.permit.target();
        let Transport::Tls { offer_h2 } = transport else {
            let origin = proxy.connect(passage).await?;
            return Self::http1(origin.stream, origin.address, target, transport).await;
        };
        let origin = proxy.connect_through(passage).await?;
        let handshake = proxy.verifier.handshake(origin.stream, &target.host, offer_h2);
        let handshake =
            tokio::time::timeout(proxy.context.config.limits.connect_timeout.0, handshake).await;
        let tls = handshake.map_err(|_| Refusal::Connect(io::ErrorKind::TimedOut.into()))??;
        if tls.get_ref().1.alpn_protocol() != Some(b"h2") {
            return Self::http1(tls, origin.address, target, transport).await;
        }
        let mut client = http2::Builder::new(TokioExecutor::new());
        client.initial_stream_window_size(STREAM_WINDOW).initial_connection_window_size(1 << 30);
        client.max_send_buf_size(STREAM_WINDOW as usize).max_header_list_size(MAX_BUFFER as u32);
        let (sender, connection) = client.handshake(TokioIo::new(tls)).await?;
        tokio::spawn(connection);
        Ok(Self {
            sender: Sender::Http2(sender),
            address: origin.address,
            target: target.clone(),
            transport,
        })
    }

    pub(crate) async fn http1(
        io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        address: CheckedAddr,
        target: &Target,
        transport: Transport,
    ) -> Result<Self, Refusal> {
        let mut client = http1::Builder::new();
        client.preserve_header_case(true).title_case_headers(true).max_buf_size(MAX_BUFFER);
        let (sender, connection) = client.handshake(TokioIo::new(io)).await?;
        tokio::spawn(connection.with_upgrades());
        Ok(Self { sender: Sender::Http1(sender), address, target: target.clone(), transport })
    }

    /// Takes a request in HTTP/1.1's form, with a `Host` header.
    pub(crate) async fn send(
        &mut self,
        mut request: Request<Upload>,
    ) -> Result<Response<Incoming>, Box<Unsent>> {
        match &mut self.sender {
            Sender::Http1(sender) => {
                sender.try_send_request(request).await.map_err(|mut failure| {
                    let unsent = failure.take_message();
                    Box::new((failure.into_error(), unsent))
                })
            }
            Sender::Http2(sender) => {
                into_h2(&mut request);
                sender.send_request(request).await.map_err(|error| Box::new((error, None)))
            }
        }
    }

    /// Another handle, if several requests can use this connection at once.
    pub(crate) fn share(&self) -> Option<Self> {
        let Sender::Http2(sender) = &self.sender else { return None };
        Some(Self { sender: Sender::Http2(sender.clone()), target: self.target.clone(), ..*self })
    }

    pub(crate) async fn ready(&mut self) -> bool {
        match &mut self.sender {
            Sender::Http1(sender) => sender.ready().await.is_ok(),
            Sender::Http2(sender) => sender.ready().await.is_ok(),
        }
    }

    pub(crate) fn can_serve(&self, target: &Target, transport: Transport) -> bool {
        let is_ready = match &self.sender {
            Sender::Http1(sender) => sender.is_ready(),
            Sender::Http2(sender) => sender.is_ready(),
        };
        is_ready && self.transport == transport && self.target == *target
    }

    pub(crate) fn is_closed(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) => sender.is_closed(),
            Sender::Http2(sender) => sender.is_closed(),
        }
    }
}

/// The host moves into the URL. Should that fail, hyper refuses the request.
fn into_h2(request: &mut Request<Upload>) {
    let mut uri = std::mem::take(request.uri_mut()).into_parts();
    let headers = request.headers_mut();
    uri.authority = headers.remove(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    uri.scheme = Some(Scheme::HTTPS);
    headers.remove(CONNECTION);
    headers.remove(TRANSFER_ENCODING);
    *request.uri_mut() = Uri::from_parts(uri).unwrap_or_default();
    *request.version_mut() = http::Version::HTTP_2;
}
