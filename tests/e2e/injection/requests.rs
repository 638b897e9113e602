//! Which requests get the credential, and what they lose.

use super::*;

#[test]
fn the_sandboxs_own_credentials_are_removed() {
    let ca = Ca::new();
    let origin = origin(&ca);
    let keys = "header = 'x-api-key'\nremove = ['X-Account']";
    let gate = with_file(&ca, keys, &(origin.rule() + INJECT)).serve();
    let carriers = ["x-api-key", "X-API-Key", "x_api_key", "Authorization", "Cookie", "x-account"];
    for version in VERSIONS {
        let own = carriers.map(|name| format!("-H{name}: sandboxs-own"));
        let request = curl(&gate, version, &origin.url("/?page=2")).args(own);
        request.args(["-HAnthropic-Version: 1", "-HConnection: x-api-key"]).send().is(200);
        let request = origin.requests().pop().unwrap();
        assert!(!format!("{request:?}").contains("sandboxs-own"), "{request:?}");
        assert_eq!(values(&request, "x-api-key"), [KEY]);
        assert_eq!(values(&request, "anthropic-version"), ["1"]);
        assert_eq!(request.uri().query(), Some("page=2"));
    }
}

#[test]
fn a_key_in_the_query_and_trace_are_refused() {
    let ca = Ca::new();
    let origin = origin(&ca);
    let gate = with_file(&ca, "", &(origin.rule() + INJECT)).serve();
    for (method, path) in [("GET", "/?a=1&key=own"), ("GET", "/?API%5FKEY=own"), ("TRACE", "/")] {
        curl(&gate, "--http2", &origin.url(path)).args(["--request", method]).send().is(403);
    }
    gate.event(json!({"type": "egress.denied", "reason": "request_not_allowed"}));
    assert_eq!(origin.connections(), 0);
}

#[test]
fn plain_http_is_refused() {
    let ca = Ca::new();
    let origin = Origin::http(HOST);
    let gate = with_file(&ca, "", &(origin.rule() + INJECT)).serve();
    assert_contains(&gate.get(&origin.url("/")).is(403).body, &["plain HTTP"]);
    gate.curl(&origin.url("/")).args(["--proxytunnel"]).send();
    assert_eq!(origin.requests().len(), 0);
    assert_eq!(gate.events(json!({"type": "token.issued"})).len(), 0);
}

#[test]
fn another_host_or_path_gets_nothing() {
    let ca = Ca::new();
    let origin = origin(&ca);
    let other = Origin::https("other.test", &ca);
    let rule = origin.rule();
    let open = "paths = ['/open']\n";
    let policy = format!("{rule}{INJECT}paths = ['/v1']\n{rule}{open}{}{open}", other.rule());
    let gate = with_file(&ca, "", &policy).serve();
    for version in VERSIONS {
        curl(&gate, version, &origin.url("/v1")).send().is(200);
        assert_eq!(last(&origin, "authorization"), [format!("Bearer {KEY}")]);
        curl(&gate, version, &origin.url("/open")).send().is(200);
        assert_eq!(last(&origin, "authorization"), [""; 0]);
        curl(&gate, version, &other.url("/open")).send().is(200);
        assert_eq!(values(&other.requests().pop().unwrap(), "authorization"), [""; 0]);
        curl(&gate, version, &origin.url("/v1")).args(["-HHost: other.test"]).send().is(403);
    }
    assert_eq!(origin.requests().len(), 4);
}

#[test]
fn an_origin_that_cannot_prove_its_name_gets_nothing() {
    let origin = origin(&Ca::new());
    let ca = Ca::new();
    let gate = with_file(&ca, "", &(origin.rule() + INJECT)).serve();
    curl(&gate, "--http2", &origin.url("/")).send().is(502);
    assert_eq!(origin.requests().len(), 0);
}

#[test]
fn a_caller_under_another_policy_shares_neither_key_nor_connection() {
    let ca = Ca::new();
    for version in VERSIONS {
        let origin = origin(&ca);
        let setup = with_file(&ca, "", &(origin.rule() + INJECT));
        setup.write("plain.toml", origin.rule() + "methods = ['GET']");
        let gate = setup.config("policies.plain = 'plain.toml'").serve();
        let keyed = gate.session(json!({}));
        let plain = gate.session(json!({"policy": "plain"}));
        for (session, keys, connections) in [(&keyed, 1, 1), (&plain, 0, 2), (&keyed, 1, 2)] {
            let request = session.curl(&origin.url("/")).args([version, "--cacert"]);
            request.args([gate.path("ca.pem")]).send().is(200);
            assert_eq!(last(&origin, "authorization").len(), keys);
            assert_eq!(origin.connections(), connections);
        }
    }
}

#[test]
fn a_reload_that_drops_the_injection_takes_effect() {
    let ca = Ca::new();
    let origin = origin(&ca);
    let gate = with_file(&ca, "", &(origin.rule() + INJECT)).serve();
    let has_key = || {
        let status = curl(&gate, "--http2", &origin.url("/")).send().status;
        (status == 200).then(|| !last(&origin, "authorization").is_empty())
    };
    assert_eq!(has_key(), Some(true));
    gate.write("policy.toml", origin.rule() + "methods = ['GET']");
    wait_until("a request with no key", || has_key() == Some(false));
}
