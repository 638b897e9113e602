//! TLS toward an origin. Its certificate is always verified; there is no setting to say otherwise.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::Context as _;
use portcullis_events::Event;
use portcullis_files::read_certificates;
use portcullis_policies::Host;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::OriginSocket;
use crate::refusal::Refusal;

pub(super) struct TlsClient {
    /// The config's `upstream_ca`.
    file: Option<PathBuf>,
    extra_roots: RootCertStore,
    /// For HTTP/1.1 alone, and for HTTP/2 too. Made on first use, since most gates intercept no TLS.
    clients: OnceLock<Result<[Arc<ClientConfig>; 2], rustls::Error>>,
}

impl TlsClient {
    /// Gives `old` back if it trusts the same. A file that cannot be used adds to `errors`: then `old`
    /// stays if it came from that file, and else only the system's roots are trusted.
    pub(super) fn new(
        file: Option<&Path>,
        old: Option<&Arc<Self>>,
        errors: &mut Vec<anyhow::Error>,
    ) -> Arc<Self> {
        let old = old.filter(|old| old.file.as_deref() == file);
        let extra_roots = match file.map_or(Ok(RootCertStore::empty()), read_roots) {
            Ok(roots) => roots,
            Err(error) => {
                errors.push(error);
                old.map_or(RootCertStore::empty(), |old| old.extra_roots.clone())
            }
        };
        match old {
            Some(old) if old.extra_roots.roots == extra_roots.roots => old.clone(),
            _ => Arc::new(Self {
                file: file.map(Path::to_owned),
                extra_roots,
                clients: OnceLock::new(),
            }),
        }
    }

    pub(super) async fn handshake(
        &self,
        stream: OriginSocket,
        host: &Host,
        offer_h2: bool,
    ) -> Result<TlsStream<OriginSocket>, Refusal> {
        let failed = |error: &dyn Display| Refusal::Tls(error.to_string());
        let clients = self.clients.get_or_init(|| self.make_clients());
        let client = &clients.as_ref().map_err(|error| failed(error))?[usize::from(offer_h2)];
        let name =
            ServerName::try_from(host.text().into_owned()).map_err(|error| failed(&error))?;
        let connected = TlsConnector::from(client.clone()).connect(name, stream).await;
        connected.map_err(|error| match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(fault)) => {
                Refusal::Certificate(Event::untrusted(&fault.to_string()))
            }
            _ => failed(&error),
        })
    }

    fn make_clients(&self) -> Result<[Arc<ClientConfig>; 2], rustls::Error> {
        let mut roots = self.extra_roots.clone();
        let system = rustls_native_certs::load_native_certs();
        system
            .errors
            .iter()
            .for_each(|error| tracing::warn!("cannot read the system's roots: {error}"));
        roots.add_parsable_certificates(system.certs);
        let client = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
        let client = client
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok([&["http/1.1"][..], &["h2", "http/1.1"]].map(|protocols| {
            let mut client = client.clone();
            client.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
            Arc::new(client)
        }))
    }
}

fn read_roots(file: &Path) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in read_certificates(file)? {
        roots
            .add(certificate)
            .with_context(|| format!("cannot use a certificate of {}", file.display()))?;
    }
    Ok(roots)
}
