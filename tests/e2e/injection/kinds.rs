//! Each kind of credential, its rotation, and its absence.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::*;

/// The origin keeps accepting the old key, so only time can make the proxy drop it.
fn assert_rotates(gate: &Gate, origin: &LiveOrigin, rotate: impl FnOnce()) {
    let sent = || {
        curl(gate, "--http2", &origin.url("/")).send().is(200);
        last(origin, "x-key")
    };
    assert_eq!(sent(), [format!("Token {KEY}")]);
    rotate();
    wait_until("the new key", || sent() == [format!("Token {NEXT_KEY}")]);
    let issued = gate.events(json!({"type": "token.issued", "credential": "api", "host": HOST}));
    assert_eq!(issued.len(), 2, "one answer serves many requests");
}

const TOKEN: &str = "header = 'x-key'\nformat = 'Token {}'";

#[test]
fn a_kv_secret_rotates_with_no_restart() {
    let vault = Vault::start();
    let ca = Ca::new();
    let origin = origin(&ca);
    let gate = with_kv(&vault, &ca, TOKEN, &(origin.rule() + INJECT)).serve();
    assert_rotates(&gate, &origin, || {
        vault.write("secret/data/api", json!({"data": {"api_key": NEXT_KEY}}));
    });
}

#[test]
fn a_file_rotates_with_no_restart() {
    let ca = Ca::new();
    let origin = origin(&ca);
    let gate = with_file(&ca, TOKEN, &(origin.rule() + INJECT)).serve();
    assert_rotates(&gate, &origin, || gate.write("key", NEXT_KEY));
}

#[test]
fn a_first_version_engine_on_a_nested_mount_is_read() {
    let vault = Vault::start();
    let ca = Ca::new();
    let origin = origin(&ca);
    vault.write("sys/mounts/team/old", json!({"type": "kv"}));
    vault.write("team/old/api", json!({"key": KEY}));
    let keys = "kind = 'kv'\nmount = 'team/old'\npath = 'api'\nfield = 'key'\nkv_version = 1";
    let setup = with_credential(vault.gate(TOKEN_FILE), &ca, keys, &(origin.rule() + INJECT));
    vault.setup_command(&setup).run().exits(0);
    let gate = setup.serve();
    curl(&gate, "--http2", &origin.url("/")).send().is(200);
    assert_eq!(last(&origin, "authorization"), [format!("Bearer {KEY}")]);
}

#[test]
fn a_username_makes_it_basic() {
    let ca = Ca::new();
    let origin = origin(&ca);
    let mut gate = with_file(&ca, "username = 'robot'", &(origin.rule() + INJECT)).serve();
    let pair = STANDARD.encode(format!("robot:{KEY}"));
    let request = curl(&gate, "--http1.1", &origin.url("/")).args(["--user", "me:mine"]);
    let echo = request.args(["--data-raw", &pair]).send().is(200);
    assert_eq!(last(&origin, "authorization"), [format!("Basic {pair}")]);
    assert_eq!(echo.body, "*".repeat(pair.len()));
    assert_kept_secret(&mut gate, &pair);
}

#[test]
fn a_jwt_has_the_rules_scopes_and_needs_no_grant() {
    let ca = Ca::new();
    let origin = origin(&ca);
    let keys = format!("kind = 'jwt'\naudience = '{AUDIENCE}'");
    let policy = origin.rule() + INJECT + "scopes = ['invoices:read']\nscan = true";
    let mut gate = with_credential(Setup::new(), &ca, &keys, &policy).serve();
    let session = gate.session(json!({"id": "agent"}));
    let request = session.curl(&origin.url("/")).args(["--cacert"]).args([gate.path("ca.pem")]);
    request.send().is(200);
    let token = last(&origin, "authorization")[0].replace("Bearer ", "");
    let checked = Api::billing(&gate).call(&token).is(200).json();
    assert_fields(&checked["claims"], json!({"scope": "invoices:read", "sub": "agent"}));
    gate.ask(json!({"credential": "api"})).is(403);
    assert_kept_secret(&mut gate, &token);
}

#[test]
fn a_sealed_vault_is_503_until_it_is_unsealed() {
    let vault = Vault::start();
    let ca = Ca::new();
    let origin = origin(&ca);
    let gate = with_kv(&vault, &ca, "", &(origin.rule() + INJECT)).serve();
    let get = || curl(&gate, "--http2", &origin.url("/")).send();
    vault.seal();
    assert_contains(&get().is(503).body, &["no credential to inject"]);
    assert_eq!(origin.connections(), 0);
    gate.event(json!({"type": "token.denied", "credential": "api", "status": 503}));
    vault.unseal();
    wait_until("the credential", || get().status == 200);
}

#[test]
fn a_missing_or_unfit_file_is_503_and_the_log_says_why() {
    let ca = Ca::new();
    let origin = origin(&ca);
    for (content, why) in [(None, "cannot read"), (Some("first line\r\nx-more: 1"), "one line")] {
        let gate = with_file(&ca, "", &(origin.rule() + INJECT)).serve();
        fs::remove_file(gate.path("key")).unwrap();
        content.into_iter().for_each(|content| gate.write("key", content));
        curl(&gate, "--http1.1", &origin.url("/")).send().is(503);
        assert_contains(&gate.event(json!({"type": "token.denied"})).to_string(), &[why]);
    }
    assert_eq!(origin.connections(), 0);
}

#[test]
fn a_proxy_with_no_mediator_answers_503() {
    let ca = Ca::new();
    let origin = origin(&ca);
    let gate = with_file(&ca, "", &(origin.rule() + INJECT)).proxy();
    let answer = curl(&gate, "--http2", &origin.url("/")).send().is(503);
    assert_contains(&answer.body, &["the mediator is away"]);
    assert_eq!(origin.connections(), 0);
}
