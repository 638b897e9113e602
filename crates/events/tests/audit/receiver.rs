//! A webhook receiver on loopback that answers as it is told to.

use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use portcullis_events::Event;
use tokio::net::TcpListener;

#[derive(Clone)]
pub(crate) struct Post {
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
    pub(crate) event: Event,
    pub(crate) status: u16,
}

struct State {
    status: fn(&Event) -> u16,
    posts: Vec<Post>,
}

pub(crate) struct Receiver {
    pub(crate) url: String,
    state: Arc<Mutex<State>>,
}

impl Receiver {
    pub(crate) async fn start(status: fn(&Event) -> u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/hook", listener.local_addr().unwrap());
        let state = Arc::new(Mutex::new(State { status, posts: Vec::new() }));
        let shared = Arc::clone(&state);
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let state = Arc::clone(&shared);
                let service = service_fn(move |request| answer(Arc::clone(&state), request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        Self { url, state }
    }

    pub(crate) fn answer(&self, status: fn(&Event) -> u16) {
        self.state.lock().status = status;
    }

    pub(crate) fn posts(&self) -> Vec<Post> {
        self.state.lock().posts.clone()
    }

    /// What a SOC would keep: the accepted events, each id once.
    pub(crate) fn accepted(&self) -> Vec<Event> {
        let mut seen = std::collections::HashSet::new();
        let state = self.state.lock();
        let kept =
            state.posts.iter().filter(|post| post.status == 200 && seen.insert(post.event.id));
        kept.map(|post| post.event.clone()).collect()
    }

    pub(crate) fn total(&self) -> u64 {
        self.accepted().iter().map(|event| event.count).sum()
    }
}

async fn answer(
    state: Arc<Mutex<State>>,
    request: Request<Incoming>,
) -> hyper::Result<Response<String>> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let event = serde_json::from_slice(&body).unwrap();
    let mut state = state.lock();
    let status = (state.status)(&event);
    state.posts.push(Post { headers: head.headers, body, event, status });
    let mut response = Response::builder().status(status).header("location", "/elsewhere");
    if status == 429 {
        response = response.header("retry-after", "2");
    }
    Ok(response.body(String::new()).unwrap())
}
