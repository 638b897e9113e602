//! A client's side of a CONNECT tunnel.

use std::sync::Arc;

use anyhow::{Result, ensure};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::loopback;
use crate::origins::{BULK_BYTES, BULK_PIECE};

pub(crate) const MESSAGE: &[u8] = &[b'm'; 64];

pub(crate) struct Route<'a> {
    pub(crate) via: u16,
    pub(crate) host: &'a str,
    pub(crate) port: u16,
}

impl Route<'_> {
    pub(crate) fn authority(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    pub(crate) async fn dial(&self) -> Result<TcpStream> {
        let stream = TcpStream::connect(loopback(self.via)).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    pub(crate) async fn open(&self) -> Result<TcpStream> {
        let mut stream = self.dial().await?;
        let to = self.authority();
        stream.write_all(format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n\r\n").as_bytes()).await?;
        // No origin speaks first, so nothing follows the head of a 200.
        let mut head = Vec::with_capacity(512);
        while !head.ends_with(b"\r\n\r\n") {
            let open = stream.read_buf(&mut head).await? > 0;
            let allowed = head.get(8..12).is_none_or(|status| status == b" 200");
            ensure!(open && allowed, "CONNECT {to} got {:.300}", head.escape_ascii().to_string());
        }
        Ok(stream)
    }
}

pub(crate) async fn exchange(tunnel: &mut TcpStream, message: &[u8]) -> Result<()> {
    tunnel.write_all(message).await?;
    let mut echo = vec![0; message.len()];
    tunnel.read_exact(&mut echo).await?;
    ensure!(echo == message, "the echo differs");
    Ok(())
}

pub(crate) async fn download(mut tunnel: TcpStream) -> Result<()> {
    tunnel.write_u8(0).await?;
    let mut buffer = vec![0; BULK_PIECE.len()];
    let mut total = 0;
    while let length @ 1.. = tunnel.read(&mut buffer).await? {
        ensure!(buffer[..length] == BULK_PIECE[..length], "the download differs");
        total += length;
    }
    ensure!(total == BULK_BYTES, "got {total} of {BULK_BYTES} bytes");
    Ok(())
}

pub(crate) fn client_hello(host: &str) -> Result<Vec<u8>> {
    let config = ClientConfig::builder_with_provider(Arc::new(default_provider()))
        .with_safe_default_protocol_versions()?
        .with_root_certificates(RootCertStore::empty())
        .with_no_client_auth();
    let mut hello = Vec::new();
    ClientConnection::new(Arc::new(config), host.to_owned().try_into()?)?.write_tls(&mut hello)?;
    Ok(hello)
}
