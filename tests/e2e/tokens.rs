//! What the mediator issues, to whom, and what it refuses. A local key signs here.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::harness::*;

fn claims(api: &Api, answer: Response) -> Value {
    let answer = answer.is(200).json();
    api.call(answer["access_token"].as_str().unwrap()).is(200).json()["claims"].take()
}

fn lifetime(claims: &Value) -> u64 {
    claims["exp"].as_u64().unwrap() - claims["iat"].as_u64().unwrap()
}

#[test]
fn a_token_names_its_caller_its_one_audience_and_only_the_scopes_asked_for() {
    let gate = Setup::new().policy(BILLING).mediator();
    let caller = format!("uid:{}", rustix::process::geteuid().as_raw());

    let response = gate.ask_for_billing().is(200);
    assert_contains(response.header("cache-control"), &["no-store"]);
    let expected = json!({"token_type": "Bearer", "expires_in": 30, "scope": "invoices:read"});
    assert_fields(&response.json(), expected);

    let claims = claims(&Api::billing(&gate), response);
    assert_fields(&claims, json!({"sub": caller, "aud": AUDIENCE, "scope": "invoices:read"}));
    assert_eq!(lifetime(&claims), 30);
    let issued = json!({"type": "token.issued", "jti": claims["jti"], "caller": caller});
    assert_eq!(gate.events(issued).len(), 1);

    let elsewhere = Api::start(&gate, "https://payroll.test").call(&gate.token());
    assert_eq!(elsewhere.is(401).json()["error"], "InvalidAudienceError");
}

#[test]
fn a_form_asks_as_well_as_json() {
    let gate = Setup::new().policy(BILLING).mediator();
    let form = ["--data", "credential=billing&scope=invoices:read+invoices:list"];
    let claims = claims(&Api::billing(&gate), gate.sandbox_curl("/v1/token").args(form).send());
    assert_eq!(claims["scope"], "invoices:read invoices:list");
}

#[test]
fn no_scope_means_the_only_one_and_never_all() {
    let gate = Setup::new().policy(BILLING).mediator();
    let refusal = gate.ask(json!({"credential": "billing"})).is(400);
    assert_contains(&refusal.body, &["invalid_scope", "invoices:read", "invoices:list"]);

    let gate = Setup::new().policy(&BILLING.replace(", 'invoices:list'", "")).mediator();
    assert_eq!(gate.ask(json!({"credential": "billing"})).is(200).json()["scope"], "invoices:read");
}

#[test]
fn a_caller_can_shorten_a_token_but_not_lengthen_it() {
    let gate = Setup::new().policy(BILLING).mediator();
    let api = Api::billing(&gate);
    let ask =
        |ttl: u64| gate.ask(json!({"credential": "billing", "scope": "invoices:read", "ttl": ttl}));
    assert_eq!(lifetime(&claims(&api, ask(20))), 20);
    let long = ask(3600);
    assert!(long.status == 400 || lifetime(&claims(&api, long)) == 30);
}

#[test]
fn a_credential_that_is_not_granted_is_refused_with_an_alert() {
    let soc = Soc::start();
    let gate = Setup::new().alerts_to(&soc).mediator();
    let refusal = gate.ask_for_billing();
    assert!(matches!(refusal.status, 400 | 403), "{refusal:?}");
    let alert = soc.alert(json!({"type": "token.denied"}));
    assert_fields(&alert, json!({"reason": "credential_not_granted", "credential": "billing"}));
}

#[test]
fn a_malformed_request_gets_a_clear_error() {
    let gate = Setup::new().policy(BILLING).mediator();
    for body in [json!({}), json!([]), json!({"credential": 7})] {
        assert_eq!(gate.ask(body).is(400).json()["error"], "invalid_request");
    }
    gate.ask(json!({"credential": "billing", "scope": "x".repeat(20_000)})).is(413);
    gate.token();
}

#[test]
fn a_caller_past_its_rate_is_refused() {
    let gate = Setup::new().policy(BILLING).config("limits.tokens_per_minute = 2").mediator();
    gate.token();
    gate.token();
    // The allowance may have refilled by one on a slow machine.
    let refusal = (0..3).map(|_| gate.ask_for_billing()).find(|answer| answer.status != 200);
    assert_contains(&refusal.expect("a refusal").is(429).body, &["tokens_per_minute"]);
    gate.event(json!({"type": "token.denied", "reason": "rate_limited"}));
}

#[test]
fn grants_tell_a_caller_what_it_may_ask_for() {
    let gate = Setup::new()
        .policy(BILLING)
        .config("credentials.payroll = { kind = 'jwt', audience = 'https://payroll.test' }")
        .mediator();
    let grants = gate.sandbox_curl("/v1/grants").send().is(200).body;
    assert_contains(&grants, &["billing", "invoices:read", "invoices:list"]);
    assert!(!grants.contains("payroll"), "{grants}");
}

