//! Ports on the sandbox's loopback that lead to the session's proxy socket. They decide nothing.

use std::net::Ipv4Addr;
use std::time::Duration;

use bytes::Bytes;
use http::Request;
use http::header::HOST;
use http_body_util::Empty;
use hyper_util::rt::TokioIo;
use tokio::io::copy_bidirectional_with_sizes as relay;
use tokio::net::{TcpListener, TcpStream, UnixStream};

use crate::Forward;
use crate::plan::{PROXY_PORT, SESSION};

const BUFFER: usize = 32 << 10;

pub(super) async fn start(forwards: &[Forward]) -> std::io::Result<()> {
    let forwards = forwards.iter().map(|forward| (forward.port, Some(forward.target.clone())));
    for (port, target) in forwards.chain([(PROXY_PORT, None)]) {
        tokio::spawn(serve(TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?, target));
    }
    Ok(())
}

async fn serve(listener: TcpListener, target: Option<String>) {
    loop {
        match listener.accept().await {
            Ok((client, _)) => drop(tokio::spawn(relay_connection(client, target.clone()))),
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}

/// A refused tunnel is simply closed. The summary at the end says why.
async fn relay_connection(
    mut client: TcpStream,
    target: Option<String>,
) -> anyhow::Result<(u64, u64)> {
    client.set_nodelay(true)?;
    let mut proxy = UnixStream::connect(format!("{SESSION}/proxy.sock")).await?;
    let Some(target) = target else {
        return Ok(relay(&mut client, &mut proxy, BUFFER, BUFFER).await?);
    };
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(proxy)).await?;
    tokio::spawn(connection.with_upgrades());
    let granted = sender
        .send_request(Request::connect(&target).header(HOST, &target).body(Empty::<Bytes>::new())?)
        .await?;
    Ok(relay(&mut client, &mut TokioIo::new(hyper::upgrade::on(granted).await?), BUFFER, BUFFER)
        .await?)
}
