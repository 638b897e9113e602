//! TLS toward an origin. Its certificate is always verified; there is no setting to say otherwise.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::{Context as _, ensure};
use portcullis_policies::Host;
use portcullis_service::Stream;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::refusal::Refusal;

pub(crate) struct Verifier {
    extra_roots: RootCertStore,
    /// For HTTP/1.1 alone, and for HTTP/2 too. Made on first use, since most gates open no TLS.
    clients: OnceLock<Result<[Arc<ClientConfig>; 2], rustls::Error>>,
}

impl Verifier {
    pub(crate) fn new(upstream_ca: Option<&Path>) -> anyhow::Result<Self> {
        let mut extra_roots = RootCertStore::empty();
        if let Some(file) = upstream_ca {
            let fault = || format!("cannot read certificates from {}", file.display());
            for certificate in CertificateDer::pem_file_iter(file).with_context(fault)? {
                extra_roots.add(certificate.with_context(fault)?).with_context(fault)?;
            }
            ensure!(!extra_roots.is_empty(), "{} holds no PEM certificate", file.display());
        }
        Ok(Self { extra_roots, clients: OnceLock::new() })
    }

    pub(crate) async fn handshake(
        &self,
        stream: Stream,
        host: &Host,
        offer_h2: bool,
    ) -> Result<TlsStream<Stream>, Refusal> {
        let clients = self.clients.get_or_init(|| self.make_clients());
        let client = &clients.as_ref().map_err(|error| Refusal::Tls(error.to_string()))?
            [usize::from(offer_h2)];
        let name = ServerName::try_from(host.text().into_owned())
            .map_err(|error| Refusal::Tls(error.to_string()))?;
        TlsConnector::from(client.clone()).connect(name, stream).await.map_err(|error| match error
            .get_ref()
            .and_then(|cause| cause.downcast_ref())
        {
            Some(rustls::Error::InvalidCertificate(fault)) => {
                Refusal::Certificate(portcullis_events::Event::untrusted(&fault.to_string()))
            }
            _ => Refusal::Tls(error.to_string()),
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
