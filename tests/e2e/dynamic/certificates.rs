//! A certificate has the caller's key, and nothing else that the caller chose.

use super::*;

#[test]
fn a_csrs_names_and_extensions_never_reach_the_certificate() {
    let vault = Vault::start();
    let gate = mediator(&vault, &[PKI], "30s");
    let issued = data(gate.ask(greedy_pki_request(&gate)));
    gate.write("cert.pem", issued["certificate"].as_str().unwrap());
    let mut openssl = command("openssl");
    let shown = openssl.args(["x509", "-noout", "-text", "-in"]).arg(gate.path("cert.pem"));
    let shown = shown.run().exits(0).replace(" = ", "=");
    let names = ["Subject: CN=agent\n", "DNS:agent.test", "URI:spiffe://test/agent", "Client Auth"];
    assert_contains(&shown, &names);
    for asked in ["admin", "CA:TRUE", "Server Auth"] {
        assert!(!shown.contains(asked), "{shown}");
    }
}

#[test]
fn every_usual_ssh_key_is_certified_for_the_configs_principals() {
    let vault = Vault::start();
    let gate = mediator(&vault, &[&ssh_config("deploy")], "30s");
    for key_type in ["ed25519", "ecdsa", "rsa"] {
        let issued = data(gate.ask(ssh_request(&gate, key_type)));
        gate.write("id-cert.pub", issued["certificate"].as_str().unwrap());
        let shown = command("ssh-keygen").arg("-Lf").arg(gate.path("id-cert.pub")).run().exits(0);
        let shown = shown.split_whitespace().collect::<Vec<_>>().join(" ");
        assert_contains(&shown, &["Principals: deploy Critical", "Extensions: (none)"]);
        gate.ask(json!({"credential": "ssh", "public_key": issued["certificate"]})).is(400);
        std::fs::remove_file(gate.path("id")).unwrap();
    }
}

#[test]
fn a_missing_misplaced_or_broken_field_is_a_400() {
    let vault = Vault::start();
    let gate = mediator(&vault, &[TOKEN, PKI, &ssh_config("deploy")], "30s");
    let csr = greedy_pki_request(&gate)["csr"].take();
    let key = ssh_request(&gate, "ed25519")["public_key"].take();
    for (request, why) in [
        (json!({"credential": "pki"}), "needs csr"),
        (json!({"credential": "ssh"}), "needs public_key"),
        (json!({"credential": "token", "csr": csr}), "takes no csr"),
        (json!({"credential": "pki", "csr": csr, "public_key": key}), "takes no public_key"),
        (json!({"credential": "pki", "csr": csr, "common_name": "admin"}), "common_name"),
        (json!({"credential": "pki", "csr": "hello"}), "not PEM"),
        (json!({"credential": "pki", "csr": gate.read("key.pem")}), "not a certificate request"),
        (json!({"credential": "ssh", "public_key": "ssh-ed25519 AAAA"}), ".pub file"),
        (json!({"credential": "token", "method": "GET", "url": "https://a.test/"}), "method"),
    ] {
        assert_contains(&gate.ask(request).is(400).body, &["invalid_request", why]);
    }
}
