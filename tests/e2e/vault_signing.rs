//! Vault's transit engine signs, through rotation and through outages.

use base64::prelude::{BASE64_STANDARD, Engine};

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

/// Rotates the key, as if ten minutes ago: Vault restores a backup whose dates have been changed.
fn rotate_in_the_past(vault: &Vault) {
    let key = "transit/keys/portcullis";
    vault.write(&format!("{key}/rotate"), json!({}));
    let exportable = json!({"exportable": true, "allow_plaintext_backup": true});
    vault.write(&format!("{key}/config"), exportable);
    let backup = vault.read("transit/backup/portcullis")["backup"].take();
    let backup = BASE64_STANDARD.decode(backup.as_str().unwrap()).unwrap();
    let mut backup: Value = serde_json::from_slice(&backup).unwrap();
    let then = jiff::Timestamp::now() - jiff::SignedDuration::from_mins(10);
    for version in backup["policy"]["keys"].as_object_mut().unwrap().values_mut() {
        version["time"] = json!(then.to_string());
    }
    let backup = BASE64_STANDARD.encode(backup.to_string());
    vault.write("transit/restore/portcullis", json!({"backup": backup, "force": true}));
}

#[test]
fn an_old_key_is_published_while_its_tokens_live_however_max_ttl_changes() {
    let vault = Vault::start();
    vault.write("sys/mounts/transit", json!({"type": "transit"}));
    // The backups of the other types hold numbers that are too large for a `Value`.
    vault.write("transit/keys/portcullis", json!({"type": "ed25519"}));
    let setup = vault.ready_gate(TOKEN_FILE).config("credentials.billing.max_ttl = '30s'");
    rotate_in_the_past(&vault);
    let mut gate = setup.mediator();
    let published = |gate: &Gate| {
        let jwks = gate.fetch("mediator", "/.well-known/jwks.json").is(200).json();
        jwks["keys"].as_array().unwrap().len()
    };
    assert_eq!(published(&gate), 1);

    let short = gate.read("portcullis.toml");
    gate.write("portcullis.toml", short.replace("30s", "1h"));
    gate.write("policy.toml", format!("{BILLING}ttl = '1h'"));
    wait_until("a long token", || gate.ask_for_billing().json()["expires_in"] == 3600);
    wait_until("the longer retention", || published(&gate) == 2);
    let long = gate.token();

    rotate_in_the_past(&vault);
    gate.write("policy.toml", BILLING);
    gate.write("portcullis.toml", short);
    gate.restart();
    Api::billing(&gate).call(&long).is(200);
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
