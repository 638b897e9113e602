//! A stand-in for OpenAI's and Anthropic's streaming APIs. The test speaks for the model.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::site::{Site, answer};
use super::{Ca, wait_for};

/// Serves `/v1/chat/completions` and `/v1/messages`.
pub struct ModelApi {
    site: Site,
    waiting: Arc<Mutex<VecDeque<Reply>>>,
}

/// An open event stream, which sends nothing until it is told to.
pub struct Reply {
    events: mpsc::Sender<Bytes>,
    anthropic: bool,
}

impl ModelApi {
    /// Speaks HTTPS if given a CA. If given a key, answers 401 to requests that lack it.
    pub fn start(host: &str, ca: Option<&Ca>, key: Option<&str>) -> Self {
        let waiting: Arc<Mutex<VecDeque<Reply>>> = Arc::default();
        let queue = waiting.clone();
        let key = key.map(str::to_owned);
        let site = Site::start(host, ca, move |request| {
            let anthropic = match request.uri().path() {
                "/v1/messages" => true,
                "/v1/chat/completions" => false,
                _ => return answer(404, "text/plain", "no such route"),
            };
            let header = |name| request.headers().get(name)?.to_str().ok();
            let bearer = header("authorization").and_then(|value| value.strip_prefix("Bearer "));
            // Anthropic takes its key in either header.
            let given = header("x-api-key").filter(|_| anthropic).or(bearer);
            if key.is_some() && given != key.as_deref() {
                let error = json!({"error": {"type": "authentication_error"}});
                return answer(401, "application/json", error.to_string());
            }
            let (events, receiver) = mpsc::channel(64);
            queue.lock().unwrap().push_back(Reply { events, anthropic });
            answer(200, "text/event-stream", "").map(|_| Events(receiver).boxed())
        });
        Self { site, waiting }
    }

    /// Waits for the next accepted request.
    #[track_caller]
    pub fn reply(&self) -> Reply {
        let reply =
            wait_for("a request for the model", || self.waiting.lock().unwrap().pop_front());
        if reply.anthropic {
            let usage = json!({"input_tokens": 1, "output_tokens": 0});
            let message =
                json!({"id": "msg_1", "role": "assistant", "content": [], "usage": usage});
            reply.event("message_start", json!({"message": message}));
            let block = json!({"type": "text", "text": ""});
            reply.event("content_block_start", json!({"index": 0, "content_block": block}));
        }
        reply
    }
}

impl Deref for ModelApi {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl Reply {
    pub fn say(&self, text: &str) {
        if self.anthropic {
            let delta = json!({"type": "text_delta", "text": text});
            self.event("content_block_delta", json!({"index": 0, "delta": delta}));
        } else {
            let choices = json!([{"index": 0, "delta": {"content": text}}]);
            let chunk = json!({"object": "chat.completion.chunk", "choices": choices});
            self.send(format!("data: {chunk}\n\n"));
        }
    }

    pub fn finish(self) {
        if self.anthropic {
            self.event("content_block_stop", json!({"index": 0}));
            self.event("message_stop", json!({}));
        } else {
            self.send("data: [DONE]\n\n".to_owned());
        }
    }

    fn event(&self, name: &str, mut data: Value) {
        data["type"] = name.into();
        self.send(format!("event: {name}\ndata: {data}\n\n"));
    }

    fn send(&self, event: String) {
        self.events.blocking_send(event.into()).expect("the client has left");
    }
}

struct Events(mpsc::Receiver<Bytes>);

impl Body for Events {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.0.poll_recv(context).map(|event| event.map(|event| Ok(Frame::data(event))))
    }
}
