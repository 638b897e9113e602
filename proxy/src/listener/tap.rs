//! A client's connection as hyper sees it, with a copy of the request head that is being read.
//!
//! hyper keeps four things to itself: the head that it could not parse, whether a timeout came in the
//! middle of one, a `Content-Length` beside `Transfer-Encoding`, and an empty path. No verdict on
//! a host rests on this copy, and hyper frames every forwarded message anew.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http::{Method, Request};
use hyper::body::{Body, Incoming};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::account::Charge;
use crate::exchange::WholeServer;

pub(super) struct Tap<'h, I> {
    pub(super) io: I,
    /// Read before the connection came to this tap.
    pub(super) unread: Bytes,
    pub(super) heads: &'h Mutex<Heads>,
}

#[derive(Default)]
pub(super) struct Heads {
    /// What has been read from the start of the next head on.
    seen: Vec<u8>,
    /// Bytes of a body, or of one chunk, that are still to come before that head.
    skip: u64,
    chunks: Option<Chunks>,
    any_request: bool,
    /// For `seen`, and for hyper's own copy.
    charge: Option<Charge>,
}

/// The place in a chunked body. This only finds its end: hyper judges it.
#[derive(Clone, Copy)]
enum Chunks {
    Size(u64),
    AfterSize(u64),
    Trailers { blank: bool },
}

/// The copy mirrors hyper's own buffer, so this is only a backstop.
const MAX_SEEN: usize = 1 << 20;

impl Heads {
    pub(super) fn charged_to(charge: Charge) -> Self {
        Self { charge: Some(charge), ..Self::default() }
    }

    /// Moves past a request that hyper has parsed, and says whether it may have given its length in two ways.
    pub(super) fn pass(&mut self, request: &mut Request<Incoming>) -> bool {
        self.any_request = true;
        let length = request.body().size_hint().exact();
        let seen = std::mem::take(&mut self.seen);
        let Some((head, rest)) = split_head(seen.trim_ascii_start())
            .filter(|(head, _)| head.starts_with(request.method().as_str().as_bytes()))
        else {
            return length.is_none();
        };
        let mut lines = head.split(|&byte| byte == b'\n');
        let url = lines.next().and_then(|line| line.split(|&byte| byte == b' ').nth(1));
        if request.method() == Method::OPTIONS
            && url.and_then(|url| url.strip_prefix(b"http://")).is_some_and(|rest| {
                request.uri().authority().is_some_and(|host| host.as_str().as_bytes() == rest)
            })
        {
            request.extensions_mut().insert(WholeServer);
        }
        self.skip = length.unwrap_or(0);
        self.chunks = length.is_none().then_some(Chunks::Size(0));
        self.read(rest);
        length.is_none()
            && lines.any(|line| {
                line.get(..15).is_some_and(|name| name.eq_ignore_ascii_case(b"content-length:"))
            })
    }

    /// As much of the next head as has come.
    pub(super) fn pending(&self) -> &[u8] {
        self.seen.trim_ascii_start()
    }

    pub(super) fn any_request(&self) -> bool {
        self.any_request
    }

    fn read(&mut self, mut bytes: &[u8]) {
        loop {
            let skipped = self.skip.min(bytes.len() as u64);
            self.skip -= skipped;
            bytes = &bytes[skipped as usize..];
            let (Some(chunks), Some((&byte, rest))) = (self.chunks, bytes.split_first()) else {
                break;
            };
            (self.chunks, self.skip) = chunks.after(byte);
            bytes = rest;
        }
        self.seen.extend_from_slice(&bytes[..bytes.len().min(MAX_SEEN - self.seen.len())]);
        if let Some(charge) = &mut self.charge {
            charge.set(2 * self.seen.len());
        }
    }
}

impl Chunks {
    /// The next place, or `None` at the body's end, and how many bytes lie before it.
    fn after(self, byte: u8) -> (Option<Self>, u64) {
        let next = match (self, byte) {
            (Self::Size(0) | Self::AfterSize(0), b'\n') => Self::Trailers { blank: true },
            (Self::Size(size) | Self::AfterSize(size), b'\n') => {
                return (Some(Self::Size(0)), size.saturating_add(2));
            }
            (Self::Size(size), _) => match char::from(byte).to_digit(16) {
                Some(digit) => Self::Size(size.saturating_mul(16).saturating_add(digit.into())),
                None => Self::AfterSize(size),
            },
            (Self::AfterSize(_), _) | (Self::Trailers { .. }, b'\r') => self,
            (Self::Trailers { blank: true }, b'\n') => return (None, 0),
            (Self::Trailers { .. }, _) => Self::Trailers { blank: byte == b'\n' },
        };
        (Some(next), 0)
    }
}

/// A head, and what follows its blank line.
fn split_head(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    memchr::memchr_iter(b'\n', bytes).find_map(|at| {
        let (head, rest) = bytes.split_at(at);
        Some((head, rest.strip_prefix(b"\n\r\n").or_else(|| rest.strip_prefix(b"\n\n"))?))
    })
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
        // Before any request, this can only be hyper's bare error, which ours replaces.
        if !self.heads.lock().any_request {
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

    /// The connection's owner closes it, after its own response to a parse error.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
