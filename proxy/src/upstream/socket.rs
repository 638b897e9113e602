//! A socket toward an origin, whose unsent bytes never outlive their owner.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use portcullis_service::Stream;
use rustix::event::{PollFd, PollFlags, Timespec};
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::account::Flow;

/// What the kernel may hold that it has not begun to send. Its default is several MiB.
const MAX_UNSENT: u32 = 128 << 10;

/// The kernel goes on sending for a socket that is closed. So this one is reset when it is dropped,
/// unless it was shut down, which waits until all has been sent.
pub(crate) struct OriginSocket {
    pub(crate) stream: Stream,
    has_sent_all: bool,
    /// Last, so that it is dropped once the socket is closed.
    _counted: TaskTrackerToken,
}

impl OriginSocket {
    pub(crate) fn new(stream: Stream, flow: &Flow) -> Self {
        let _ = SockRef::from(&stream).set_tcp_notsent_lowat(MAX_UNSENT);
        Self { stream, has_sent_all: false, _counted: flow.caller().account.origin_sockets.token() }
    }

    /// For a socket that has been given so little that the origin's first window took it all.
    pub(crate) fn assume_sent(&mut self) {
        self.has_sent_all = true;
    }

    /// Waits until the kernel has sent every byte.
    pub(crate) fn poll_sent(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.has_sent_all {
            // It is now writable only while nothing is unsent.
            SockRef::from(&self.stream).set_tcp_notsent_lowat(1)?;
            ready!(self.stream.poll_write_ready(cx))?;
            let ask = || {
                let mut asked = [PollFd::new(&self.stream, PollFlags::OUT)];
                match rustix::event::poll(&mut asked, Some(&Timespec::default()))? {
                    0 => Err(ErrorKind::WouldBlock.into()),
                    _ => Ok(()),
                }
            };
            match self.stream.try_io(Interest::WRITABLE, ask) {
                Ok(()) => self.has_sent_all = true,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(error) => return Poll::Ready(Err(error)),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl Drop for OriginSocket {
    fn drop(&mut self) {
        if !self.has_sent_all {
            let _ = SockRef::from(&self.stream).set_linger(Some(Duration::ZERO));
        }
    }
}

impl AsyncRead for OriginSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for OriginSocket {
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
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_sent(cx))?;
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
