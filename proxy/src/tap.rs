//! A client's connection as hyper sees it, with a copy of the request head that is being read.
//!
//! hyper keeps three things to itself that a refusal needs: the head that it could not parse, whether
//! a timeout came in the middle of one, and a `Content-Length` beside `Transfer-Encoding`. No verdict on
//! a host rests on this copy, and hyper frames every forwarded message anew.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http::Request;
use hyper::body::{Body, Incoming};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub(crate) struct Tap<'h, I> {
    pub(crate) io: I,
    /// Read before the connection came to this tap.
    pub(crate) unread: Bytes,
    pub(crate) heads: &'h Mutex<Heads>,
}

#[derive(Default)]
pub(crate) struct Heads {
    /// What has been read from the start of the next head on.
    seen: Vec<u8>,
    /// Bytes of a body that are still to come before that head.
    skip: u64,
    /// Only hyper knows where a chunked body ends. The next head is then taken to follow the answer.
    lost: bool,
    any_request: bool,
}

const MAX_SEEN: usize = 128 << 10;

impl Heads {
    /// Moves past a request that hyper has parsed, and says whether it gave its length in two ways.
    pub(crate) fn pass(&mut self, request: &Request<Incoming>) -> bool {
        self.any_request = true;
        let head = self.pending();
        let start = self.seen.len() - head.len();
        let blank =
            |at: usize| head[at..].starts_with(b"\n\r\n") || head[at..].starts_with(b"\n\n");
        let end = (0..head.len())
            .find(|&at| blank(at))
            .filter(|_| head.starts_with(request.method().as_str().as_bytes()));
        let (Some(end), Some(length)) = (end, request.body().size_hint().exact()) else {
            let is_length = |line: &[u8]| {
                line.get(..15).is_some_and(|name| name.eq_ignore_ascii_case(b"content-length:"))
            };
            let twice =
                end.is_some_and(|end| head[..end].split(|&byte| byte == b'\n').any(is_length));
            (self.seen, self.skip, self.lost) = (Vec::new(), 0, true);
            return twice;
        };
        let body = (start + end + if head[end + 1] == b'\r' { 3 } else { 2 }) as u64;
        let next = body.saturating_add(length);
        let here = next.min(self.seen.len() as u64);
        self.seen.drain(..here as usize);
        (self.skip, self.lost) = (next - here, false);
        false
    }

    /// As much of the next head as has come.
    pub(crate) fn pending(&self) -> &[u8] {
        self.seen.trim_ascii_start()
    }

    pub(crate) fn any_request(&self) -> bool {
        self.any_request
    }

    fn read(&mut self, bytes: &[u8]) {
        let skipped = self.skip.min(bytes.len() as u64);
        self.skip -= skipped;
        let bytes = &bytes[skipped as usize..];
        self.seen.extend_from_slice(&bytes[..bytes.len().min(MAX_SEEN - self.seen.len())]);
    }

    /// Whether a write goes out. Before any request, it can only be hyper's bare error, which ours replaces.
    fn write(&mut self) -> bool {
        if self.lost {
            self.seen.clear();
        }
        self.any_request
    }
}

impl<I: AsyncRead + Unpin> AsyncRead for Tap<'_, I> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        if self.unread.is_empty() {
            ready!(Pin::new(&mut self.io).poll_read(cx, buf))?;
        } else {
            let length = self.unread.len().min(buf.remaining());
            buf.put_slice(&self.unread[..length]);
            self.unread.advance(length);
        }
        self.heads.lock().read(&buf.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}

impl<I: AsyncWrite + Unpin> AsyncWrite for Tap<'_, I> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if !self.heads.lock().write() {
            return Poll::Ready(Ok(bufs.iter().map(|buf| buf.len()).sum()));
        }
        Pin::new(&mut self.io).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    /// The connection's owner closes it, after its own last word.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
