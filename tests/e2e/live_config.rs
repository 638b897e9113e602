//! All of the config but its listeners, folders and users reloads, and each policy stands alone.

use std::io::{ErrorKind, Read, Write};

use crate::harness::*;
use crate::intercepted;

/// Makes a change, and waits until the proxy has put it in force.
#[track_caller]
fn reloaded(gate: &Gate, change: impl FnOnce()) -> Value {
    let loads = || {
        let mut loads = gate.events(json!({"type": "policy.loaded"}));
        loads.retain(|event| event["detail"].as_str().unwrap().starts_with("proxy"));
        loads
    };
    let before = loads().len();
    change();
    wait_for("a reload", || loads().get(before).cloned())
}

#[track_caller]
fn reconfigure(gate: &Gate, toml: &str) -> Value {
    reloaded(gate, || gate.change_config(toml))
}

fn policy_named<'a>(loaded: &'a Value, name: &str) -> &'a Value {
    loaded["policies"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()
}

fn sha256sum(gate: &Gate, file: &str) -> String {
    command("sha256sum").arg(gate.path(file)).run().exits(0)[..64].to_owned()
}

fn two_tenants(a: &str, b: &str) -> Setup {
    let setup = Setup::new().config("policies = { a = 'a.toml', b = 'b.toml' }");
    setup.write("a.toml", a);
    setup.write("b.toml", b);
    setup
}

