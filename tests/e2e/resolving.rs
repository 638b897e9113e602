//! DNS, and the guard on what it answers.

use crate::harness::*;

#[test]
fn refused_name_is_never_resolved() {
    let origin = Origin::http("allowed.test");
    let deny = "[[deny]]\nhost = 'denied.test'\n";
    let gate = Setup::new().policy(&(origin.rule() + &allow("denied.test", 443) + deny)).proxy();

    for url in [
        "https://c2VjcmV0.attacker.example/",
        "http://attacker.example/",
        "https://denied.test/",
        "https://allowed.test/",
    ] {
        gate.get(url).is(403);
    }
    assert_eq!(gate.dns.asked(), [""; 0]);

    gate.get(&origin.url("/")).is(200);
    assert!(!gate.dns.asked().is_empty());
    assert!(gate.dns.asked().iter().all(|name| name == "allowed.test"));
}

#[test]
fn a_name_is_resolved_once_while_its_answer_lives() {
    let origin = Origin::http("allowed.test");
    let gate = Setup::new().policy(&origin.rule()).proxy();
    for _ in 0..10 {
        gate.curl(&origin.url("/")).args(["--proxytunnel"]).send().is(200);
    }
    let asked = gate.dns.asked();
    assert!(matches!(asked.len(), 1 | 2), "at most an A and an AAAA query, not {asked:?}");
}

#[test]
fn a_name_that_does_not_exist_is_a_502() {
    let gate = Setup::new().policy(&allow("missing.test", 443)).proxy();
    let response = gate.get("https://missing.test/").is(502);
    assert_contains(response.header("proxy-status"), &["error=dns_error"]);
    gate.event(json!({"type": "egress.failed", "host": "missing.test"}));
}

#[test]
fn an_allowed_host_at_a_private_address_is_not_dialled() {
    let origin = Origin::http("allowed.test");
    let hosts = ["allowed.test", "fixed.test", "127.0.0.1"];
    for addresses in ["[]", "['127.0.0.2/32']"] {
        let rules = hosts.map(|host| allow(host, origin.port())).concat();
        let gate = Setup::new()
            .policy(&rules.replace("['127.0.0.0/8']", addresses))
            .config("dns.hosts = { 'fixed.test' = ['127.0.0.1'] }")
            .proxy();
        for host in hosts {
            for scheme in ["http", "https"] {
                gate.get(&format!("{scheme}://{host}:{}/", origin.port())).is(403);
            }
            assert_eq!(
                gate.events(json!({"reason": "address_not_allowed", "host": host})).len(),
                2
            );
        }
    }
    assert_eq!(origin.connections(), 0);
}

#[test]
fn only_checked_addresses_are_dialled() {
    let origin = Origin::http("mixed.test");
    let gate = Setup::new()
        .policy(&origin.rule().replace("127.0.0.0/8", "127.0.0.2/32"))
        .config("dns.hosts = { 'mixed.test' = ['127.0.0.2', '127.0.0.1'] }")
        .proxy();
    // Nothing listens on the permitted address, and the other must not serve as a fallback.
    let response = gate.get(&origin.url("/"));
    assert!(matches!(response.status, 403 | 502), "{response:?}");
    assert_eq!(origin.connections(), 0);
}

#[test]
fn internal_networks_open_addresses_but_allow_no_host() {
    let listed = Origin::http("a.corp.test");
    let unlisted = Origin::http("b.corp.test");
    let gate = Setup::new()
        .policy("[[allow]]\nhost = 'a.corp.test'\nports = 'any'")
        .config("proxy.internal = { '*.corp.test' = ['127.0.0.0/8'] }")
        .proxy();
    gate.get(&listed.url("/")).is(200);
    gate.get(&unlisted.url("/")).is(403);
}
