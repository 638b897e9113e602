//! The tap is at the start of each head that hyper parses, whatever bodies came before it.

use std::io;
use std::pin::pin;
use std::task::{Context, Waker};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio_util::io::StreamReader;

use crate::fuzz::pieces;
use crate::listener::tap::{Heads, Tap};

/// The input is three sizes of pieces, and then what a client sends.
pub(crate) fn check(input: &[u8]) -> bool {
    let Some((sizes, stream)) = input.split_at_checked(3) else { return false };
    let whole = serve(vec![stream]);
    let cut = serve(pieces(stream, sizes));
    assert!(whole.iter().zip(&cut).all(|(a, b)| a == b), "{whole:?} whole, {cut:?} in pieces");
    whole.len() > 1
}

/// The tap's verdict on each request.
fn serve(pieces: Vec<&[u8]>) -> Vec<bool> {
    let heads = Mutex::new(Heads::default());
    let verdicts = Mutex::new(Vec::new());
    let service = service_fn(|mut request: Request<Incoming>| {
        let mut heads = heads.lock();
        let pending = heads.pending();
        let method = format!("{} ", request.method());
        assert!(pending.starts_with(method.as_bytes()), "{method}at {}", pending.escape_ascii());
        verdicts.lock().push(heads.pass(&mut request));
        async { request.into_body().collect().await.map(|_| Response::new(Empty::<Bytes>::new())) }
    });
    // Nothing here waits, but hyper yields between the steps of a request.
    let polls = 16 + 4 * pieces.iter().map(|piece| piece.len()).sum::<usize>();
    let client =
        StreamReader::new(futures_util::stream::iter(pieces.into_iter().map(io::Result::Ok)));
    let tap =
        Tap { io: tokio::io::join(client, tokio::io::sink()), unread: Bytes::new(), heads: &heads };
    let mut serving =
        pin!(http1::Builder::new().half_close(true).serve_connection(TokioIo::new(tap), service));
    let mut context = Context::from_waker(Waker::noop());
    assert!((0..polls).any(|_| serving.as_mut().poll(&mut context).is_ready()), "it never ends");
    verdicts.lock().clone()
}