#[test]
fn a_network_that_leaves_internal_is_refused_at_once_and_its_tunnels_are_cut() {
    let origin = Origin::http("inner.test");
    let policy = format!("[[allow]]\nhost = 'inner.test'\nports = [{}]", origin.port());
    let setup = Setup::new().config("proxy.internal = { 'inner.test' = ['127.0.0.0/8'] }");
    let gate = setup.policy(&policy).proxy();
    gate.get(&origin.url("/")).is(200);
    let mut tunnel = gate.tunnel(&format!("inner.test:{}", origin.port()));

    reconfigure(&gate, "proxy.internal = { 'inner.test' = [] }");
    assert_contains(&gate.get(&origin.url("/")).is(403).body, &["address_not_allowed"]);
    assert_eq!(tunnel.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
}

#[test]
fn a_new_sink_hears_the_next_denial_from_both_services_and_a_removed_one_does_not() {
    let [first, second] = [(); 2].map(|()| Soc::start());
    let gate = Setup::new().alerts_to(&first).serve();
    reconfigure(&gate, &format!("[[alerts]]\nurl = '{}'", second.url("/")));
    wait_until("both reloads", || gate.events(json!({"type": "policy.loaded"})).len() >= 4);
    gate.get("http://one.test/").is(403);
    gate.ask_for_billing().is(403);
    for soc in [&first, &second] {
        soc.alert(json!({"host": "one.test"}));
        soc.alert(json!({"type": "token.denied"}));
    }

    let mut config: toml::Table = gate.read("portcullis.toml").parse().unwrap();
    config["alerts"].as_array_mut().unwrap().remove(0);
    let loaded = reloaded(&gate, || gate.write("portcullis.toml", config.to_string()));
    assert_eq!(loaded["config_sha256"], sha256sum(&gate, "portcullis.toml"));
    first.alert(json!({"type": "sink.removed", "severity": "high"}));
    gate.get("http://two.test/").is(403);
    second.alert(json!({"host": "two.test"}));
    assert!(first.alerts().iter().all(|alert| alert["host"] != "two.test"));
}

#[test]
fn dns_servers_and_fixed_names_reload() {
    let origin = Origin::http("allowed.test");
    let other = Setup::new();
    let gate = Setup::new().policy(&origin.rule()).proxy();
    gate.get(&origin.url("/")).is(200);
    reconfigure(&gate, &format!("dns.servers = ['{}']", other.dns.address()));
    gate.get(&origin.url("/")).is(200);
    assert!(other.dns.asked().contains(&"allowed.test".into()));

    // Nothing listens there, and the connection that the old config pooled is not used.
    reconfigure(&gate, "dns.hosts = { 'allowed.test' = ['127.0.0.2'] }");
    gate.get(&origin.url("/")).is(502);
}

#[test]
fn a_new_parent_takes_the_next_request_even_past_a_pooled_connection() {
    let origin = Origin::http("allowed.test");
    let parent = Setup::new().policy(&origin.rule()).proxy();
    let gate = Setup::new().policy(&origin.rule()).proxy();
    gate.get(&origin.url("/")).is(200);
    let mut direct = gate.tunnel(&format!("allowed.test:{}", origin.port()));
    reconfigure(&gate, &format!("[[proxy.parents]]\nvia = '{}'", parent.proxy_address()));
    assert_eq!(direct.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    gate.get(&origin.url("/")).is(200);
    parent.event(json!({"type": "egress.allowed", "host": "allowed.test"}));
}

#[test]
fn an_upstream_ca_that_is_replaced_is_no_longer_trusted() {
    let [old, new] = [(); 2].map(|()| Ca::new());
    let origin = Origin::https(intercepted::HOST, &old);
    let setup = intercepted::setup(&old, &(origin.rule() + "methods = ['GET']"));
    setup.write("roots.pem", std::fs::read(old.file()).unwrap());
    let gate = setup.config("proxy.upstream_ca = 'roots.pem'").proxy();
    let get = || intercepted::curl(&gate, "--http1.1", &origin.url("/")).send();
    get().is(200);
    reloaded(&gate, || gate.write("roots.pem", std::fs::read(new.file()).unwrap()));
    assert_contains(&get().is(502).body, &["certificate is not trusted"]);
}

#[test]
fn limits_reload_in_both_services() {
    let gate = Setup::new().policy(BILLING).serve();
    let long = format!("http://denied.test/{}", "x".repeat(2000));
    gate.get(&long).is(403);
    gate.ask_for_billing().is(200);
    reconfigure(&gate, "limits = { head_size = '1 KiB', tokens_per_minute = 1 }");
    gate.get(&long).is(431);
    wait_until("the mediator's reload", || {
        gate.events(json!({"type": "policy.loaded"})).len() >= 4
    });
    gate.ask_for_billing().is(429);
}

#[test]
fn a_credential_that_leaves_the_config_is_refused_though_its_grant_stays() {
    let gate = Setup::new().policy(BILLING).mediator();
    gate.ask_for_billing().is(200);
    gate.write(
        "portcullis.toml",
        gate.read("portcullis.toml").replace("credentials.billing", "credentials.other"),
    );
    gate.event(json!({"type": "policy.rejected"}));
    gate.ask_for_billing().is(403);
}

#[test]
fn a_key_that_needs_a_restart_is_named_and_the_rest_is_in_force() {
    let soc = Soc::start();
    let gate = Setup::new().alerts_to(&soc).serve();
    let change = "proxy.listen = ['127.0.0.2:0']\nmediator.socket = 'new.sock'\nproxy.clients = ['127.0.0.9']";
    reconfigure(&gate, change);
    assert_contains(&gate.get("http://any.test/").is(403).body, &["client_not_allowed"]);
    for (service, key) in [("proxy", "proxy.listen"), ("mediator", "mediator.socket")] {
        soc.alert(
            json!({"type": "policy.loaded", "severity": "medium", "restart_required": [key]}),
        );
        assert_contains(&gate.process.said(&format!("the {service} has to be restarted")), &[key]);
    }
}

#[test]
fn a_typo_in_one_policy_holds_up_no_other() {
    let origin = Origin::http("allowed.test");
    let url = origin.url("/");
    let gate = two_tenants(&origin.rule(), &origin.rule()).serve();
    let [a, b] = ["a", "b"].map(|name| gate.session(json!({"policy": name})));
    let good = sha256sum(&gate, "b.toml");

    gate.write("b.toml", "[[allow]]\nhots = 'x.test'");
    assert_contains(
        &gate.event(json!({"type": "policy.rejected"})).to_string(),
        &["b.toml:2", "old policy b"],
    );
    gate.write("a.toml", origin.rule() + "[[deny]]\nhost = 'allowed.test'");
    let hash = sha256sum(&gate, "a.toml");
    let loaded = wait_for("the proxy's reload", || {
        let loads = gate.events(json!({"type": "policy.loaded"})).into_iter();
        let mut own = loads.filter(|it| it["detail"].as_str().unwrap().starts_with("proxy"));
        own.find(|it| policy_named(it, "a")["sha256"] == hash)
    });
    a.gets(&url, 403);
    b.gets(&url, 200);
    assert_fields(policy_named(&loaded, "a"), json!({"state": "loaded", "rules": 2}));
    assert_fields(policy_named(&loaded, "b"), json!({"state": "stale", "sha256": good}));
    assert_eq!(policy_named(&loaded, "default")["sha256"], sha256sum(&gate, "policy.toml"));
}

#[test]
fn a_policy_that_is_broken_at_a_start_denies_all_until_it_is_fixed() {
    let origin = Origin::http("allowed.test");
    let url = origin.url("/");
    let gate = two_tenants(&origin.rule(), "[[deny]]\nhots = 'x.test'").serve();
    assert_eq!(
        policy_named(&gate.event(json!({"type": "policy.loaded"})), "b")["state"],
        "deny_all"
    );
    gate.event(json!({"type": "policy.rejected", "severity": "high"}));
    gate.session(json!({"policy": "a"})).gets(&url, 200);

    // Not even its own hosts: the policy's denies are unknown.
    let b =
        gate.session(json!({"policy": "b", "allow": [format!("allowed.test:{}", origin.port())]}));
    assert_contains(&b.0["warnings"].to_string(), &["the policy b has an error"]);
    assert_contains(&b.gets(&url, 403), &["host_not_allowed"]);
    reloaded(&gate, || gate.write("b.toml", origin.rule()));
    b.gets(&url, 200);
}

#[test]
fn a_config_that_is_rejected_changes_nothing_and_holds_up_no_policy() {
    let origin = Origin::http("allowed.test");
    for fault in ["proxy.clinets = []", "policies.own = 'state/proxy/own.toml'"] {
        let gate = Setup::new().policy(&origin.rule()).proxy();
        gate.change_config(&format!("proxy.clients = ['127.0.0.9']\n{fault}"));
        assert_contains(
            &gate.event(json!({"type": "policy.rejected"})).to_string(),
            &["keeps its old config"],
        );
        gate.get(&origin.url("/")).is(200);
        reloaded(&gate, || gate.write("policy.toml", ""));
        assert_contains(&gate.get(&origin.url("/")).is(403).body, &["host_not_allowed"]);
        // Saving the policy did not repeat the config's alert.
        assert_eq!(gate.events(json!({"type": "policy.rejected"})).len(), 1);
    }
}

#[test]
fn a_secret_file_that_is_lost_raises_an_alert_and_holds_up_no_other_change() {
    let soc = Soc::start();
    let ca = Ca::new();
    for lost in ["soc-secret", "parent-password", "roots.pem", "password"] {
        let setup = Setup::new().alerts_to(&soc).config(
            "[proxy]
             upstream_ca = 'roots.pem'
             users = [{ name = 'a', password_file = 'password' }]
             parents = [{ via = 'p.test:1', user = 'a', password_file = 'parent-password' }]",
        );
        setup.write("roots.pem", std::fs::read(ca.file()).unwrap());
        setup.write("password", "one");
        setup.write("parent-password", "two");
        let gate = setup.proxy();
        std::fs::remove_file(gate.path(lost)).unwrap();
        reconfigure(&gate, "proxy.clients = ['127.0.0.9']");
        assert_contains(&gate.get("http://any.test/").is(403).body, &["client_not_allowed"]);
        let rejected = gate.event(json!({"type": "policy.rejected", "severity": "high"}));
        assert_contains(&rejected.to_string(), &[lost]);
        soc.alert(json!({"id": rejected["id"]}));
    }
}

#[test]
fn a_policy_that_its_writer_never_closes_holds_up_no_other() {
    let origin = Origin::http("allowed.test");
    let gate = two_tenants("", "").policy(&origin.rule()).proxy();
    let mut half = std::fs::File::create(gate.path("b.toml")).unwrap();
    half.write_all(origin.rule().as_bytes()).unwrap();
    let loaded = reloaded(&gate, || gate.write("policy.toml", ""));
    gate.get(&origin.url("/")).is(403);
    assert_fields(policy_named(&loaded, "b"), json!({"state": "stale", "rules": 0}));
    let loaded = reloaded(&gate, || drop(half));
    assert_fields(policy_named(&loaded, "b"), json!({"state": "loaded", "rules": 1}));
}

#[test]
fn a_policy_that_becomes_a_pipe_holds_up_no_other() {
    let gate = two_tenants("", "").proxy();
    command("mkfifo").arg(gate.path("pipe")).run().exits(0);
    let loaded =
        reloaded(&gate, || std::fs::rename(gate.path("pipe"), gate.path("b.toml")).unwrap());
    assert_fields(policy_named(&loaded, "b"), json!({"state": "stale"}));
    let loaded = reloaded(&gate, || gate.write("a.toml", "[[deny]]\nhost = 'a.test'"));
    assert_fields(policy_named(&loaded, "a"), json!({"state": "loaded", "rules": 1}));
}

#[test]
fn a_typo_in_either_file_never_sends_a_key_to_the_other_vendor() {
    let ca = Ca::new();
    let [old, new] = ["old.test", "new.test"].map(|host| Origin::https(host, &ca));
    let inject = |origin: &Origin| origin.rule() + "inject = 'key'\n";
    let key = |file: &str| format!("credentials.key = {{ kind = 'file', path = '{file}' }}\n");
    for (config_typo, policy_typo) in [("", "hots = 1"), ("typo = 1", "")] {
        let setup = intercepted::setup(&ca, &inject(&old)).config(&key("old-key"));
        setup.write("old-key", "the-old-vendors-key");
        setup.write("new-key", "the-new-vendors-key");
        let gate = setup.serve();
        let get =
            |origin: &Origin| intercepted::curl(&gate, "--http1.1", &origin.url("/")).send().status;
        let good = gate.read("portcullis.toml").replace("old-key", "new-key");
        gate.write("portcullis.toml", format!("{config_typo}\n{good}"));
        gate.write("policy.toml", inject(&new) + policy_typo);
        for service in ["proxy", "mediator"] {
            gate.process.said(&format!("{service}: a policy cannot use key until"));
        }
        assert!(get(&old) != 200 && get(&new) != 200);
        assert!(gate.events(json!({"reason": "credential_not_granted"})).is_empty());

        gate.write("policy.toml", inject(&new));
        gate.write("portcullis.toml", good);
        wait_until("the new vendor's key", || get(&new) == 200);
    }
    assert!(old.requests().is_empty());
    assert!(
        new.requests()
            .iter()
            .all(|it| it.headers()["authorization"] == "Bearer the-new-vendors-key")
    );
}

#[test]
fn saving_a_policy_keeps_the_pooled_connections_and_the_dns_cache() {
    let origin = Origin::http("allowed.test");
    let gate = Setup::new().policy(&origin.rule()).proxy();
    gate.get(&origin.url("/")).is(200);
    let asked = gate.dns.asked();
    reloaded(&gate, || gate.write("policy.toml", origin.rule() + "# saved"));
    gate.get(&origin.url("/")).is(200);
    assert_eq!(origin.connections(), 1);
    gate.tunnel(&format!("allowed.test:{}", origin.port()));
    assert_eq!(gate.dns.asked(), asked);
}

#[test]
fn a_sink_starts_once_the_file_that_it_lacked_is_there() {
    let soc = Soc::start();
    let gate = Setup::new().proxy();
    gate.change_config("[[alerts]]\nurl_file = 'soc-url'");
    gate.process.said("proxy reloaded");
    gate.event(json!({"type": "policy.rejected"}));
    reloaded(&gate, || gate.write("soc-url", soc.url("/")));
    gate.get("http://denied.test/").is(403);
    soc.alert(json!({"host": "denied.test"}));
}

#[test]
fn a_new_sessions_answer_carries_the_ca() {
    let gate = Setup::new().serve();
    let session = gate.session(json!({}));
    assert_eq!(
        session.field("ca_certificate").trim(),
        gate.portcullis(&["ca"]).run().exits(0).trim()
    );
}
