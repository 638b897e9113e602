//! A TLS server that demands a client certificate.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::Arc;

use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig, ServerConnection, StreamOwned};

use crate::harness::*;

/// Calls a new server that trusts `ca`, as curl with the gate's `cert.pem` and `key.pem`.
pub(super) fn call(ca: &str, gate: &Gate) -> Response {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(ca.as_bytes()).unwrap()).unwrap();
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    gate.write("server.pem", own.cert.pem());
    let key = PrivatePkcs8KeyDer::from(own.signing_key.serialize_der());
    let provider = Arc::new(aws_lc_rs::default_provider());
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients.build().unwrap())
        .with_single_cert(vec![own.cert.der().clone()], key.into());
    let connection = ServerConnection::new(Arc::new(config.unwrap())).unwrap();

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}/", listener.local_addr().unwrap());
    let server = std::thread::spawn(move || {
        let mut tls = StreamOwned::new(connection, listener.accept().unwrap().0);
        for line in BufReader::new(&mut tls).lines() {
            if line?.is_empty() {
                break;
            }
        }
        tls.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
    });
    let mut curl = Curl::new(&url);
    for (flag, file) in [("--cacert", "server.pem"), ("--cert", "cert.pem"), ("--key", "key.pem")] {
        curl = curl.args([flag]).args([gate.path(file)]);
    }
    let mut response = curl.send();
    assert!(response.status == 200 || !response.error.contains("(58)"), "{}", response.error);
    if let Err(error) = server.join().unwrap() {
        response.error = error.to_string();
    }
    response
}
