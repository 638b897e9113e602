//! An HTTP or HTTPS server whose answers come from a function.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio_rustls::TlsAcceptor;

use super::{Ca, allow};

pub type Answer = Response<BoxBody<Bytes, Infallible>>;
type Handler = dyn Fn(&Request<Bytes>) -> Answer + Send + Sync;

pub struct Site {
    host: String,
    port: u16,
    scheme: &'static str,
    state: Arc<State>,
    _runtime: Runtime,
}

struct State {
    handler: Box<Handler>,
    requests: Mutex<Vec<Request<Bytes>>>,
}

impl Site {
    /// Speaks HTTPS if given a CA. The handler may block, but then holds up the whole site.
    pub fn start(
        host: &str,
        ca: Option<&Ca>,
        handler: impl Fn(&Request<Bytes>) -> Answer + Send + Sync + 'static,
    ) -> Self {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let state = Arc::new(State { handler: Box::new(handler), requests: Mutex::default() });
        runtime.spawn(accept(listener, ca.map(|ca| ca.acceptor(host)), state.clone()));
        let scheme = if ca.is_some() { "https" } else { "http" };
        Self { host: host.to_owned(), port, scheme, state, _runtime: runtime }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}://{}:{}{path}", self.scheme, self.host, self.port)
    }

    /// The `[[allow]]` for this site. More of the rule's keys may follow it.
    pub fn rule(&self) -> String {
        allow(&self.host, self.port)
    }

    pub fn requests(&self) -> Vec<Request<Bytes>> {
        self.state.requests.lock().unwrap().clone()
    }
}

pub fn answer(status: u16, content_type: &str, body: impl Into<Bytes>) -> Answer {
    let head = Response::builder().status(status).header("content-type", content_type);
    head.body(Full::new(body.into()).boxed()).unwrap()
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, state: Arc<State>) {
    while let Ok((stream, _)) = listener.accept().await {
        let tls = tls.clone();
        let state = state.clone();
        tokio::spawn(async move {
            let Some(tls) = tls else { return serve(stream, &state).await };
            if let Ok(stream) = tls.accept(stream).await {
                serve(stream, &state).await;
            }
        });
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, state: &State) {
    let service = service_fn(|request| respond(request, state));
    let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
}

async fn respond(request: Request<Incoming>, state: &State) -> hyper::Result<Answer> {
    let (head, body) = request.into_parts();
    let request = Request::from_parts(head, body.collect().await?.to_bytes());
    state.requests.lock().unwrap().push(request.clone());
    Ok((state.handler)(&request))
}
