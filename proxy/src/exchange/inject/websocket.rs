//! An origin's end of a WebSocket, with the injected secret blanked from what it says.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use portcullis_scan::Scrubber;

pub(crate) struct Scrubbed {
    origin: TokioIo<Upgraded>,
    /// `None` where nothing was injected.
    scrubber: Option<Box<Scrubber>>,
    clean: Bytes,
}

impl Scrubbed {
    pub(crate) fn new(origin: Upgraded, scrubber: Option<Scrubber>) -> Self {
        Self { origin: TokioIo::new(origin), scrubber: scrubber.map(Box::new), clean: Bytes::new() }
    }
}

impl AsyncRead for Scrubbed {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { origin, scrubber, clean } = self.get_mut();
        let Some(scrubber) = scrubber else { return Pin::new(origin).poll_read(cx, buf) };
        while clean.is_empty() {
            let mut space = [0; 8192];
            let mut piece = ReadBuf::new(&mut space);
            ready!(Pin::new(&mut *origin).poll_read(cx, &mut piece))?;
            // What is still held is part of a frame that was cut short.
            if piece.filled().is_empty() {
                break;
            }
            *clean = scrubber.push(piece.filled(), false);
        }
        buf.put_slice(&clean.split_to(clean.len().min(buf.remaining())));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Scrubbed {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.origin).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.origin).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.origin).poll_shutdown(cx)
    }
}