#[test]
fn the_http_port_publishes_public_keys_and_never_mints() {
    let gate = Setup::new().policy(BILLING).mediator();
    assert_fields(
        &gate.fetch("mediator", "/.well-known/openid-configuration").is(200).json(),
        json!({"issuer": ISSUER, "jwks_uri": format!("{ISSUER}/.well-known/jwks.json")}),
    );
    let jwks = gate.fetch("mediator", "/.well-known/jwks.json").is(200).json();
    assert_fields(&jwks["keys"][0], json!({"use": "sig", "d": null}));

    let request = json!({"credential": "billing", "scope": "invoices:read"});
    Curl::new(&gate.url_of("mediator", "/v1/token")).json(&request).send().is(404);
}

#[test]
fn the_local_key_is_private_and_outlives_a_restart() {
    let mut gate = Setup::new().policy(BILLING).mediator();
    let token = gate.token();
    gate.restart();
    Api::billing(&gate).call(&token).is(200);
    let mode = fs::metadata(gate.path("state/mediator")).unwrap().permissions().mode();
    assert_eq!(mode & 0o077, 0);

    let stranger = Setup::new().policy(BILLING).mediator();
    Api::billing(&stranger).call(&token).is(401);
}

#[test]
fn no_token_is_written_down() {
    let gate = Setup::new().policy(BILLING).mediator();
    let token = gate.token();
    let written = format!("{:?}{}", gate.events(json!({})), gate.process.stderr());
    assert_contains(&written, &["token.issued"]);
    assert!(!written.contains(token.rsplit('.').next().unwrap()));
}

#[test]
fn the_token_command_prints_a_token_or_says_why_not() {
    let mut gate = Setup::new().policy(BILLING).mediator();
    let socket = gate.path("mediator.sock");
    let token = |args: &[&str]| {
        let mut portcullis = command(PORTCULLIS);
        portcullis.args(["token", "billing"]).args(args).env("PORTCULLIS_SOCKET", &socket).run()
    };

    let printed = token(&["--scope", "invoices:read", "--scope", "invoices:list"]);
    printed.exits(0);
    let verified = Api::billing(&gate).call(printed.stdout.trim()).is(200).json();
    assert_eq!(verified["claims"]["scope"], "invoices:read invoices:list");
    assert_eq!(token(&["--scope", "invoices:read", "--json"]).json()["expires_in"], 30);

    let refused = token(&["--scope", "invoices:write"]);
    assert_contains(&refused.exits(1), &["invoices:read"]);
    assert_eq!(refused.stdout, "");

    gate.stop();
    assert_contains(&token(&["--scope", "invoices:read"]).exits(2), &["mediator.sock"]);
}

#[test]
fn body_limits_and_metric_series_follow_a_reload() {
    let gate = Setup::new().policy(BILLING).mediator();
    let long = "x".repeat(200);
    let statuses = || {
        let session = gate.admin("POST", "/v1/sessions", json!({"policy": long}));
        [gate.ask(json!({"credential": long})).status, session.status]
    };
    assert_eq!(statuses(), [400, 400]);

    let more = "\n[limits]\ntoken_request_size = '128 B'\nadmin_request_size = '128 B'\n\
        [credentials.added]\nkind = 'jwt'\naudience = 'added'\n";
    gate.write("portcullis.toml", gate.read("portcullis.toml") + more);
    wait_until("the lower limits", || statuses() == [413, 413]);
    let series = r#"portcullis_tokens_issued_total{credential="added"} 0"#;
    assert_contains(&gate.fetch("mediator", "/metrics").body, &[series]);
}

#[test]
fn a_wrong_method_or_path_gets_a_json_error() {
    let gate = Setup::new().mediator();
    let public = |path| Curl::new(&gate.url_of("mediator", path));
    for (response, allow, cache) in [
        (gate.sandbox_curl("/v1/token").send(), "POST", "no-store"),
        (gate.sandbox_curl("/v1/grants").json(&json!({})).send(), "GET", "no-store"),
        (public("/v1/introspect").send(), "POST", "no-store"),
        (public("/healthz").json(&json!({})).send(), "GET, HEAD", "no-cache"),
        (public("/.well-known/jwks.json").json(&json!({})).send(), "GET, HEAD", "no-cache"),
    ] {
        let response = response.is(405);
        assert_eq!([response.header("allow"), response.header("cache-control")], [allow, cache]);
        assert_eq!(response.json()["error"], "invalid_request");
    }
    assert_eq!(gate.sandbox_curl("/v1").send().is(404).json()["error"], "not_found");
    for (method, path, status, error) in [
        ("PUT", "/v1/sessions", 405, "invalid_request"),
        ("GET", "/v1/sessions/a/allow", 405, "invalid_request"),
        ("GET", "/v1/sessions/%ff", 400, "invalid_request"),
        ("DELETE", "/v1/sessions/", 400, "invalid_request"),
        ("POST", "/v1/sessions//quarantine", 400, "invalid_request"),
        ("POST", "/v1/sessions/a/other", 404, "not_found"),
    ] {
        assert_eq!(gate.admin(method, path, Value::Null).is(status).json()["error"], error);
    }
    let quarantined = gate.admin("POST", "/v1/callers/uid%3A7/quarantine", Value::Null).is(200);
    assert_eq!(quarantined.json()["caller"], "uid:7");
}
