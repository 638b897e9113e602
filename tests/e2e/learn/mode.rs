//! `mode = "report"`.

use std::io::Read;

use super::*;

#[test]
fn unlisted_hosts_and_ports_pass_and_are_reported() {
    let listed = Origin::http("listed.test");
    let unlisted = Origin::http("unlisted.test");
    let gate = reporting(&listed.rule()).proxy();
    gate.get(&listed.url("/")).is(200);
    gate.get(&unlisted.url("/")).is(200);
    gate.get(&format!("http://listed.test:{}/", unlisted.port())).is(200);
    gate.get("http://missing.test/").is(502);
    gate.event(json!({"type": "egress.allowed", "host": "listed.test", "port": listed.port()}));
    for (host, reason) in
        [("unlisted.test", "host"), ("listed.test", "port"), ("missing.test", "host")]
    {
        let reason = format!("{reason}_not_allowed");
        gate.event(json!({"type": "egress.reported", "host": host, "reason": reason}));
    }
    assert!(gate.events(json!({"type": "egress.denied"})).is_empty());
}

#[test]
fn denies_and_guards_stay_on() {
    let ca = Ca::new();
    let origin = Origin::http("narrow.test");
    let secure = Origin::https("other.test", &ca);
    let rules = origin.rule() + "methods = ['POST']\n[[deny]]\nhost = 'denied.test'";
    let gate = reporting(&rules).proxy();
    for (host, port, reason) in [
        ("denied.test", origin.port(), "host_denied"),
        ("127.0.0.1", origin.port(), "address_not_allowed"),
        ("narrow.test", origin.port(), "request_not_allowed"),
        ("narrow.test", secure.port(), "port_not_allowed"),
    ] {
        gate.get(&format!("http://{host}:{port}/")).is(403);
        gate.event(json!({"type": "egress.denied", "host": host, "reason": reason}));
    }
    let unlisted = format!("http://unlisted.test:{}/", origin.port());
    gate.curl(&unlisted).args(["--header", "Host: denied.test"]).send().is(403);
    let detour = format!("::unlisted.test:{}", secure.port());
    gate.curl(&secure.url("/")).trust(&ca).args(["--connect-to", &detour]).send();
    gate.event(json!({"reason": "sni_mismatch", "host": "unlisted.test"}));
    assert!(origin.requests().is_empty() && secure.requests().is_empty());
}

#[test]
fn a_session_with_allow_alone_is_enforced() {
    let origin = Origin::http("unlisted.test");
    let gate = reporting("").serve();
    gate.session(json!({"allow": ["other.test"]})).gets(&origin.url("/"), 403);
    gate.session(json!({})).gets(&origin.url("/"), 200);
}

#[test]
fn check_and_explain_say_so() {
    let setup = reporting("");
    assert_contains(&setup.portcullis(&["check"]).run().exits(0), &["has mode = \"report\""]);
    let said = setup.portcullis(&["explain", "https://a.test/"]).run().exits(0);
    assert_contains(&said, &["report  GET a.test:443", "host_not_allowed", "[[allow]]"]);
}

#[test]
fn enforcing_closes_only_what_report_mode_allowed() {
    let listed = Origin::http("listed.test");
    let unlisted = TcpOrigin::new();
    let gate = reporting(&listed.rule()).proxy();
    let mut kept = gate.tunnel(&format!("listed.test:{}", listed.port()));
    let mut closed = gate.tunnel(&unlisted.authority());
    gate.write("policy.toml", listed.rule());
    gate.event(json!({"type": "egress.denied", "reason": "host_not_allowed", "host": "raw.test"}));
    assert_eq!(closed.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
    kept.say("GET / HTTP/1.1\r\nHost: listed.test\r\n\r\n").answer(200);
}
