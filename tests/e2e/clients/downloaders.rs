use super::*;

/// `trust` is the program's flag for a CA file, and `refusal` is how it reports a 403.
fn downloads(program: &str, args: &[&str], trust: &str, refusal: &str) {
    with_and_without_tls(|ca| {
        let origin = FileOrigin::start(ALLOWED, ca);
        let content = "0123456789".repeat(100_000);
        origin.put("/file", content.clone());
        let gate = Setup::new().policy(&origin.rule()).proxy();
        let download = |url: &str| {
            let mut client = gate.client(program);
            client.args(args);
            if let Some(ca) = ca {
                client.arg(trust).arg(ca.file());
            }
            client.arg(url).run()
        };

        let allowed = download(&origin.url("/file"));
        allowed.exits(0);
        assert!(allowed.stdout == content, "{} bytes came, and they differ", allowed.stdout.len());
        let refused = download(&denied(&origin.url("/file")));
        assert_ne!(refused.code, Some(0));
        assert_contains(&refused.stderr, &[refusal]);
        assert_eq!(origin.requests().len(), 1);
        assert_audited(&gate, origin.port());
    });
}

#[test]
fn curl_downloads() {
    downloads("curl", &["--disable", "--fail", "--no-progress-meter"], "--cacert", "403");
}

#[test]
fn wget_downloads() {
    let args = ["--no-config", "--no-verbose", "--tries=1", "--output-document=-"];
    downloads("wget", &args, "--ca-certificate", "Forbidden");
}
