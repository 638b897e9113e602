//! Connects to the very addresses that were checked, racing them as RFC 8305 says.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use portcullis_service::Stream;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::Proxy;
use crate::account::record::Passage;
use crate::refusal::Refusal;
use crate::upstream::resolver::CheckedAddr;

/// How long an attempt runs alone before the next address joins the race.
const HEAD_START: Duration = Duration::from_millis(250);

pub(crate) struct Origin {
    pub(crate) stream: Stream,
    pub(crate) address: CheckedAddr,
    /// What the origin said that was read along with a parent's answer.
    pub(crate) early: Bytes,
}

impl Proxy {
    /// A stream that leads to the target itself.
    pub(crate) async fn connect_through(&self, passage: &Passage) -> Result<Origin, Refusal> {
        let (origin, target) = (self.connect(passage).await?, passage.permit.target());
        let Some(parent) = self.parents.of(&target.host) else { return Ok(origin) };
        let limit = self.context.config.limits.connect_timeout.0;
        let asked = timeout(limit, Box::pin(parent.tunnel(origin.stream, target))).await;
        let (stream, early) =
            asked.map_err(|_| Refusal::Connect(io::ErrorKind::TimedOut.into()))??;
        Ok(Origin { stream, early, ..origin })
    }

    /// A stream to the next hop: the target, or its parent.
    pub(crate) async fn connect(&self, passage: &Passage) -> Result<Origin, Refusal> {
        let parent = self.parents.of(&passage.permit.target().host);
        let addresses = self.resolver.resolve(&passage.permit, parent).await?;
        let raced = timeout(self.context.config.limits.connect_timeout.0, race(&addresses)).await;
        let origin = raced
            .unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
            .map_err(Refusal::Connect)?;
        self.metrics.dials.inc();
        passage.connected(origin.address);
        Ok(origin)
    }
}

async fn race(addresses: &[CheckedAddr]) -> io::Result<Origin> {
    if let [only] = addresses {
        return dial(*only).await;
    }
    let mut waiting = addresses.iter();
    let mut attempts = FuturesUnordered::new();
    let mut failure = io::Error::from(io::ErrorKind::AddrNotAvailable);
    loop {
        attempts.extend(waiting.next().map(|&address| dial(address)));
        match timeout(HEAD_START, attempts.next()).await {
            Ok(Some(Ok(origin))) => return Ok(origin),
            // That a host has no IPv6 route says less than whatever IPv4 met.
            Ok(Some(Err(error))) if failure.kind() != io::ErrorKind::ConnectionRefused => {
                failure = error
            }
            Ok(None) => return Err(failure),
            Ok(Some(Err(_))) | Err(_) => {}
        }
    }
}

async fn dial(address: CheckedAddr) -> io::Result<Origin> {
    let stream = TcpStream::connect(address.socket()).await?;
    stream.set_nodelay(true)?;
    Ok(Origin { stream: Stream::Tcp(stream), address, early: Bytes::new() })
}
