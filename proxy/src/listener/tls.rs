//! The TLS listener, for sandboxes that reach the proxy over a network that others share.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use anyhow::Context as _;
use portcullis_config::TlsListener;
use portcullis_service::Stream;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;

/// A client's connection. Only a bare one can be spliced.
pub(crate) type Wire = Either<Stream, Box<TlsStream<Stream>>>;

pub(crate) fn socket(wire: &Wire) -> &Stream {
    match wire {
        Either::Left(stream) => stream,
        Either::Right(tls) => tls.get_ref().0,
    }
}

/// Reads the listener's certificate and key.
pub(crate) fn server(tls: &TlsListener) -> anyhow::Result<Arc<ServerConfig>> {
    let (cert_file, key_file) = (tls.cert_file.display(), tls.key_file.display());
    let chain = read(&tls.cert_file)
        .map_err(pem::Error::Io)
        .and_then(|text| CertificateDer::pem_slice_iter(&text).collect());
    let chain: Vec<_> =
        chain.with_context(|| format!("cannot read certificates from {cert_file}"))?;
    // Not the parser's own message, which may quote a line of the key.
    let key = read(&tls.key_file).with_context(|| format!("cannot read {key_file}"))?;
    let key = PrivateKeyDer::from_pem_slice(&key)
        .ok()
        .with_context(|| format!("{key_file} holds no PEM private key"))?;
    let mut server = server_with(chain, key)
        .with_context(|| format!("cannot use {cert_file} with {key_file}"))?;
    server.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(server))
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    portcullis_files::open_file(path)?.read_to_end(&mut bytes).map(|_| bytes)
}

pub(crate) fn server_with(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<ServerConfig, rustls::Error> {
    let server = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
    server.with_safe_default_protocol_versions()?.with_no_client_auth().with_single_cert(chain, key)
}
