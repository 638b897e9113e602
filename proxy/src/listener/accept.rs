//! Takes connections in, as far as there are descriptors for them.

use std::sync::Arc;
use std::time::Duration;

use portcullis_service::Listener;
use rustix::net::SendFlags;
use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::Semaphore;

use crate::Proxy;
use crate::account::callers::Door;
use crate::account::record::Subject;
use crate::listener::connection::Client;

/// Connections over the limit that may wait for their client to read the refusal.
static LINGERING: Semaphore = Semaphore::const_new(16);

pub(crate) async fn serve(proxy: Arc<Proxy>, listener: Listener, door: Door) {
    let shutdown = &proxy.context.shutdown;
    let is_tls = matches!(door, Door::Tls);
    let accepting = async {
        loop {
            let (stream, peer) = listener.accept().await;
            let caller = proxy.callers.identify(&door, peer);
            match caller.account.admit() {
                Ok(place) => {
                    shutdown.spawn(Client::new(proxy.clone(), caller, place).serve(stream, is_tls))
                }
                // There is no way to answer without the handshake that it has no place for.
                Err(refusal) if is_tls => drop(caller.refuse(&Subject::default(), refusal)),
                Err(refusal) => {
                    let answer = caller.refuse(&Subject::default(), refusal).into_bytes();
                    let _ = rustix::net::send(
                        &stream,
                        &answer,
                        SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
                    );
                    if let Ok(place) = LINGERING.try_acquire() {
                        tokio::spawn(async move { (close_gently(stream).await, place) });
                    }
                }
            }
        }
    };
    shutdown.until::<()>(accepting).await;
}

/// Closing over unread bytes sends a reset, which can destroy an answer that the client has yet to read.
pub(crate) async fn close_gently(mut io: impl AsyncRead + AsyncWrite + Unpin) {
    let drain = async {
        io.shutdown().await?;
        tokio::io::copy(&mut io, &mut tokio::io::sink()).await
    };
    let _ = tokio::time::timeout(Duration::from_secs(1), drain).await;
}

/// How the process's file descriptors are shared out.
pub(crate) struct Descriptors {
    pub(crate) connections: usize,
    pub(crate) pipes: usize,
    pub(crate) idle_origins: usize,
}

impl Descriptors {
    /// A connection takes two, and so does a pipe. The rest are for logs, sinks and DNS.
    pub(crate) fn share() -> Self {
        let limit =
            getrlimit(Resource::Nofile).current.and_then(|limit| usize::try_from(limit).ok());
        let limit = limit.unwrap_or(1 << 20);
        let pipes = (limit / 128).min(256);
        let idle_origins = limit / 32;
        let rest = 40 + limit / 64 + idle_origins;
        Self {
            connections: (limit.saturating_sub(rest + 2 * pipes) / 2).max(2),
            pipes,
            idle_origins,
        }
    }
}
