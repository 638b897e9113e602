//! The relay for streams that are not bare sockets, which `splice` cannot serve.

use std::sync::atomic::Ordering::Relaxed;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio_util::io::InspectReader;

use crate::record::Flow;

/// Relays until both directions have ended, or either fails. `early` goes to the origin first.
pub(crate) async fn copy(
    client: impl AsyncRead + AsyncWrite + Unpin,
    early: &[u8],
    origin: impl AsyncRead + AsyncWrite + Unpin,
    flow: &Flow,
) {
    let (from_client, to_client) = tokio::io::split(client);
    let from_client = InspectReader::new(early.chain(from_client), |bytes| {
        flow.sent.fetch_add(bytes.len() as u64, Relaxed);
    });
    let mut origin = InspectReader::new(origin, |bytes| {
        flow.received.fetch_add(bytes.len() as u64, Relaxed);
    });
    let _ =
        tokio::io::copy_bidirectional(&mut tokio::io::join(from_client, to_client), &mut origin)
            .await;
}
