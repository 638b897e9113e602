//! Finds out from a tunnel's first bytes what it carries.

use portcullis_config::Limits;
use portcullis_policies::Host;
use rustix::net::RecvFlags;
use tokio::io::AsyncReadExt;

use super::Client;
use super::hello::{self, Hello};
use super::tls::Wire;
use crate::account::Flow;
use crate::refusal::Refusal;
use crate::upstream::Origin;

#[derive(Debug)]
pub(super) enum Protocol {
    /// A ClientHello for the right host, or anything where the rule allows that.
    Opaque,
    /// Not TLS, so it has to be HTTP.
    Plain,
    /// The client gave up, or never meant to use it: browsers open tunnels in advance.
    Unused,
}

/// Reads into `bytes` until it is clear.
pub(super) async fn protocol(
    client: &Client,
    wire: &mut Wire,
    bytes: &mut Vec<u8>,
    flow: &Flow,
    origin: Option<&mut Origin>,
) -> Result<Protocol, Refusal> {
    if let Some(origin) = origin.filter(|_| flow.permit.checks_only_tls()) {
        flow.start_relaying(None);
        if !starts_with_tls(wire, bytes, origin).await {
            return Ok(Protocol::Opaque);
        }
    }
    read_hello(wire, bytes, &flow.permit.target().host, &client.proxy.limits()).await
}

/// Waits for either side to speak, and keeps what it says.
async fn starts_with_tls(stream: &mut Wire, bytes: &mut Vec<u8>, origin: &mut Origin) -> bool {
    if bytes.is_empty() && origin.early.is_empty() {
        let mut greeting = Vec::new();
        tokio::select! {
            _ = stream.read_buf(bytes) => {}
            _ = origin.stream.read_buf(&mut greeting) => origin.early = greeting.into(),
        }
    }
    bytes.first() == Some(&hello::HANDSHAKE)
}

async fn read_hello(
    stream: &mut Wire,
    bytes: &mut Vec<u8>,
    host: &Host,
    limits: &Limits,
) -> Result<Protocol, Refusal> {
    let limit = usize::try_from(limits.head_size.0).unwrap_or(usize::MAX);
    let reading = async {
        let mut hello = Hello::default();
        let mut fed = 0;
        loop {
            if bytes.first().is_some_and(|&first| first != hello::HANDSHAKE) {
                return Ok(Protocol::Plain);
            }
            let end = bytes.len().min(limit);
            if hello.feed(&bytes[fed..end], host)? {
                return Ok(Protocol::Opaque);
            }
            if end == limit {
                return Err(Refusal::Protocol("the TLS ClientHello is over the limit head_size"));
            }
            fed = end;
            bytes.reserve(2048);
            if stream.read_buf(bytes).await.unwrap_or(0) == 0 {
                return Ok(Protocol::Unused);
            }
        }
    };
    match tokio::time::timeout(limits.head_timeout.0, reading).await {
        Ok(protocol) => protocol,
        Err(_) if bytes.is_empty() => Ok(Protocol::Unused),
        Err(_) => {
            Err(Refusal::Protocol("the TLS ClientHello took longer than the limit head_timeout"))
        }
    }
}

/// A server that speaks first is neither TLS nor HTTP, and its client has been waiting for it.
pub(super) fn has_spoken_first(origin: &Origin) -> bool {
    if !origin.early.is_empty() {
        return true;
    }
    let mut start = [0; 5];
    let peeked =
        rustix::net::recv(&origin.stream, &mut start, RecvFlags::PEEK | RecvFlags::DONTWAIT);
    // A web server may tire of the silence first, and say so with a 408 or a TLS alert.
    peeked.is_ok_and(|(length, _)| length > 0) && start != *b"HTTP/" && start[..2] != [0x15, 0x03]
}
