//! Tunnels whose TLS the proxy intercepts.

mod callers;
mod certificates;
mod presets;
mod protocols;
mod rules;

use std::fs;
use std::io::{Read, Write};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use hyper::body::Frame;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::harness::*;

pub const HOST: &str = "allowed.test";
pub const VERSIONS: [&str; 2] = ["--http1.1", "--http2"];
/// Makes a rule open the TLS, and refuses nothing that these tests send.
const OPEN: &str = "methods = ['GET', 'POST']\n";

/// A gate that trusts `ca` for origins, with its own CA in `ca.pem`.
pub fn setup(ca: &Ca, policy: &str) -> Setup {
    let setup = Setup::new().config(&format!("proxy.upstream_ca = {:?}", ca.file())).policy(policy);
    setup.write("ca.pem", setup.portcullis(&["ca"]).run().exits(0));
    setup
}

pub fn origin(ca: &Ca) -> LiveOrigin {
    LiveOrigin::start(HOST, &ca.acceptor(HOST), true)
}

/// It trusts only the gate's CA, so any answer shows that the TLS was opened.
pub fn curl(gate: &Gate, version: &str, url: &str) -> Curl {
    gate.curl(url).args([version, "--path-as-is", "--cacert"]).args([gate.path("ca.pem")])
}

/// Writes the answer to `file` as it comes.
pub fn download(gate: &Gate, proxy: &str, version: &str, url: &str, file: &str) -> Process {
    let mut curl = command("curl");
    curl.args(["--disable", "--no-buffer", "--proxy", proxy, version, url]);
    gate.write(file, "");
    curl.arg("--cacert").arg(gate.path("ca.pem")).arg("--output").arg(gate.path(file)).start()
}

/// TLS with `HOST`, inside a tunnel.
pub fn tls<S: Read + Write>(tunnel: S, ca: &Path) -> StreamOwned<ClientConnection, S> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(ca).unwrap()).unwrap();
    let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap();
    let config = config.with_root_certificates(roots).with_no_client_auth();
    StreamOwned::new(
        ClientConnection::new(Arc::new(config), HOST.try_into().unwrap()).unwrap(),
        tunnel,
    )
}

fn grpcurl(gate: &Gate) -> Command {
    let mut grpcurl = gate.client("grpcurl");
    grpcurl.args(["-max-time", "60", "-proto", "echo.proto", "-import-path"]);
    grpcurl.arg(checkout().join("tests/e2e/intercepted")).arg("-cacert").arg(gate.path("ca.pem"));
    grpcurl
}
