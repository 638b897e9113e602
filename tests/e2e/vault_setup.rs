//! `vault-setup` makes all that the mediator needs, and nothing more.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::harness::*;

#[test]
fn the_printed_commands_change_nothing_until_they_are_run() {
    for login in [TOKEN_FILE, APPROLE] {
        let vault = Vault::start();
        let setup = vault.gate(login);
        let printed = setup.portcullis(&["vault-setup"]).run();
        printed.exits(0);
        assert_eq!(vault.read("sys/mounts")["transit/"], Value::Null);

        vault.shell(&printed.stdout).current_dir(setup.path("")).run().exits(0);
        setup.mediator().token();
    }
}

#[test]
fn applying_twice_keeps_the_key_and_the_login() {
    for (login, secret) in [(TOKEN_FILE, "vault-token"), (APPROLE, "secret-id")] {
        let vault = Vault::start();
        let mut gate = vault.ready_gate(login).mediator();
        let keys = vault.read("transit/keys/portcullis");
        let first = gate.read(secret);
        assert_eq!(fs::metadata(gate.path(secret)).unwrap().permissions().mode() & 0o077, 0);

        let printed = vault.setup_command(&gate).run().exits(0);
        assert!(!printed.contains(gate.read(secret).trim()));
        assert_eq!(vault.read("transit/keys/portcullis"), keys);
        assert!(gate.read(secret) == first, "a second login was made");
        gate.token();
        gate.restart();
        gate.token();
    }
}

#[test]
fn the_mediators_token_can_sign_and_do_little_else() {
    let vault = Vault::start();
    let token = vault.ready_gate(TOKEN_FILE).read("vault-token");
    vault.write("transit/keys/other", json!({"type": "ed25519"}));
    let post = |path| vault.curl_as(&token, path).json(&json!({"input": "aGk="})).send().status;
    let get = |path| vault.curl_as(&token, path).send().status;

    assert_eq!(post("transit/sign/portcullis"), 200);
    assert_eq!(vault.read("transit/keys/portcullis")["exportable"], false);
    for path in [
        "transit/sign/other",
        "transit/keys/portcullis/rotate",
        "transit/keys/portcullis/config",
        "auth/token/create",
        "cubbyhole/note",
    ] {
        assert_eq!(post(path), 403, "{path}");
    }
    for path in ["transit/export/signing-key/portcullis", "transit/keys/other", "sys/mounts"] {
        assert_eq!(get(path), 403, "{path}");
    }
}

#[test]
fn applying_without_an_administrators_token_says_what_is_missing() {
    let setup = Setup::new().config(&format!(
        "[vault]\naddress = 'http://{}'\nsigning_key = 'transit/portcullis'\n{TOKEN_FILE}",
        Port::reserve().address()
    ));
    let mut apply = setup.portcullis(&["vault-setup", "--apply"]);
    assert_contains(&apply.env("HOME", setup.path("")).run().exits(2), &["VAULT_TOKEN"]);
    assert!(!setup.path("vault-token").exists());
}

#[test]
fn applying_names_the_rights_that_it_takes_from_a_gate_with_the_same_key() {
    let vault = Vault::start();
    let credential =
        "[credentials.key]\nkind = 'kv'\npath = 'secret/key'\nfield = 'key'\nheader = 'x-key'";
    let first = vault.gate(TOKEN_FILE).config(credential);
    let apply = |setup: &Setup| vault.setup_command(setup).run().exits(0);
    assert!(!apply(&first).contains("loses"));
    assert_contains(&apply(&vault.gate(TOKEN_FILE)), &["signing_key loses secret/data/key)"]);
    assert!(!apply(&first).contains("loses"));

    let steps = vault.setup_command(&vault.gate(TOKEN_FILE)).arg("--json").run().json();
    let lost =
        json!({"what": "ACL policy portcullis", "changed": true, "lost": ["secret/data/key"]});
    assert_eq!(steps["steps"][2], lost);
}

#[test]
fn an_apply_that_fails_says_what_it_has_made() {
    let vault = Vault::start();
    let setup = vault.gate(TOKEN_FILE);
    fs::create_dir(setup.path("vault-token")).unwrap();
    let fail = || vault.setup_command(&setup).run().exits(2);
    assert_contains(&fail(), &["made transit mount transit/", "ACL policy", "vault-token"]);
    assert!(!fail().contains("made"));
}
