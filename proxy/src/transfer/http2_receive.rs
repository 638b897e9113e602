//! An HTTP/2 body, taken from its connection as soon as it arrives.
//!
//! A frame that waits in the connection keeps alive the whole buffer that it was read into, which a
//! peer can make sixty times its size. Here small frames are copied together, and every byte is
//! charged. The peer may send more only as the reader takes them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use h2::{FlowControl, Reason, RecvStream};
use headers::{ContentLength, HeaderMapExt};
use http::HeaderMap;
use hyper::body::Frame;
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::account::Charge;

/// A frame of this size fills most of its buffer, and is kept as it is.
const LARGE: usize = 12 << 10;

pub(crate) struct Receiver {
    queue: Arc<Mutex<Queue>>,
    pub(super) remaining: Option<u64>,
    _tells_the_pump: DropGuard,
}

pub(crate) struct Pump {
    stream: RecvStream,
    queue: Arc<Mutex<Queue>>,
    abandoned: CancellationToken,
}

struct Queue {
    pieces: VecDeque<Bytes>,
    /// The small frames behind the last piece.
    tail: BytesMut,
    /// For all of those bytes.
    charge: Charge,
    end: End,
    window: FlowControl,
    reader: Option<Waker>,
    is_abandoned: bool,
}

enum End {
    NotYet,
    Trailers(HeaderMap),
    Failed(h2::Error),
    Done,
}

pub(super) fn receive(
    headers: &HeaderMap,
    mut stream: RecvStream,
    charge: Charge,
) -> (Receiver, Pump) {
    let queue = Arc::new(Mutex::new(Queue {
        pieces: VecDeque::new(),
        tail: BytesMut::new(),
        charge,
        end: End::NotYet,
        window: stream.flow_control().clone(),
        reader: None,
        is_abandoned: false,
    }));
    let abandoned = CancellationToken::new();
    let receiver = Receiver {
        queue: queue.clone(),
        remaining: headers.typed_get().map(|ContentLength(length)| length),
        _tells_the_pump: abandoned.clone().drop_guard(),
    };
    (receiver, Pump { stream, queue, abandoned })
}

impl Receiver {
    pub(super) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        let mut queue = self.queue.lock();
        if let Some(data) = queue.pop() {
            self.remaining = self.remaining.map(|left| left.saturating_sub(data.len() as u64));
            return Poll::Ready(Some(Ok(Frame::data(data))));
        }
        match std::mem::replace(&mut queue.end, End::Done) {
            End::Done => Poll::Ready(None),
            End::Trailers(trailers) => Poll::Ready(Some(Ok(Frame::trailers(trailers)))),
            End::Failed(error) => {
                // A body that failed must never look whole to a second poll.
                queue.end = End::Failed(Reason::CANCEL.into());
                Poll::Ready(Some(Err(error)))
            }
            End::NotYet => {
                queue.end = End::NotYet;
                queue.reader = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }

    pub(super) fn is_end_stream(&self) -> bool {
        let queue = self.queue.lock();
        queue.charge.bytes() == 0 && matches!(queue.end, End::Done)
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        let mut queue = self.queue.lock();
        queue.is_abandoned = true;
        while queue.pop().is_some() {}
    }
}

impl Pump {
    /// Runs until the body ends. Once the reader has gone, it drops what comes for `linger` more.
    pub(crate) async fn run(mut self, linger: Duration) {
        let abandoned = self.abandoned.clone();
        if abandoned.run_until_cancelled(self.fill()).await.is_none() && !linger.is_zero() {
            let _ = tokio::time::timeout(linger, self.fill()).await;
        }
    }

    async fn fill(&mut self) {
        let end = loop {
            match self.stream.data().await {
                Some(Ok(data)) => self.queue.lock().push(data, self.stream.is_end_stream()),
                Some(Err(error)) => break End::Failed(error),
                None => match self.stream.trailers().await {
                    Ok(trailers) => break trailers.map_or(End::Done, End::Trailers),
                    Err(error) => break End::Failed(error),
                },
            }
        };
        self.queue.lock().finish(end);
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        self.queue.lock().finish(End::Failed(Reason::CANCEL.into()));
    }
}

impl Queue {
    fn push(&mut self, data: Bytes, is_last: bool) {
        self.charge.set(self.charge.bytes() + data.len());
        if data.len() < LARGE {
            self.tail.extend_from_slice(&data);
        }
        if data.len().max(self.tail.len()) >= LARGE && !self.tail.is_empty() {
            self.pieces.push_back(std::mem::take(&mut self.tail).freeze());
        }
        if data.len() >= LARGE {
            self.pieces.push_back(data);
        }
        while self.is_abandoned && self.pop().is_some() {}
        if is_last {
            self.end = End::Done;
        }
        self.wake_reader();
    }

    fn pop(&mut self) -> Option<Bytes> {
        let data =
            self.pieces.pop_front().unwrap_or_else(|| std::mem::take(&mut self.tail).freeze());
        if data.is_empty() {
            return None;
        }
        self.charge.set(self.charge.bytes() - data.len());
        // It fails only on a stream that is gone, which the pump finds by itself.
        let _ = self.window.release_capacity(data.len());
        Some(data)
    }

    /// The first end stands.
    fn finish(&mut self, end: End) {
        if matches!(self.end, End::NotYet) {
            self.end = end;
            self.wake_reader();
        }
    }

    fn wake_reader(&mut self) {
        if let Some(reader) = self.reader.take() {
            reader.wake();
        }
    }
}
