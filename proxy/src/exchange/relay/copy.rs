//! The relay for streams that are not bare sockets, which `splice` cannot serve.

use std::io;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio_util::io::InspectReader;

use crate::account::Flow;
use crate::upstream::{Origin, OriginSocket};

/// [`copy`], for a tunnel that has just been connected.
pub(crate) async fn copy_tunnel(
    client: impl AsyncRead + AsyncWrite + Unpin,
    early: &[u8],
    origin: Origin,
    flow: &Flow,
) {
    let (from_origin, to_origin) = tokio::io::split(OriginSocket::for_tunnel(origin.stream, flow));
    let from_origin = AsyncReadExt::chain(&*origin.early, from_origin);
    copy(client, early, tokio::io::join(from_origin, to_origin), flow).await;
}

/// Relays until both directions have ended, or either fails. `early` goes to the origin first.
pub(crate) async fn copy(
    client: impl AsyncRead + AsyncWrite + Unpin,
    early: &[u8],
    origin: impl AsyncRead + AsyncWrite + Unpin,
    flow: &Flow,
) {
    let (from_client, to_client) = tokio::io::split(client);
    let from_client =
        Metered { reader: early.chain(from_client), flow, held: Bytes::new(), is_over: false };
    let mut origin = InspectReader::new(origin, |bytes| {
        flow.received.fetch_add(bytes.len() as u64, Relaxed);
    });
    let _ =
        tokio::io::copy_bidirectional(&mut tokio::io::join(from_client, to_client), &mut origin)
            .await;
}

/// Gives what fits the upload limit, and then fails.
struct Metered<'p, R> {
    reader: R,
    flow: &'p Flow,
    /// Read and charged, and waiting for the charge to be stored.
    held: Bytes,
    is_over: bool,
}

impl<R: AsyncRead + Unpin> AsyncRead for Metered<'_, R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.held.is_empty() && !self.is_over {
            let before = buffer.filled().len();
            ready!(Pin::new(&mut self.reader).poll_read(cx, buffer))?;
            let read = buffer.filled().len() - before;
            let fitting = self.flow.charge_up_to(read);
            self.is_over = fitting < read;
            if read == 0 || (!self.is_over && !self.flow.is_metered()) {
                return Poll::Ready(Ok(()));
            }
            self.held = Bytes::copy_from_slice(&buffer.filled()[before..before + fitting]);
            buffer.set_filled(before);
        }
        if self.held.is_empty() {
            return Poll::Ready(Err(io::ErrorKind::QuotaExceeded.into()));
        }
        ready!(self.flow.poll_may_send(cx))?;
        let length = self.held.len().min(buffer.remaining());
        buffer.put_slice(&self.held.split_to(length));
        Poll::Ready(Ok(()))
    }
}
