//! Vault's transit engine signs, through rotation and through outages.

use crate::harness::*;

fn signs_through_a_rotation(key_type: &str, algorithm: &str) {
    let vault = Vault::start();
    vault.write("sys/mounts/transit", json!({"type": "transit"}));
    vault.write("transit/keys/portcullis", json!({"type": key_type}));
    // The old token has to outlive the wait for the new key.
    let gate = vault
        .ready_gate(TOKEN_FILE)
        .config("credentials.billing.max_ttl = '5min'")
        .policy(&format!("{BILLING}ttl = '5min'"))
        .mediator();
    let api = Api::billing(&gate);
    let header = |token: &str| api.call(token).is(200).json()["header"].take();

    let old = gate.token();
    let old_header = header(&old);
    assert_eq!(old_header["alg"], algorithm);

    vault.write("transit/keys/portcullis/rotate", json!({}));
    // Every token on the way must verify, whichever key it names.
    wait_until("the new key to sign", || header(&gate.token())["kid"] != old_header["kid"]);
    api.call(&old).is(200);
}

#[test]
fn es256_tokens_verify_through_a_rotation() {
    signs_through_a_rotation("ecdsa-p256", "ES256");
}

#[test]
fn eddsa_tokens_verify_through_a_rotation() {
    signs_through_a_rotation("ed25519", "EdDSA");
}

#[test]
fn rs256_tokens_verify_through_a_rotation() {
    signs_through_a_rotation("rsa-2048", "RS256");
}

/// Checks the mediator during an outage, and after it.
fn survives(outage: impl FnOnce(&mut Vault), repair: impl FnOnce(&mut Vault)) {
    let mut vault = Vault::start();
    let gate = vault.ready_gate(TOKEN_FILE).mediator();
    let jwks = || gate.fetch("mediator", "/.well-known/jwks.json").is(200).json();
    gate.token();
    let keys = jwks();

    outage(&mut vault);
    let refusal = gate.ask_for_billing().is(503).json();
    assert_fields(&refusal, json!({"error": "temporarily_unavailable", "access_token": null}));
    wait_until("readiness to fail", || gate.fetch("mediator", "/readyz").status == 503);
    gate.fetch("mediator", "/healthz").is(200);
    assert_eq!(jwks(), keys);

    repair(&mut vault);
    wait_until("a token", || gate.ask_for_billing().status == 200);
    wait_until("readiness", || gate.fetch("mediator", "/readyz").status == 200);
    Api::billing(&gate).call(&gate.token()).is(200);
    assert_eq!(jwks(), keys);
}

#[test]
fn a_sealed_vault_means_503_until_it_is_unsealed() {
    survives(|vault| vault.seal(), |vault| vault.unseal());
}

#[test]
fn a_dead_vault_means_503_until_it_is_back() {
    survives(
        |vault| vault.process.kill(),
        |vault| {
            vault.restart();
            vault.unseal();
        },
    );
}

#[test]
fn a_frozen_vault_means_503_until_it_thaws() {
    survives(
        |vault| vault.process.signal(Signal::STOP),
        |vault| vault.process.signal(Signal::CONT),
    );
}

#[test]
fn a_gate_that_starts_before_vault_proxies_at_once_and_signs_later() {
    let vault = Vault::start();
    let origin = Origin::http("allowed.test");
    let setup = vault.ready_gate(APPROLE).policy(&(origin.rule() + BILLING));
    vault.seal();
    let gate = setup.serve();
    gate.get(&origin.url("/")).is(200);
    gate.ask_for_billing().is(503);

    vault.unseal();
    wait_until("a token", || gate.ask_for_billing().status == 200);
    Api::billing(&gate).call(&gate.token()).is(200);
}
