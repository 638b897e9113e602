//! HTTP/1.1 requests on a connection that is kept alive.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::HOST;
use hyper::{Request, StatusCode};
use hyper_util::rt::TokioIo;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio_rustls::TlsConnector;

use crate::bodies;
use crate::tunnels::Route;

#[derive(Deserialize)]
pub(crate) struct Requests {
    over: Transport,
    target: String,
    headers: BTreeMap<String, String>,
    /// With one, the method is POST.
    body: Option<String>,
    #[serde(default)]
    answer: Answer,
    /// What a text must hold.
    #[serde(default)]
    expect: String,
    /// How often: once for each item of a batch.
    times: usize,
    /// For a server that closes after each answer, and does not say so.
    #[serde(default)]
    reconnect: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Transport {
    Tcp,
    Unix(PathBuf),
    /// TLS in a tunnel, trusting only the CA in this file.
    Tls(PathBuf),
    /// The same with no tunnel, for a reverse proxy.
    DirectTls(PathBuf),
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Answer {
    #[default]
    Text,
    Download,
    Events,
}

pub(crate) type Sender = SendRequest<String>;

impl Requests {
    pub(crate) async fn send(&self, route: &Route<'_>, kept: &mut Option<Sender>) -> Result<()> {
        let mut sender = match kept.take() {
            Some(sender) => sender,
            None => self.connect(route).await?,
        };
        let body = self.ask(route, &mut sender).await?;
        match self.answer {
            Answer::Download => bodies::check_download(body).await?,
            Answer::Events => bodies::check_events(body).await?,
            Answer::Text => {
                let body = body.collect().await?.to_bytes();
                let body = String::from_utf8_lossy(&body);
                let is_right = body.matches(&self.expect).count() >= self.times;
                ensure!(is_right, "{} got {body:.300}", self.target);
            }
        }
        if !self.reconnect {
            *kept = Some(sender);
        }
        Ok(())
    }

    /// On a connection of its own, up to the first event.
    pub(crate) async fn open_stream(&self, route: &Route<'_>) -> Result<Incoming> {
        let mut body = self.ask(route, &mut self.connect(route).await?).await?;
        bodies::check_first_event(&mut body).await?;
        Ok(body)
    }

    async fn ask(&self, route: &Route<'_>, sender: &mut Sender) -> Result<Incoming> {
        let method = if self.body.is_some() { "POST" } else { "GET" };
        let mut request =
            Request::builder().method(method).uri(&self.target).header(HOST, route.authority());
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        sender.ready().await?;
        let request = request.body(self.body.clone().unwrap_or_default())?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        if head.status != StatusCode::OK {
            let body = body.collect().await?.to_bytes();
            bail!("{} got {}: {:.300}", self.target, head.status, String::from_utf8_lossy(&body));
        }
        Ok(body)
    }

    async fn connect(&self, route: &Route<'_>) -> Result<Sender> {
        let (ca, stream) = match &self.over {
            Transport::Tcp => return start(route.dial().await?).await,
            Transport::Unix(path) => return start(UnixStream::connect(path).await?).await,
            Transport::Tls(ca) => (ca, route.open().await?),
            Transport::DirectTls(ca) => (ca, route.dial().await?),
        };
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(ca)?)?;
        let config = ClientConfig::builder_with_provider(Arc::new(default_provider()))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let connector = TlsConnector::from(Arc::new(config.with_no_client_auth()));
        start(connector.connect(route.host.to_owned().try_into()?, stream).await?).await
    }
}

async fn start(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Result<Sender> {
    let (sender, connection) = handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}
