//! Connects to the very addresses that were checked, racing them as RFC 8305 says.

use std::io;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::timeout;

use super::guard::CheckedAddr;

/// How long an attempt runs alone before the next address joins the race.
const HEAD_START: Duration = Duration::from_millis(250);

pub(super) async fn race<T, F>(
    addresses: &[CheckedAddr],
    connect: impl Fn(CheckedAddr) -> F,
) -> io::Result<T>
where
    F: Future<Output = io::Result<T>>,
{
    if let [only] = addresses {
        return connect(*only).await;
    }
    let mut waiting = addresses.iter();
    let mut attempts = FuturesUnordered::new();
    let mut failure = io::Error::from(io::ErrorKind::AddrNotAvailable);
    loop {
        attempts.extend(waiting.next().map(|&address| connect(address)));
        match timeout(HEAD_START, attempts.next()).await {
            Ok(Some(Ok(connected))) => return Ok(connected),
            // That a host has no IPv6 route says less than whatever IPv4 met.
            Ok(Some(Err(error))) if failure.kind() != io::ErrorKind::ConnectionRefused => {
                failure = error
            }
            Ok(None) => return Err(failure),
            Ok(Some(Err(_))) | Err(_) => {}
        }
    }
}
