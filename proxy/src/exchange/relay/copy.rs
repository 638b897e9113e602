//! The relay for streams that are not bare sockets, which `splice` cannot serve.

use std::io;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio_util::io::InspectReader;

use crate::account::Flow;

/// Relays until both directions have ended, or either fails. `early` goes to the origin first.
pub(crate) async fn copy(
    client: impl AsyncRead + AsyncWrite + Unpin,
    early: &[u8],
    origin: impl AsyncRead + AsyncWrite + Unpin,
    flow: &Flow,
) {
    let (from_client, to_client) = tokio::io::split(client);
    let from_client = Metered { reader: early.chain(from_client), flow, is_over: false };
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
    is_over: bool,
}

impl<R: AsyncRead + Unpin> AsyncRead for Metered<'_, R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !self.is_over {
            let before = buffer.filled().len();
            ready!(Pin::new(&mut self.reader).poll_read(cx, buffer))?;
            let read = buffer.filled().len() - before;
            let fitting = self.flow.charge_up_to(read);
            buffer.set_filled(before + fitting);
            self.is_over = fitting < read;
            if fitting > 0 || read == 0 {
                return Poll::Ready(Ok(()));
            }
        }
        Poll::Ready(Err(io::ErrorKind::QuotaExceeded.into()))
    }
}
