//! Two things that HTTP/1 origins do, and that a client in a plain tunnel would not mind.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// An origin may answer and close before it has read the request, so a failed write is dropped and the
/// read that follows decides. And it may end an answer by closing with no TLS `close_notify`; hyper
/// still notices a body that is shorter than its framing says.
pub(super) struct Tolerant<I>(pub(super) I);

fn or_if_closed<T>(result: io::Result<T>, value: impl FnOnce() -> T) -> Poll<io::Result<T>> {
    use ErrorKind::{BrokenPipe, ConnectionReset};
    Poll::Ready(match result {
        Err(error) if matches!(error.kind(), BrokenPipe | ConnectionReset) => Ok(value()),
        result => result,
    })
}

impl<I: AsyncRead + Unpin> AsyncRead for Tolerant<I> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Poll::Ready(match ready!(Pin::new(&mut self.0).poll_read(cx, buffer)) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(()),
            result => result,
        })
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
        let written = ready!(Pin::new(&mut self.0).poll_write_vectored(cx, slices));
        or_if_closed(written, || slices.iter().map(|slice| slice.len()).sum())
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        or_if_closed(ready!(Pin::new(&mut self.0).poll_flush(cx)), || ())
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
