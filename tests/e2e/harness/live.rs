//! An HTTPS origin that streams, on HTTP/1.1 and HTTP/2.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tokio_rustls::TlsAcceptor;

use super::{allow, wait_for};

/// Echoes each piece of a body as it comes, which also makes it a gRPC service. The answer to
/// `/feed` is the test's to write.
pub struct LiveOrigin {
    host: String,
    port: u16,
    state: Arc<State>,
    _runtime: Runtime,
}

#[derive(Default)]
struct State {
    requests: Mutex<Vec<Request<()>>>,
    connections: AtomicUsize,
    feeds: Mutex<Vec<Sender<Frame<Bytes>>>>,
}

struct Pieces(Receiver<Frame<Bytes>>);

impl LiveOrigin {
    pub fn start(host: &str, tls: &TlsAcceptor, offers_h2: bool) -> Self {
        let mut config = (**tls.config()).clone();
        config.alpn_protocols.extend(offers_h2.then(|| b"h2".to_vec()));
        config.alpn_protocols.push(b"http/1.1".to_vec());
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let state = Arc::<State>::default();
        runtime.spawn(accept(listener, Arc::new(config).into(), state.clone()));
        Self { host: host.to_owned(), port, state, _runtime: runtime }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn authority(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    pub fn url(&self, path: &str) -> String {
        format!("https://{}{path}", self.authority())
    }

    /// The `[[allow]]` for this origin. More of the rule's keys may follow it.
    pub fn rule(&self) -> String {
        allow(&self.host, self.port)
    }

    pub fn requests(&self) -> Vec<Request<()>> {
        self.state.requests.lock().unwrap().clone()
    }

    pub fn connections(&self) -> usize {
        self.state.connections.load(SeqCst)
    }

    /// Waits for a request for `/feed`. Its answer ends when this is dropped.
    #[track_caller]
    pub fn feed(&self) -> Sender<Frame<Bytes>> {
        wait_for("a request for /feed", || self.state.feeds.lock().unwrap().pop())
    }
}

async fn accept(listener: TcpListener, tls: TlsAcceptor, state: Arc<State>) {
    while let Ok((stream, _)) = listener.accept().await {
        state.connections.fetch_add(1, SeqCst);
        let tls = tls.clone();
        let state = state.clone();
        tokio::spawn(async move {
            let Ok(stream) = tls.accept(stream).await else { return };
            let is_h2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            let service = service_fn(|request| std::future::ready(respond(request, &state)));
            let io = TokioIo::new(stream);
            let _ = match is_h2 {
                true => {
                    http2::Builder::new(TokioExecutor::new()).serve_connection(io, service).await
                }
                false => http1::Builder::new().serve_connection(io, service).await,
            };
        });
    }
}

fn respond(request: Request<Incoming>, state: &State) -> hyper::http::Result<Response<Pieces>> {
    let (head, mut body) = request.into_parts();
    let (sender, pieces) = channel(4096);
    let is_grpc = head.headers.get("content-type").is_some_and(|kind| kind == "application/grpc");
    let path = head.uri.path().to_owned();
    state.requests.lock().unwrap().push(Request::from_parts(head, ()));
    if path == "/feed" {
        state.feeds.lock().unwrap().push(sender);
        return Response::builder()
            .header("content-type", "text/event-stream")
            .body(Pieces(pieces));
    }
    tokio::spawn(async move {
        while let Some(Ok(frame)) = body.frame().await {
            let _ = sender.send(frame).await;
        }
        if is_grpc {
            let mut trailers = HeaderMap::new();
            trailers.insert("grpc-status", if path.ends_with("/Fail") { 5 } else { 0 }.into());
            trailers.insert("farewell", "goodbye".parse().unwrap());
            let _ = sender.send(Frame::trailers(trailers)).await;
        }
    });
    let kind = if is_grpc { "application/grpc" } else { "application/octet-stream" };
    Response::builder().header("content-type", kind).body(Pieces(pieces))
}

impl Body for Pieces {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.0.poll_recv(cx).map(|frame| frame.map(Ok))
    }
}
