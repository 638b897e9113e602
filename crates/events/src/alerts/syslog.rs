//! One attempt to send a message to a syslog server.
//!
//! Syslog has no acknowledgement, and a write succeeds even if the server has died. So each message
//! has a connection of its own: a server that closes it cleanly has read to its end.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use url::Url;

use super::receiver::{Outcome, TIMEOUT};

const TCP_PORT: u16 = 514;
const TLS_PORT: u16 = 6514;

pub(super) struct Syslog(TlsConnector);

impl Syslog {
    pub(super) fn new(
        url: &Url,
        roots: Option<Vec<CertificateDer<'static>>>,
    ) -> Result<Self, String> {
        let mut store = RootCertStore::empty();
        if url.scheme() == "tls" {
            let system = || rustls_native_certs::load_native_certs().certs;
            store.add_parsable_certificates(roots.unwrap_or_else(system));
        }
        let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .map_err(|cause| cause.to_string())?
            .with_root_certificates(store)
            .with_no_client_auth();
        Ok(Self(Arc::new(config).into()))
    }

    pub(super) async fn send(&self, url: &Url, frame: &[u8]) -> Outcome {
        match tokio::time::timeout(TIMEOUT, self.exchange(url, frame)).await {
            Ok(Ok(())) => Outcome::Delivered("it read the message".into()),
            Ok(Err(cause)) => Outcome::failed(cause),
            Err(_) => Outcome::failed("it did not read the message and close in time"),
        }
    }

    async fn exchange(&self, url: &Url, frame: &[u8]) -> io::Result<()> {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_tls = url.scheme() == "tls";
        let port = url.port().unwrap_or(if is_tls { TLS_PORT } else { TCP_PORT });
        let stream = TcpStream::connect((host, port)).await?;
        stream.set_nodelay(true)?;
        if !is_tls {
            return match write_and_close(stream, frame).await? {
                0 => Ok(()),
                _ => Err(io::Error::other("it answered, which syslog never does (check the url)")),
            };
        }
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        match write_and_close(self.0.connect(name, stream).await?, frame).await {
            // Many servers close without a TLS close_notify.
            Err(cause) if cause.kind() == ErrorKind::UnexpectedEof => Ok(()),
            ended => ended.map(drop),
        }
    }
}

/// Returns how many bytes the server sent before it closed.
async fn write_and_close(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    frame: &[u8],
) -> io::Result<u64> {
    stream.write_all(frame).await?;
    stream.shutdown().await?;
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
}
