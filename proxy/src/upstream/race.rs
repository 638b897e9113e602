//! Connects to the very addresses that were checked, racing them as RFC 8305 says.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::share::Share;

/// How long an attempt runs alone before the next address joins the race.
const HEAD_START: Duration = Duration::from_millis(250);
/// How long the next address waits for a slot, before it takes the oldest attempt's socket instead.
const WAIT_FOR_SLOT: Duration = Duration::from_secs(2);

/// Gives the address that won, too. One attempt uses the connection's own descriptor, and each that
/// runs beside it takes a slot of `share`.
pub(super) async fn race<A: Copy, T, F>(
    addresses: &[A],
    share: &Share,
    connect: impl Fn(A) -> F,
) -> io::Result<(A, T)>
where
    F: Future<Output = io::Result<T>>,
{
    if let [only] = addresses {
        return Ok((*only, connect(*only).await?));
    }
    let mut waiting = addresses.iter().copied().peekable();
    let mut attempts = VecDeque::new();
    let mut slots = Vec::new();
    let mut last_start = Instant::now();
    let mut failure = io::Error::from(io::ErrorKind::AddrNotAvailable);
    loop {
        if waiting.peek().is_some() && attempts.len() > slots.len() {
            match share.try_take() {
                Some(slot) => slots.push(slot),
                None if last_start.elapsed() >= WAIT_FOR_SLOT => drop(attempts.pop_front()),
                None => tracing::debug!("no slot for another connection attempt"),
            }
        }
        if attempts.len() <= slots.len()
            && let Some(address) = waiting.next()
        {
            attempts.push_back((address, Box::pin(connect(address))));
            last_start = Instant::now();
        }
        if attempts.is_empty() {
            return Err(failure);
        }
        slots.truncate(attempts.len() - 1);
        match timeout(HEAD_START, first_to_end(&mut attempts)).await {
            Ok(Ok(won)) => return Ok(won),
            // That a host has no IPv6 route says less than whatever IPv4 met.
            Ok(Err(error)) if failure.kind() != io::ErrorKind::ConnectionRefused => failure = error,
            Ok(Err(_)) | Err(_) => {}
        }
    }
}

/// Removes the attempt that it reports on.
async fn first_to_end<A: Copy, T, F>(
    attempts: &mut VecDeque<(A, Pin<Box<F>>)>,
) -> io::Result<(A, T)>
where
    F: Future<Output = io::Result<T>>,
{
    poll_fn(|context| {
        for (index, (address, attempt)) in attempts.iter_mut().enumerate() {
            if let Poll::Ready(outcome) = attempt.as_mut().poll(context) {
                let outcome = outcome.map(|connected| (*address, connected));
                attempts.remove(index);
                return Poll::Ready(outcome);
            }
        }
        Poll::Pending
    })
    .await
}

#[cfg(test)]
mod tests {
    use std::future::pending;
    use std::sync::Arc;

    use super::*;
    use crate::upstream::share::Total;

    /// An address says how its attempt goes. A success gives the count of attempts that were open.
    async fn run(addresses: &[&str], share: &Share) -> (Result<usize, io::ErrorKind>, u128) {
        let open = Arc::new(());
        let attempt = async |address: &str| {
            let _socket = open.clone();
            match address {
                "unreachable" => Err(io::ErrorKind::NetworkUnreachable.into()),
                "refused" => Err(io::ErrorKind::ConnectionRefused.into()),
                "silent" => pending().await,
                _ => Ok(Arc::strong_count(&open) - 1),
            }
        };
        let start = Instant::now();
        let outcome = race(addresses, share, attempt).await;
        (outcome.map(|won| won.1).map_err(|error| error.kind()), start.elapsed().as_millis())
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_address_costs_a_head_start_and_a_failed_one_nothing() {
        let share = Total::new(4).share();
        assert_eq!(run(&["unreachable", "good"], &share).await, (Ok(1), 0));
        assert_eq!(run(&["silent", "good"], &share).await, (Ok(2), 250));
        assert_eq!(run(&["silent", "refused", "good"], &share).await, (Ok(2), 250));
        let refused = Err(io::ErrorKind::ConnectionRefused);
        assert_eq!(run(&["refused", "unreachable"], &share).await, (refused, 0));
        assert!(share.is_unused());
    }

    #[tokio::test(start_paused = true)]
    async fn attempts_stay_within_the_share_and_still_reach_the_last_address() {
        let share = Total::new(4).share();
        let addresses = ["silent", "silent", "silent", "good"];
        assert_eq!(run(&addresses, &share).await, (Ok(2), 4250));
        let _taken = share.try_take().unwrap();
        assert_eq!(run(&addresses, &share).await, (Ok(1), 6000));
    }
}
