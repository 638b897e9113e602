//! Roles that would let a credential outlive its limit: it is shortened, or revoked and refused.

use super::*;

#[test]
fn a_lax_token_role_gives_30_seconds_or_nothing() {
    let vault = Vault::start();
    add_notes(&vault);
    let gate = mediator(&vault, &[TOKEN], "30s");
    let request = json!({"credential": "token"});
    let lax = json!({"token_explicit_max_ttl": 0, "token_period": "1h", "renewable": true,
        "token_no_default_policy": false, "token_type": "default-batch"});
    vault.write("auth/token/roles/agent", lax);
    let token = data(gate.ask(request.clone()))["token"].take();
    assert_fields(
        &vault.write("auth/token/lookup", json!({"token": token}))["data"],
        json!({"explicit_max_ttl": 30, "renewable": false, "type": "service", "policies": ["notes"]}),
    );

    let batch =
        json!({"token_type": "batch", "orphan": true, "renewable": false, "token_period": 0});
    vault.write("auth/token/roles/agent", batch);
    refused(&gate, request, "batch");
}

#[test]
fn a_token_with_a_further_policy_is_revoked_and_refused() {
    let vault = Vault::start();
    let gate = mediator(&vault, &[TOKEN], "30s");
    let entity = vault.read("identity/entity/id?list=true")["keys"][0].take();
    let entity = format!("identity/entity/id/{}", entity.as_str().unwrap());
    vault.write(&entity, json!({"policies": ["payroll"]}));
    let tokens = || vault.read("auth/token/accessors?list=true")["keys"].as_array().unwrap().len();
    let before = tokens();
    refused(&gate, json!({"credential": "token"}), "further policy \"payroll\"");
    gate.event(json!({"type": "token.revoked", "credential": "token"}));
    assert_eq!(tokens(), before);
}

#[test]
fn a_long_database_lease_is_shortened_or_else_revoked() {
    let vault = Vault::start();
    let orders = Orders::start(&vault);
    let gate = mediator(&vault, &[DATABASE], "30s");
    let request = json!({"credential": "database"});
    vault.write("database/roles/reader", json!({"default_ttl": "1h", "max_ttl": "24h"}));
    data(gate.ask(json!({"credential": "database", "ttl": 1})));
    wait_until("the shortened lease to end", || orders.users() == 0);

    vault.write("database/roles/reader", json!({"renew_statements": ["SELECT 1/0"]}));
    refused(&gate, request.clone(), "cannot shorten");
    gate.event(json!({"type": "token.revoked", "credential": "database"}));
    assert_eq!(orders.users(), 0);

    vault.write("database/roles/reader", json!({"revocation_statements": []}));
    refused(&gate, request, "leave connections open");
    assert!(!format!("{:?}", gate.events(json!({}))).contains("creds/reader/"));
}

#[test]
fn a_lax_certificate_role_gives_the_configs_certificate_or_nothing() {
    let vault = Vault::start();
    let gate = mediator(&vault, &[PKI, &ssh_config("deploy")], "30s");
    let pki = greedy_pki_request(&gate);
    let lax = json!({"allow_any_name": true, "allowed_uri_sans": "*", "key_type": "any", "ttl": "1h",
        "use_csr_common_name": false, "use_csr_sans": false, "server_flag": false});
    vault.write("pki/roles/agent", lax.clone());
    assert!(gate.ask(pki.clone()).is(200).json()["expires_in"].as_u64().unwrap() <= 30);
    for (setting, cause) in [
        ("use_csr_common_name", "another common name"),
        ("use_csr_sans", "other alternative names"),
        ("server_flag", "not for clients alone"),
    ] {
        let mut role = lax.clone();
        role[setting] = true.into();
        vault.write("pki/roles/agent", role);
        refused(&gate, pki.clone(), cause);
    }

    let ssh = ssh_request(&gate, "ed25519");
    let mut lax = json!({"key_type": "ca", "allow_user_certificates": true, "allowed_users": "*", "ttl": "1h"});
    vault.write("ssh/roles/agent", lax.clone());
    assert!(gate.ask(ssh.clone()).is(200).json()["expires_in"].as_u64().unwrap() <= 30);
    lax["default_extensions"] = json!({"permit-port-forwarding": ""});
    vault.write("ssh/roles/agent", lax);
    refused(&gate, ssh, "permit-port-forwarding");
}
