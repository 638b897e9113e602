//! Which requests pass.

use super::*;

const PUBLIC: &str = "methods = ['GET']\npaths = ['/public/**']\n";

#[test]
fn a_request_for_another_host_is_refused() {
    let ca = Ca::new();
    let origin = origin(&ca);
    let gate = setup(&ca, &(origin.rule() + OPEN + &allow("other.test", origin.port()))).proxy();
    for version in VERSIONS {
        for host in [format!("other.test:{}", origin.port()), format!("{HOST}:1")] {
            let request =
                curl(&gate, version, &origin.url("/")).args(["--header", &format!("Host: {host}")]);
            assert_contains(&request.send().is(403).body, &["host_mismatch"]);
        }
    }
    let mut client = tls(gate.tunnel(&origin.authority()), &gate.path("ca.pem"));
    client.say(format!("GET https://other.test/ HTTP/1.1\r\nHost: {}\r\n\r\n", origin.authority()));
    assert_contains(&client.answer(403), &["host_mismatch"]);
    assert_eq!(origin.connections(), 0);
}

#[test]
fn the_proxy_explain_and_test_cases_agree_and_what_passes_is_unchanged() {
    let allowed = [
        "/public",
        "/%70ublic/@scope%2fname?a=%2F&b=/../",
        "/public/a;v=1/%C3%bc?",
        "/public/?x=//",
    ];
    let refused = "/admin /public/../admin /public/%2e%2E/admin /public/..%2fadmin /public/%252e%252e/admin \
        /public/..;/admin /public/..%5cadmin //public/a /public//a /publicity /admin?/public/a";
    let cases = allowed.iter().map(|path| ("GET", *path, true));
    let cases = cases.chain(refused.split(' ').map(|path| ("GET", path, false)));
    let cases: Vec<_> = cases.chain([("DELETE", "/public/a", false)]).collect();
    let ca = Ca::new();
    let origin = origin(&ca);
    let mut policy = origin.rule() + PUBLIC;
    for (method, path, passes) in &cases {
        let expect = if *passes { "'allow'" } else { "'deny'\nreason = 'request_not_allowed'" };
        policy += &format!(
            "[[test]]\nmethod = '{method}'\nurl = '{}'\nexpect = {expect}\n",
            origin.url(path)
        );
    }
    let gate = setup(&ca, &policy).proxy();
    assert_contains(&gate.portcullis(&["check"]).run().exits(0), &["16 tests passed"]);
    for (method, path, passes) in cases {
        gate.portcullis(&["explain", method, &origin.url(path)]).run().exits((!passes).into());
        for version in VERSIONS {
            let request = curl(&gate, version, &origin.url("/")).args([
                "--request",
                method,
                "--request-target",
                path,
            ]);
            request.send().is(if passes { 200 } else { 403 });
        }
    }
    let seen: Vec<_> = origin
        .requests()
        .iter()
        .map(|it| it.uri().path_and_query().unwrap().as_str().to_owned())
        .collect();
    assert_eq!(seen, allowed.map(|path| [path; 2]).concat());
    gate.event(json!({"reason": "request_not_allowed", "method": "DELETE", "path": "/public/a"}));
    assert!(gate.events(json!({})).iter().all(|event| !event.to_string().contains("?/public")));
}

#[test]
fn a_header_cannot_override_the_method_or_the_path() {
    let ca = Ca::new();
    let origin = origin(&ca);
    let gate = setup(&ca, &(origin.rule() + PUBLIC)).proxy();
    for version in VERSIONS {
        for header in [
            "X-HTTP-Method-Override: DELETE",
            "X-Original-URL: /admin",
            "X_HTTP_Method_Override: PUT",
        ] {
            let answer =
                curl(&gate, version, &origin.url("/public")).args(["--header", header]).send();
            assert_contains(&answer.is(403).body, &["request_not_allowed"]);
        }
    }
    assert_eq!(origin.connections(), 0);
}

#[test]
fn a_query_cannot_override_the_method() {
    let ca = Ca::new();
    let origin = origin(&ca);
    let gate = setup(&ca, &(origin.rule() + PUBLIC)).proxy();
    for (query, status) in [("_method=PUT", 403), ("a&%5Fmethod=PUT", 403), ("pay_method=a", 200)] {
        curl(&gate, "--http2", &origin.url(&format!("/public/a?{query}"))).send().is(status);
    }
}

#[test]
fn a_client_that_offers_only_http_1_0_is_served() {
    let ca = Ca::new();
    let origin = origin(&ca);
    let gate = setup(&ca, &(origin.rule() + PUBLIC)).proxy();
    curl(&gate, "--http1.0", &origin.url("/public/a")).send().is(200);
}

#[test]
fn a_broad_rule_does_not_let_a_caller_skip_a_narrow_one() {
    let ca = Ca::new();
    let secure = origin(&ca);
    let plain = Origin::http(HOST);
    let broad = "[[allow]]\nhost = '*.test'\nports = 'any'\ntunnel = 'tcp'\n";
    let policy = [broad, &secure.rule(), PUBLIC, &plain.rule(), PUBLIC].concat();
    let gate = setup(&ca, &policy).proxy();
    for (path, status) in [("/public/a", 200), ("/admin", 403)] {
        curl(&gate, "--http2", &secure.url(path)).send().is(status);
        gate.get(&plain.url(path)).is(status);
        gate.curl(&plain.url(path)).args(["--proxytunnel"]).send().is(status);
    }
    gate.tunnel(&secure.authority()).say("SSH-2.0-client\r\n").rest();
    gate.event(json!({"reason": "protocol_not_allowed"}));
    assert_eq!((secure.connections(), plain.requests().len()), (1, 2));
}

#[test]
fn addresses_come_from_the_rules_that_admit_the_request() {
    let ca = Ca::new();
    let origin = origin(&ca);
    let bare = format!("[[allow]]\nhost = '{HOST}'\nports = 'any'\npaths = ['/bare']\n");
    let gate = setup(&ca, &(origin.rule().repeat(2) + PUBLIC + &bare)).proxy();
    for version in VERSIONS {
        // The second must not ride on the connection that the first leaves.
        curl(&gate, version, &origin.url("/public")).send().is(200);
        assert_contains(
            &curl(&gate, version, &origin.url("/bare")).send().is(403).body,
            &["address_not_allowed"],
        );
    }
}

#[test]
fn two_different_injections_refuse_a_request() {
    let ca = Ca::new();
    let origin = origin(&ca);
    let policy = format!("{0}inject = 'billing'\n{0}inject = 'other'\n", origin.rule());
    let other = "credentials.other = { kind = 'jwt', audience = 'https://other.test' }";
    let gate = setup(&ca, &policy).config(other).proxy();
    assert_contains(
        &curl(&gate, "--http2", &origin.url("/")).send().is(403).body,
        &["different credentials"],
    );
    assert_eq!(origin.connections(), 0);
}
