//! `POST /v1/introspect`: who may ask, and which tokens are active.

use crate::harness::*;

const SECRET: &str = "an/api's:secret+";

fn with_secret(setup: Setup) -> Setup {
    setup.write("introspection-secret", format!("{SECRET}\n"));
    setup.policy(BILLING).config("mediator.introspection_secret_file = 'introspection-secret'")
}

fn asking(gate: &Gate, token: &str) -> Curl {
    Curl::new(&gate.url_of("mediator", "/v1/introspect"))
        .args(["--data-urlencode", &format!("token={token}")])
}

#[track_caller]
fn introspect(gate: &Gate, token: &str) -> Value {
    asking(gate, token).args(["--oauth2-bearer", SECRET]).send().is(200).json()
}

#[track_caller]
fn assert_inactive(gate: &Gate, token: &str) {
    assert_eq!(introspect(gate, token), json!({"active": false}));
}

#[test]
fn a_live_token_is_active_with_all_its_claims() {
    let vault = Vault::start();
    for setup in [Setup::new(), vault.ready_gate(TOKEN_FILE)] {
        let gate = with_secret(setup).mediator();
        let token = gate.token();
        let answer = introspect(&gate, &token);
        assert_fields(&answer, json!({"active": true, "token_type": "Bearer"}));
        assert_fields(&answer, Api::billing(&gate).call(&token).is(200).json()["claims"].take());

        let discovery = gate.fetch("mediator", "/.well-known/openid-configuration").json();
        assert_eq!(discovery["introspection_endpoint"], format!("{ISSUER}/v1/introspect"));
    }
}

#[test]
fn only_the_secret_of_the_moment_may_ask() {
    let gate = with_secret(Setup::new()).mediator();
    let token = gate.token();
    let ask = |args: &[&str]| asking(&gate, &token).args(args).send();
    for password in [SECRET, "an%2Fapi%27s%3Asecret%2B"] {
        let answer = ask(&["--user", &format!("api:{password}"), "--data", "token_type_hint=x"]);
        assert_eq!(answer.header("cache-control"), "no-store");
        assert_eq!(answer.is(200).json()["active"], true);
    }
    for args in [&[][..], &["--oauth2-bearer", &token], &["--user", "api:"], &["--user", SECRET]] {
        let refusal = ask(args).is(401);
        assert_contains(refusal.header("www-authenticate"), &["Basic", "Bearer"]);
        assert_eq!(refusal.json()["error"], "invalid_client");
    }
    gate.write("introspection-secret", "another");
    ask(&["--oauth2-bearer", SECRET]).is(401);
    ask(&["--oauth2-bearer", "another"]).is(200);
    gate.write("introspection-secret", "");
    ask(&["--user", "api:"]).is(503);
}

#[test]
fn with_no_secret_nobody_may_ask() {
    let gate = Setup::new().policy(BILLING).mediator();
    let refusal = asking(&gate, &gate.token()).args(["--user", ":"]).send().is(401);
    assert_contains(&refusal.body, &["introspection_secret_file"]);

    let setup = Setup::new().config("mediator.introspection_secret_file = 'missing'");
    assert_contains(&setup.portcullis(&["mediator"]).run().exits(2), &["missing"]);
}

#[test]
fn a_bad_token_is_inactive_and_no_more_is_said() {
    let mut gate = with_secret(Setup::new()).mediator();
    let token = gate.token();
    let other = gate.token();
    let (signed, _) = token.rsplit_once('.').unwrap();
    let (_, other_signature) = other.rsplit_once('.').unwrap();
    let alg_none = format!("eyJhbGciOiJub25lIn0.{}.", signed.split_once('.').unwrap().1);
    let foreign = Setup::new().policy(BILLING).mediator().token();
    let swapped = format!("{signed}.{other_signature}");
    for bad in ["", "..", "é", signed, &format!("{signed}."), &swapped, &alg_none, &foreign] {
        assert_inactive(&gate, bad);
    }

    gate.restart();
    assert_eq!(introspect(&gate, &token)["active"], true);
    gate.write("portcullis.toml", gate.read("portcullis.toml").replace(ISSUER, "https://new.test"));
    gate.restart();
    assert_inactive(&gate, &token);
}

#[test]
fn an_expired_token_gets_no_leeway() {
    let gate = with_secret(Setup::new()).mediator();
    let answer = gate.ask(json!({"credential": "billing", "scope": "invoices:read", "ttl": 1}));
    let token = answer.is(200).json()["access_token"].as_str().unwrap().to_owned();
    let api = Api::billing(&gate);
    wait_until("the token to expire", || api.call(&token).body.contains("ExpiredSignature"));
    assert_inactive(&gate, &token);
}

#[test]
fn a_malformed_question_is_an_error() {
    let gate = with_secret(Setup::new()).mediator();
    let bearer = ["--oauth2-bearer", SECRET];
    asking(&gate, "a").args(bearer).args(["--data", "token=b"]).send().is(400);
    asking(&gate, &"a".repeat(20_000)).args(bearer).send().is(413);
    asking(&gate, "a").args(bearer).args(["--get"]).send().is(405);
}

#[test]
fn a_token_does_not_outlast_its_sessions_quarantine_or_end() {
    let gate = with_secret(Setup::new()).mediator();
    let [session, other] = [(); 2].map(|()| gate.session(json!({})));
    let token = |session: &Session| {
        session.ask_for_billing().is(200).json()["access_token"].as_str().unwrap().to_owned()
    };
    let before = token(&session);
    let others = token(&other);
    assert_fields(&introspect(&gate, &before), json!({"active": true, "sub": session.field("id")}));

    gate.admin("POST", &session.route("/quarantine"), Value::Null).is(200);
    assert_inactive(&gate, &before);
    gate.admin("POST", &session.route("/release"), Value::Null).is(200);
    let after = token(&session);
    assert_inactive(&gate, &before);
    assert_eq!(introspect(&gate, &after)["active"], true);

    gate.admin("DELETE", &session.route(""), Value::Null).is(200);
    assert_inactive(&gate, &after);
    assert_eq!(introspect(&gate, &others)["active"], true);
}
