//! The certificates on both sides.

use super::*;

#[test]
fn a_rule_that_needs_no_request_stays_a_spliced_tunnel() {
    let ca = Ca::new();
    let origin = origin(&ca);
    let gate = setup(&ca, &(origin.rule() + "upload_limit = '1 MiB'")).proxy();
    gate.curl(&origin.url("/")).trust(&ca).send().is(200);
    assert_contains(&curl(&gate, "--http2", &origin.url("/")).send().is(0).error, &["certificate"]);
}

#[test]
fn the_ca_that_the_proxy_made_is_the_one_printed_and_outlasts_a_restart() {
    let ca = Ca::new();
    let origin = origin(&ca);
    let config = format!("proxy.upstream_ca = {:?}", ca.file());
    let mut gate = Setup::new().config(&config).policy(&(origin.rule() + OPEN)).proxy();
    gate.curl(&origin.url("/")).trust(&ca).send().is(0);
    assert_contains(&gate.event(json!({"type": "egress.failed"})).to_string(), &["portcullis ca"]);

    let printed = gate.portcullis(&["ca"]).run().exits(0);
    assert!(!printed.contains("PRIVATE"));
    gate.write("ca.pem", &printed);
    curl(&gate, "--http2", &origin.url("/")).send().is(200);
    gate.restart();
    curl(&gate, "--http2", &origin.url("/")).send().is(200);
    assert_eq!(gate.portcullis(&["ca", "--json"]).run().json()["certificate"], printed);
}

#[test]
fn an_origin_with_a_bad_certificate_is_502_and_gets_no_request() {
    let ca = Ca::new();
    for tls in [ca.acceptor("other.test"), ca.expired_acceptor(HOST), Ca::new().acceptor(HOST)] {
        let origin = LiveOrigin::start(HOST, &tls, true);
        let gate = setup(&ca, &(origin.rule() + OPEN)).proxy();
        for version in VERSIONS {
            let answer = curl(&gate, version, &origin.url("/")).send().is(502);
            assert_contains(answer.header("proxy-status"), &["tls_certificate_error"]);
        }
        assert_eq!((origin.connections(), origin.requests().len()), (2, 0));
    }
}

/// A name, one too long for a common name, and an address. `fetch` must reach each once.
fn accepts_the_leaves(fetch: impl Fn(&Gate, &[LiveOrigin])) {
    let ca = Ca::new();
    let long = format!("{0}.{0}.{0}.test", "a".repeat(60));
    let origins =
        [HOST, &long, "127.0.0.1"].map(|host| LiveOrigin::start(host, &ca.acceptor(host), true));
    let gate = setup(&ca, &origins.each_ref().map(|origin| origin.rule() + OPEN).concat()).proxy();
    fetch(&gate, &origins);
    assert_eq!(origins.map(|origin| origin.requests().len()), [1; 3]);
}

#[track_caller]
fn run_script(client: &mut Command, script: &str, args: &[&str], origins: &[LiveOrigin]) {
    client.arg(checkout().join("tests/e2e/clients/scripts").join(script)).args(args);
    let printed = client.args(origins.iter().map(|origin| origin.url("/"))).run().exits(0);
    assert!(!printed.contains("failed"), "{printed}");
}

#[test]
fn python_3_13_accepts_the_leaves() {
    accepts_the_leaves(|gate, origins| {
        let mut python = gate.client("python3.13");
        run_script(
            python.env("SSL_CERT_FILE", gate.path("ca.pem")),
            "fetch.py",
            &["urllib"],
            origins,
        );
    });
}

#[test]
fn node_accepts_the_leaves() {
    accepts_the_leaves(|gate, origins| {
        let mut node = gate.client("node");
        node.env("NODE_USE_ENV_PROXY", "1").env("NODE_EXTRA_CA_CERTS", gate.path("ca.pem"));
        run_script(&mut node, "fetch.mjs", &[], origins);
    });
}

#[test]
fn java_accepts_the_leaves() {
    accepts_the_leaves(|gate, origins| {
        let mut keytool = gate.client("keytool");
        keytool.args(["-importcert", "-noprompt", "-keystore", "trust", "-storepass", "changeit"]);
        keytool.arg("-file").arg(gate.path("ca.pem")).run().exits(0);
        let mut java = gate.client("java");
        java.args([
            "-Djavax.net.ssl.trustStore=trust",
            "-Djavax.net.ssl.trustStorePassword=changeit",
        ]);
        java.args([
            "-XX:TieredStopAtLevel=1",
            "-Dhttps.proxyHost=127.0.0.1",
            "-Dhttp.nonProxyHosts=",
        ]);
        java.arg(format!("-Dhttps.proxyPort={}", gate.proxy_address().port()));
        run_script(&mut java, "Fetch.java", &["HttpClient"], origins);
    });
}

#[test]
fn go_accepts_the_leaves() {
    accepts_the_leaves(|gate, origins| {
        for origin in origins {
            // Go takes no proxy to a loopback address, so socat opens the tunnel.
            let (port, _socat) = gate.forwarder(&origin.authority());
            let mut grpcurl = grpcurl(gate);
            grpcurl.args([
                "-authority",
                &origin.authority(),
                &port.address().to_string(),
                "Echo/Chat",
            ]);
            grpcurl.run().exits(0);
        }
    });
}
