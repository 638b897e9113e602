//! One query over UDP, on one socket and with no task. hickory makes the query and checks the response.
//!
//! With its own sockets it would open another for each resend, and would not notice a closed port.

use std::io;
use std::net::SocketAddr;
use std::sync::OnceLock;
use std::task::{Context, Poll};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::{
    DnsUdpSocket, RuntimeProvider, TokioHandle, TokioRuntimeProvider, TokioTime,
};
use hickory_resolver::net::udp::UdpClientStream;
use hickory_resolver::net::xfer::{DnsRequestSender, FirstAnswer};
use hickory_resolver::proto::op::{DnsRequest, DnsResponse};
use tokio::net::UdpSocket;
use tokio::time::timeout;

/// Doubles with each resend.
const RESEND_AFTER: Duration = Duration::from_millis(400);

pub(super) async fn exchange(
    server: SocketAddr,
    request: DnsRequest,
    limit: Duration,
) -> Result<DnsResponse, NetError> {
    let builder = UdpClientStream::builder(server, Runtime::default());
    // The count includes the first try.
    let mut client = builder.with_timeout(Some(limit)).with_max_retries(1).build();
    client.send_message(request).first_answer().await
}

/// Tokio's, but for its UDP sockets.
#[derive(Clone, Default)]
struct Runtime(TokioRuntimeProvider);

struct ConnectedSocket {
    socket: UdpSocket,
    query: OnceLock<Vec<u8>>,
}

impl RuntimeProvider for Runtime {
    type Handle = TokioHandle;
    type Timer = TokioTime;
    type Udp = ConnectedSocket;
    type Tcp = <TokioRuntimeProvider as RuntimeProvider>::Tcp;

    fn create_handle(&self) -> Self::Handle {
        self.0.create_handle()
    }

    fn connect_tcp(
        &self,
        server: SocketAddr,
        local: Option<SocketAddr>,
        limit: Option<Duration>,
    ) -> BoxFuture<'static, io::Result<Self::Tcp>> {
        self.0.connect_tcp(server, local, limit)
    }

    fn bind_udp(
        &self,
        local: SocketAddr,
        server: SocketAddr,
    ) -> BoxFuture<'static, io::Result<Self::Udp>> {
        Box::pin(async move {
            let socket = UdpSocket::bind(local).await?;
            socket.connect(server).await?;
            Ok(ConnectedSocket { socket, query: OnceLock::new() })
        })
    }
}

#[async_trait]
impl DnsUdpSocket for ConnectedSocket {
    type Time = TokioTime;

    fn poll_recv_from(
        &self,
        context: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<(usize, SocketAddr)>> {
        DnsUdpSocket::poll_recv_from(&self.socket, context, buffer)
    }

    /// Unlike polling, tokio's `recv_from` also wakes for an error.
    async fn recv_from(&self, buffer: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        let mut wait = RESEND_AFTER;
        loop {
            if let Ok(received) = timeout(wait, self.socket.recv_from(buffer)).await {
                return received;
            }
            if let Some(query) = self.query.get() {
                self.socket.send(query).await?;
            }
            wait = wait.saturating_mul(2);
        }
    }

    fn poll_send_to(
        &self,
        context: &mut Context<'_>,
        query: &[u8],
        _: SocketAddr,
    ) -> Poll<io::Result<usize>> {
        self.query.get_or_init(|| query.to_vec());
        self.socket.poll_send(context, query)
    }
}
