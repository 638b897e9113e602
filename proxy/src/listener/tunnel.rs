//! A granted CONNECT: see what it carries before a byte reaches the origin, then carry it.

use std::sync::Arc;

use bytes::Bytes;
use portcullis_config::Limits;
use portcullis_policies::Host;
use portcullis_service::Stream;
use rustix::net::RecvFlags;
use tokio::io::AsyncReadExt;

use crate::account::record::Passage;
use crate::exchange::{forward, relay};
use crate::listener::connection::{Client, Scope};
use crate::listener::hello::{self, Hello};
use crate::listener::intent::NOT_WEB;
use crate::listener::intercept as open;
use crate::listener::tls::Wire;
use crate::refusal::Refusal;
use crate::upstream::dial::Origin;

/// What a client began a tunnel with.
enum Opening {
    /// A ClientHello for the right host, or anything where the rule allows that.
    Opaque,
    /// Not TLS, so it has to be HTTP.
    Plain,
    /// The client gave up, or never meant to use it: browsers open tunnels in advance.
    Nothing,
}

/// With no `origin`, the tunnel's TLS is to be opened.
pub(crate) async fn carry(
    client: &Arc<Client>,
    wire: &mut Wire,
    passage: Passage,
    mut origin: Option<Origin>,
    early: Bytes,
) {
    let mut early = Vec::from(early);
    let (permit, limits) = (&passage.permit, &client.proxy.context.config.limits);
    let unchecked = match &mut origin {
        Some(origin) if permit.checks_only_tls() => {
            passage.relaying(None);
            !Box::pin(opens_with_tls(wire, &mut early, origin)).await
        }
        _ => permit.any_protocol(),
    };
    let opening = match unchecked {
        true => Ok(Opening::Opaque),
        false => Box::pin(opening(wire, &mut early, &permit.target().host, limits)).await,
    };
    match (opening, origin) {
        (Ok(Opening::Opaque), Some(origin)) => {
            passage.relaying(None);
            match wire {
                Wire::Left(bare) => {
                    relay::splice(bare, early, origin, &passage, &client.proxy.pipes).await
                }
                Wire::Right(tls) => {
                    let (from_origin, to_origin) = tokio::io::split(origin.stream);
                    let origin = tokio::io::join(
                        AsyncReadExt::chain(&*origin.early, from_origin),
                        to_origin,
                    );
                    Box::pin(relay::copy(tls, &early, origin, &passage)).await;
                }
            }
        }
        (Ok(Opening::Opaque), None) => {
            passage.inspected();
            Box::pin(open::serve(client, wire, early, passage)).await;
        }
        (Ok(Opening::Plain), origin) => {
            passage.inspected();
            if let Some(origin) = origin {
                Box::pin(forward::keep(&passage, origin)).await;
            }
            let scope = Scope::Tunnel(passage.caller(), permit.target());
            Box::pin(client.serve_http(wire, early.into(), scope)).await;
        }
        (Ok(Opening::Nothing), Some(origin))
            if !origin.early.is_empty() || has_spoken(&origin.stream) =>
        {
            passage.refuse(Refusal::Protocol(NOT_WEB));
        }
        (Ok(Opening::Nothing), _) => {}
        (Err(refusal), _) => drop(passage.refuse(refusal)),
    }
}

/// Waits for either side to speak, and keeps what it says.
async fn opens_with_tls(stream: &mut Wire, bytes: &mut Vec<u8>, origin: &mut Origin) -> bool {
    if bytes.is_empty() && origin.early.is_empty() {
        let mut greeting = Vec::new();
        tokio::select! {
            _ = stream.read_buf(bytes) => {}
            _ = origin.stream.read_buf(&mut greeting) => origin.early = greeting.into(),
        }
    }
    bytes.first() == Some(&hello::HANDSHAKE)
}

/// Reads into `bytes` until it is clear what the tunnel carries.
async fn opening(
    stream: &mut Wire,
    bytes: &mut Vec<u8>,
    host: &Host,
    limits: &Limits,
) -> Result<Opening, Refusal> {
    let limit = usize::try_from(limits.head_size.0).unwrap_or(usize::MAX);
    let reading = async {
        let (mut hello, mut fed) = (Hello::default(), 0);
        loop {
            if bytes.first().is_some_and(|&first| first != hello::HANDSHAKE) {
                return Ok(Opening::Plain);
            }
            let end = bytes.len().min(limit);
            if hello.feed(&bytes[fed..end], host)? {
                return Ok(Opening::Opaque);
            }
            if end == limit {
                return Err(Refusal::Protocol("the TLS ClientHello is over the limit head_size"));
            }
            fed = end;
            bytes.reserve(2048);
            if stream.read_buf(bytes).await.unwrap_or(0) == 0 {
                return Ok(Opening::Nothing);
            }
        }
    };
    match tokio::time::timeout(limits.head_timeout.0, reading).await {
        Ok(opening) => opening,
        Err(_) if bytes.is_empty() => Ok(Opening::Nothing),
        Err(_) => {
            Err(Refusal::Protocol("the TLS ClientHello took longer than the limit head_timeout"))
        }
    }
}

/// A server that speaks first is neither TLS nor HTTP, and its client has been waiting for it.
fn has_spoken(origin: &Stream) -> bool {
    let mut start = [0; 5];
    let peeked = rustix::net::recv(origin, &mut start, RecvFlags::PEEK | RecvFlags::DONTWAIT);
    // A web server may tire of the silence first, and say so with a 408 or a TLS alert.
    peeked.is_ok_and(|(length, _)| length > 0) && start != *b"HTTP/" && start[..2] != [0x15, 0x03]
}
