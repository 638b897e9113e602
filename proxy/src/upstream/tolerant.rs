//! Two things that HTTP/1 origins do, and that a client in a plain tunnel would not mind.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// An origin may answer and close before it has read the request, so a failed write is dropped and the
/// read that follows decides. And it may end an answer by closing with no TLS `close_notify`; hyper
/// still notices a body that is shorter than its framing says.
pub(super) struct Tolerant<I> {
    io: I,
    /// A write has taken the socket's error, so the end of what is read will look like a clean one.
    was_reset: bool,
}

impl<I> Tolerant<I> {
    pub(super) fn new(io: I) -> Self {
        Self { io, was_reset: false }
    }

    fn or_if_closed<T>(
        &mut self,
        result: io::Result<T>,
        value: impl FnOnce() -> T,
    ) -> Poll<io::Result<T>> {
        let kind = result.as_ref().err().map(io::Error::kind);
        self.was_reset |= kind == Some(ErrorKind::ConnectionReset);
        match kind {
            Some(ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => Poll::Ready(Ok(value())),
            _ => Poll::Ready(result),
        }
    }
}

impl<I: AsyncRead + Unpin> AsyncRead for Tolerant<I> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        match ready!(Pin::new(&mut self.io).poll_read(cx, buffer)) {
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => Poll::Ready(Err(error)),
            _ if self.was_reset && buffer.filled().len() == before => {
                Poll::Ready(Err(ErrorKind::ConnectionReset.into()))
            }
            _ => Poll::Ready(Ok(())),
        }
    }
}

impl<I: AsyncWrite + Unpin> AsyncWrite for Tolerant<I> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = ready!(Pin::new(&mut self.io).poll_write_vectored(cx, slices));
        self.or_if_closed(written, || slices.iter().map(|slice| slice.len()).sum())
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = ready!(Pin::new(&mut self.io).poll_flush(cx));
        self.or_if_closed(flushed, || ())
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
