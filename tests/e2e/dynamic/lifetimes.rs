//! Each kind works, and after its 30 s is refused. One test, so that the waits run side by side.

use std::time::{Duration, Instant};

use super::*;

#[test]
fn every_kind_works_and_is_refused_after_30_seconds() {
    let vault = Vault::start();
    let orders = Orders::start(&vault);
    add_notes(&vault);
    let user = command("id").arg("-un").run().exits(0).trim().to_owned();
    let gate = mediator(&vault, &[TOKEN, DATABASE, PKI, &ssh_config(&user)], "30s");
    gate.write("ssh-ca", vault.read("ssh/config/ca")["public_key"].as_str().unwrap());
    let sshd = Sshd::start(&format!("TrustedUserCAKeys {}", gate.path("ssh-ca").display()));
    let pki_request = greedy_pki_request(&gate);
    let ssh_request = ssh_request(&gate, "ed25519");

    let start = Instant::now();
    let answer = gate.ask(json!({"credential": "token"}));
    assert_eq!(answer.json()["access_token"], answer.json()["data"]["token"]);
    let token = data(answer);
    let login = data(gate.ask(json!({"credential": "database"})));
    let pki = data(gate.ask(pki_request));
    gate.write("cert.pem", pki["certificate"].as_str().unwrap());
    gate.write("id-cert.pub", data(gate.ask(ssh_request))["certificate"].as_str().unwrap());
    let minted = Instant::now();

    let select = || orders.as_user(&login, "SELECT item FROM orders").run();
    let tls = || mutual_tls::call(pki["ca_chain"].as_str().unwrap(), &gate);
    let ssh = || sshd.ssh(&gate.path("id")).args(["127.0.0.1", "echo in"]).run();
    assert_eq!(read_notes(&vault, &token), 200);
    let renew = vault.curl_as(token["token"].as_str().unwrap(), "auth/token/renew-self");
    renew.json(&json!({})).send().is(403);
    assert_eq!(select().exits(0), "tea\n");
    tls().is(200);
    assert_contains(&ssh().exits(0), &["in\n"]);
    let mut open = orders.stubborn_connection(&login);

    assert_contains(&open.wait().stderr, &["terminating connection"]);
    assert!(start.elapsed() > Duration::from_secs(28), "the user ended early");
    // Certificates count in whole seconds.
    wait_until("the 30 s to pass", || minted.elapsed() > Duration::from_secs(32));
    assert_eq!(read_notes(&vault, &token), 403);
    assert_contains(&select().exits(2), &["FATAL"]);
    assert_contains(&tls().is(0).error, &["expired"]);
    assert_contains(&ssh().exits(255), &["Permission denied"]);
    wait_until("the user to be dropped", || orders.users() == 0);

    let stored = || std::fs::read_dir(gate.path("state/mediator/leases")).unwrap().count();
    wait_until("the leases to be forgotten", || stored() == 0);
    let issued = gate.events(json!({"type": "token.issued"}));
    assert_eq!(issued[1]["detail"], format!("user {}", login["username"].as_str().unwrap()));
    let said = format!("{:?}{}", gate.events(json!({})), gate.process.stderr());
    for secret in [&token["token"], &login["password"]] {
        assert!(!said.contains(secret.as_str().unwrap()));
    }
}
