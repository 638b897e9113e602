//! The servers behind the proxy.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Incoming;
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream, UdpSocket};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use crate::{bodies, dns, loopback};

/// A connection to it ends every stream that is held.
pub(crate) const WAKE_PORT: u16 = 2000;
pub(crate) const BULK_BYTES: usize = 1 << 30;
pub(crate) static BULK_PIECE: [u8; 1 << 20] = [b'x'; 1 << 20];
const PAGE: &str =
    r#"{"from":"the origin","items":[1,2,3],"text":"An answer of an API, and a short one."}"#;

#[derive(Deserialize)]
pub(crate) struct Origins {
    echo: u16,
    bulk: u16,
    http: u16,
    https: u16,
    /// The same, on a preset's port.
    model: u16,
    certificate: PathBuf,
    private_key: PathBuf,
    /// The HTTPS origin answers 401 unless this is the only `x-api-key`.
    api_key: Arc<str>,
}

impl Origins {
    pub(crate) async fn serve(self) -> Result<()> {
        let config = ServerConfig::builder_with_provider(Arc::new(default_provider()))
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(
                vec![CertificateDer::from_pem_file(&self.certificate)?],
                PrivateKeyDer::from_pem_file(&self.private_key)?,
            )?;
        let acceptor = TlsAcceptor::from(Arc::new(config));
        let wake = watch::Sender::new(());
        let https = |stream| {
            let handshake = acceptor.accept(stream);
            let api_key = self.api_key.clone();
            let wake = wake.clone();
            async move { http(handshake.await?, Some(api_key), wake).await }
        };
        tokio::try_join!(
            dns::serve(UdpSocket::bind(loopback(53)).await?),
            listen(self.echo, echo),
            listen(self.bulk, bulk),
            listen(self.http, |stream| http(stream, None, wake.clone())),
            listen(self.model, https),
            listen(WAKE_PORT, |_| {
                wake.send_replace(());
                async { Ok(()) }
            }),
            listen(self.https, https),
        )?;
        Ok(())
    }
}

async fn listen<F>(port: u16, serve: impl Fn(TcpStream) -> F) -> Result<()>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let socket = TcpSocket::new_v4()?;
    socket.bind(loopback(port))?;
    let listener = socket.listen(4096)?;
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        // A failure shows at the caller, which checks every answer.
        tokio::spawn(serve(stream));
    }
}

async fn echo(mut stream: TcpStream) -> Result<()> {
    let mut buffer = [0; 2048];
    while let length @ 1.. = stream.read(&mut buffer).await? {
        stream.write_all(&buffer[..length]).await?;
    }
    Ok(())
}

async fn bulk(mut stream: TcpStream) -> Result<()> {
    stream.read_u8().await?;
    for _ in 0..BULK_BYTES / BULK_PIECE.len() {
        stream.write_all(&BULK_PIECE).await?;
    }
    Ok(())
}

async fn http(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    api_key: Option<Arc<str>>,
    wake: watch::Sender<()>,
) -> Result<()> {
    let answer = async |request: Request<Incoming>| {
        let (head, body) = request.into_parts();
        body.collect().await?;
        let response = Response::builder();
        let events = || Response::builder().header(CONTENT_TYPE, "text/event-stream");
        let page = || Either::Left(Full::new(Bytes::from_static(PAGE.as_bytes())));
        let has_key = head.headers.get_all("x-api-key").iter().eq(api_key.as_deref());
        anyhow::Ok(match head.uri.path() {
            _ if !has_key => response.status(StatusCode::UNAUTHORIZED).body(page()),
            "/download" => response
                .header(CONTENT_LENGTH, bodies::DOWNLOAD_BYTES)
                .body(Either::Right(bodies::download())),
            "/v1/messages" if head.headers.contains_key("x-hold") => {
                events().body(Either::Right(bodies::held_events(wake.subscribe())))
            }
            "/v1/messages" => events().body(Either::Right(bodies::events())),
            _ => response.body(page()),
        }?)
    };
    Ok(http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(answer)).await?)
}
