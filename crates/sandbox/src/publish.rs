//! `--publish`: a server in the sandbox, on the host's loopback.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::channel::{Channel, MAX_STREAMS};
use crate::{Publish, print_note};

/// The rest of the channel's streams are for `exec`. More wait to be accepted.
const MAX_CONNECTIONS: usize = MAX_STREAMS as usize - 32;

/// Dropping it closes every listener.
pub(crate) struct Published {
    /// Each port inside, and where it is here.
    addresses: Vec<(u16, SocketAddr)>,
    /// Those that wait until the command starts.
    waiting: Vec<(TcpListener, u16)>,
    accepting: JoinSet<()>,
    slots: Arc<Semaphore>,
}

impl Published {
    pub(crate) async fn bind(ports: &[Publish]) -> anyhow::Result<Self> {
        let mut published = Self {
            addresses: Vec::new(),
            waiting: Vec::new(),
            accepting: JoinSet::new(),
            slots: Semaphore::new(MAX_CONNECTIONS).into(),
        };
        for &publish in ports {
            let address = published.add(publish).await?;
            print_note(format_args!("port {} inside is {address} here", publish.port));
        }
        Ok(published)
    }

    /// A port that is published already keeps its address, unless another is named.
    pub(crate) async fn add(&mut self, publish: Publish) -> anyhow::Result<SocketAddr> {
        let Publish { local, port } = publish;
        let fits = |it: &&(u16, SocketAddr)| it.0 == port && [0, it.1.port()].contains(&local);
        if let Some(&(_, address)) = self.addresses.iter().find(fits) {
            return Ok(address);
        }
        let listener =
            TcpListener::bind((Ipv4Addr::LOCALHOST, local)).await.with_context(|| {
                format!("cannot listen on 127.0.0.1:{local}; --publish 0:{port} takes a free port")
            })?;
        let address = listener.local_addr()?;
        self.addresses.push((port, address));
        self.waiting.push((listener, port));
        Ok(address)
    }

    pub(crate) fn serve(&mut self, channel: &Channel) {
        for (listener, port) in self.waiting.drain(..) {
            self.accepting.spawn(accept(listener, port, channel.clone(), self.slots.clone()));
        }
    }
}

async fn accept(listener: TcpListener, port: u16, channel: Channel, slots: Arc<Semaphore>) {
    loop {
        let Ok((client, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let Ok(slot) = slots.clone().acquire_owned().await else { return };
        let channel = channel.clone();
        tokio::spawn(async move {
            let _ = client.set_nodelay(true);
            let _ = channel.relay(client, &format!("localhost:{port}")).await;
            drop(slot);
        });
    }
}
