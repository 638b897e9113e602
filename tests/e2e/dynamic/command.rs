//! What `portcullis token` prints for each kind suits that kind's own client.

use super::*;

#[test]
fn exports_and_certificates_suit_their_clients() {
    let vault = Vault::start();
    add_notes(&vault);
    let orders = Orders::start(&vault);
    let gate = mediator(&vault, &[TOKEN, PKI, DATABASE, &ssh_config("agent")], "30s");
    let token = |args: &[&str]| gate.portcullis(&["token"]).args(args).run().exits(0);

    let exports = token(&["token", "--format", "shell"]);
    let script = format!("{exports}vault read -field=text notes/today; ! vault secrets list");
    assert_contains(&vault.shell(&script).run().exits(0), &["hello", "permission denied"]);

    let script = token(&["database", "--format", "shell"]) + "printenv PGUSER PGPASSWORD";
    let printed = command("sh").args(["-ec", &script]).run().exits(0);
    let (username, password) = printed.trim().split_once('\n').unwrap();
    let user = json!({"username": username, "password": password});
    assert_contains(&orders.as_user(&user, "TABLE orders").run().exits(0), &["tea"]);

    ssh_request(&gate, "ed25519");
    gate.write("id-cert.pub", token(&["ssh", "--public-key", "id.pub"]));
    let shown = command("ssh-keygen").arg("-Lf").arg(gate.path("id-cert.pub")).run().exits(0);
    assert_contains(&shown, &["user certificate", "agent"]);

    gate.write("agent.csr", greedy_pki_request(&gate)["csr"].as_str().unwrap());
    let chain = token(&["pki", "--csr", "agent.csr"]);
    assert_eq!(chain.lines().filter(|line| *line == "-----BEGIN CERTIFICATE-----").count(), 2);
}
