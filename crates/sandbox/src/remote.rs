//! A supervisor's socket for its user's other commands. It lies in a folder that only that user can enter.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use portcullis_api::SessionId;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{Mutex, mpsc};

use crate::channel::{Channel, EXEC, receive, send};
use crate::limits::NO_TIME_LIMIT;
use crate::publish::Published;
use crate::{Publish, RunRecord, RunState};

pub(crate) const SOCKET: &str = "private/run.sock";

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// The connection then leads to [`EXEC`].
    Exec,
    /// The run may take so much longer from now. The answer is `true`.
    Extend(Duration),
    /// The answer is the address, or why there is none.
    Publish(Publish),
}

/// Sets the time that a live run has left.
pub async fn extend(run: &RunRecord, seconds: u64) -> anyhow::Result<()> {
    let time = Duration::from_secs(seconds);
    ensure!(seconds > 0 && time <= NO_TIME_LIMIT.0, "--ttl must be from 1 second to 365 days");
    ask::<bool>(run, &Request::Extend(time)).await.map(drop)
}

/// Publishes one more port of a live run.
pub async fn publish(run: &RunRecord, publish: Publish) -> anyhow::Result<SocketAddr> {
    ask::<Result<_, String>>(run, &Request::Publish(publish)).await?.map_err(anyhow::Error::msg)
}

async fn ask<T: DeserializeOwned>(run: &RunRecord, request: &Request) -> anyhow::Result<T> {
    let mut supervisor = connect(run, request).await?;
    receive(&mut supervisor).await.with_context(|| format!("the run {} has ended", run.id))
}

pub(crate) fn find_live(id: &SessionId) -> anyhow::Result<RunRecord> {
    let run = crate::find_run(id);
    let run =
        run.with_context(|| format!("you have no run {id}; `portcullis session list` lists them"))?;
    ensure!(run.state == RunState::Running, "the run {id} has ended");
    Ok(run)
}

pub(crate) async fn connect(run: &RunRecord, request: &Request) -> anyhow::Result<UnixStream> {
    let socket: &Path = run.socket.as_deref().with_context(|| {
        format!("the run {} is still starting, or an earlier release started it", run.id)
    })?;
    let connected = UnixStream::connect(socket).await;
    let mut supervisor = connected.with_context(|| format!("cannot reach the run {}", run.id))?;
    send(&mut supervisor, request).await?;
    Ok(supervisor)
}

pub(crate) async fn serve(
    listener: UnixListener,
    channel: Channel,
    mut published: Published,
    extensions: mpsc::Sender<Duration>,
) {
    published.serve(&channel);
    let published = Arc::new(Mutex::new(published));
    loop {
        match listener.accept().await {
            Ok((client, _)) => {
                tokio::spawn(answer(
                    client,
                    channel.clone(),
                    published.clone(),
                    extensions.clone(),
                ));
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}

async fn answer(
    mut client: UnixStream,
    channel: Channel,
    published: Arc<Mutex<Published>>,
    extensions: mpsc::Sender<Duration>,
) -> anyhow::Result<()> {
    match receive(&mut client).await? {
        Request::Exec => channel.relay(client, EXEC).await,
        Request::Extend(time) => {
            extensions.send(time.min(NO_TIME_LIMIT.0)).await?;
            Ok(send(&mut client, &true).await?)
        }
        Request::Publish(publish) => {
            let mut published = published.lock().await;
            let address = published.add(publish).await.map_err(|error| format!("{error:#}"));
            published.serve(&channel);
            Ok(send(&mut client, &address).await?)
        }
    }
}
