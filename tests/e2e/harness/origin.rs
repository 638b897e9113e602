//! An HTTP or HTTPS server that records what it gets, and can fail, hang or die.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use super::{Ca, Port, allow, wait_for, wait_until};

/// Answers 200, with the request's body if it has one, else with "hello".
pub struct Origin {
    host: String,
    port: Port,
    tls: Option<TlsAcceptor>,
    state: Arc<State>,
    runtime: Option<Runtime>,
}

struct State {
    requests: Mutex<Vec<Request<Bytes>>>,
    connections: AtomicUsize,
    /// `None` holds every answer back.
    status: watch::Sender<Option<u16>>,
}

impl Origin {
    pub fn http(host: &str) -> Self {
        Self::new(host, None)
    }

    pub fn https(host: &str, ca: &Ca) -> Self {
        Self::new(host, Some(ca.acceptor(host)))
    }

    fn new(host: &str, tls: Option<TlsAcceptor>) -> Self {
        let status = watch::Sender::new(Some(200));
        let state = Arc::new(State { requests: Mutex::default(), connections: 0.into(), status });
        let mut origin =
            Self { host: host.to_owned(), port: Port::reserve(), tls, state, runtime: None };
        origin.revive();
        origin
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub fn url(&self, path: &str) -> String {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        format!("{scheme}://{}:{}{path}", self.host, self.port())
    }

    /// The `[[allow]]` for this origin. More of the rule's keys may follow it.
    pub fn rule(&self) -> String {
        allow(&self.host, self.port())
    }

    pub fn requests(&self) -> Vec<Request<Bytes>> {
        self.state.requests.lock().unwrap().clone()
    }

    #[track_caller]
    pub fn wait_for_requests(&self, count: usize) {
        let what = format!("{count} requests at {}", self.host);
        wait_until(&what, || self.requests().len() >= count);
    }

    pub fn connections(&self) -> usize {
        self.state.connections.load(Ordering::SeqCst)
    }

    /// Sets the status of answers from now on, those held back by `hang` included.
    pub fn answer(&self, status: u16) {
        self.state.status.send_replace(Some(status));
    }

    pub fn hang(&self) {
        self.state.status.send_replace(None);
    }

    /// Closes every connection, and refuses new ones until `revive`.
    pub fn die(&mut self) {
        self.runtime = None;
    }

    pub fn revive(&mut self) {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        // A child that another test has just forked holds the old listener until its exec.
        let bind = || runtime.block_on(TcpListener::bind(self.port.address())).ok();
        let listener = wait_for("the origin's port", bind);
        runtime.spawn(accept(listener, self.tls.clone(), self.state.clone()));
        self.runtime = Some(runtime);
    }
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, state: Arc<State>) {
    while let Ok((stream, _)) = listener.accept().await {
        state.connections.fetch_add(1, Ordering::SeqCst);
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

async fn respond(
    request: Request<Incoming>,
    state: &State,
) -> hyper::Result<Response<Full<Bytes>>> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    // Read before the request shows, so that a test that has seen it can't change this answer.
    let mut status = state.status.subscribe();
    let at_arrival = *status.borrow();
    state.requests.lock().unwrap().push(Request::from_parts(head, body.clone()));
    let status = match at_arrival {
        Some(status) => status,
        None => status.wait_for(Option::is_some).await.unwrap().unwrap(),
    };
    let body = if body.is_empty() { "hello".into() } else { body };
    Ok(Response::builder().status(status).body(Full::new(body)).unwrap())
}
