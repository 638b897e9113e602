//! The product's whole promise at once: the binary, Vault under the least ACL, curl, a TLS origin.

use std::time::{Duration, Instant};

use crate::harness::*;

#[test]
fn a_sandbox_reaches_only_its_host_and_its_token_dies_in_30_seconds() {
    let vault = Vault::start();
    let soc = Soc::start();
    let ca = Ca::new();
    let origin = Origin::https("allowed.test", &ca);
    let policy = origin.rule() + BILLING;
    let gate = vault.ready_gate(TOKEN_FILE).policy(&policy).alerts_to(&soc).serve();
    let sandbox =
        |url: &str| Curl::new(url).env("HTTPS_PROXY", &gate.proxy_url()).trust(&ca).send();

    // The refused host: 403, no DNS query, and an alert that the standard library verifies.
    sandbox("https://attacker.example/").is(403);
    let delivery = soc.delivery(json!({"type": "egress.denied"}));
    assert_fields(
        &verify_webhook(Soc::SECRET, &delivery).expect("a valid signature"),
        json!({"host": "attacker.example", "port": 443, "reason": "host_not_allowed"}),
    );

    // The allowed host answers. Its query also shows that this DNS server is the one in use.
    assert_eq!(sandbox(&origin.url("/v1/models")).is(200).body, "hello");
    assert_eq!(origin.requests()[0].uri(), "/v1/models");
    let mut asked = gate.dns.asked();
    asked.dedup();
    assert_eq!(asked, ["allowed.test"]);

    // A token works at its API.
    let api = Api::billing(&gate);
    let token = gate.token();
    let issued = Instant::now();
    assert_eq!(api.call(&token).is(200).json()["claims"]["scope"], "invoices:read");

    // A wider one is never issued.
    for scope in ["invoices:write", "invoices:read invoices:write", "invoices:*", "invoices"] {
        let refusal = gate.ask(json!({"credential": "billing", "scope": scope})).is(400).json();
        assert_fields(&refusal, json!({"error": "invalid_scope", "access_token": null}));
    }
    assert_eq!(gate.events(json!({"type": "token.issued"})).len(), 1);
    soc.alert(json!({"type": "token.denied", "reason": "scope_not_granted"}));

    // Here the time that passes is the condition.
    std::thread::sleep(Duration::from_secs(31).saturating_sub(issued.elapsed()));
    assert_eq!(api.call(&token).is(401).json()["error"], "ExpiredSignatureError");
    api.call(&gate.token()).is(200);
}
