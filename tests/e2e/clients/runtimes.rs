//! The HTTP libraries of Python, Node and Java.

use std::process::Command;

use super::*;

/// The client gets four URLs, and prints a line for each: the body, or "failed" and the error.
fn fetches(client: impl Fn(&Gate, &Ca) -> Command) {
    let ca = Ca::new();
    let origins = [Origin::http(ALLOWED), Origin::https(ALLOWED, &ca)];
    let gate = Setup::new().policy(&(origins[0].rule() + &origins[1].rule())).proxy();
    let urls = origins.iter().flat_map(|origin| [origin.url("/"), denied(&origin.url("/"))]);

    let run = client(&gate, &ca).args(urls).run();
    let printed = run.exits(0);
    let lines: Vec<_> = run.stdout.lines().collect();
    assert_eq!(lines.len(), 4, "{printed}");
    for (origin, lines) in origins.iter().zip(lines.chunks(2)) {
        assert_eq!(lines[0], "hello");
        assert_contains(lines[1], &["failed", "403"]);
        assert_eq!(origin.requests().len(), 1);
        assert_audited(&gate, origin.port());
    }
}

fn python(library: &str, ca_variable: &str) {
    fetches(|gate, ca| {
        let mut python = gate.client("python");
        python.env(ca_variable, ca.file()).arg(script("fetch.py")).arg(library);
        python
    });
}

fn java(class: &str) {
    fetches(|gate, ca| {
        let mut keytool = gate.client("keytool");
        keytool.args(["-importcert", "-noprompt", "-keystore", "trust", "-storepass", "changeit"]);
        keytool.arg("-file").arg(ca.file()).run().exits(0);
        let mut java = gate.client("java");
        java.arg("-XX:TieredStopAtLevel=1");
        java.args([
            "-Djavax.net.ssl.trustStore=trust",
            "-Djavax.net.ssl.trustStorePassword=changeit",
        ]);
        for scheme in ["http", "https"] {
            java.arg(format!("-D{scheme}.proxyHost=127.0.0.1"));
            java.arg(format!("-D{scheme}.proxyPort={}", gate.proxy_address().port()));
        }
        java.arg(script("Fetch.java")).arg(class);
        java
    });
}

#[test]
fn python_urllib_fetches() {
    python("urllib", "SSL_CERT_FILE");
}

#[test]
fn python_requests_fetches() {
    python("requests", "REQUESTS_CA_BUNDLE");
}

#[test]
fn python_httpx_fetches() {
    python("httpx", "SSL_CERT_FILE");
}

#[test]
fn node_fetches() {
    fetches(|gate, ca| {
        let mut node = gate.client("node");
        node.env("NODE_USE_ENV_PROXY", "1").env("NODE_EXTRA_CA_CERTS", ca.file());
        node.arg(script("fetch.mjs"));
        node
    });
}

#[test]
fn java_http_client_fetches() {
    java("HttpClient");
}

#[test]
fn java_url_connection_fetches() {
    java("URLConnection");
}
