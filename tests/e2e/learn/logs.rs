//! From a log to a policy.

use super::*;

#[track_caller]
fn learn(setup: &Setup, args: &[&str]) -> (String, Value) {
    let finished = setup.portcullis(&["learn"]).args(args).run();
    finished.exits(0);
    (finished.stdout.clone(), checked(setup, &finished.stdout))
}

fn write_log(setup: &Setup, events: impl IntoIterator<Item = Value>) {
    let line = |fields: Value| {
        let mut event = json!({"version": 1, "id": "00000000-0000-4000-8000-000000000000", "port": 443,
            "timestamp": "2026-01-01T00:00:00.000Z", "severity": "low", "count": 1});
        event.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        format!("{event}\n")
    };
    setup.write("log.jsonl", events.into_iter().map(line).collect::<String>());
}

fn passed(host: &str) -> Value {
    json!({"type": "egress.reported", "host": host})
}

fn refused(host: &str, reason: &str) -> Value {
    json!({"type": "egress.denied", "host": host, "reason": reason})
}

fn hosts(policy: &Value) -> Vec<&str> {
    policy["allow"].as_array().unwrap().iter().map(|it| it["host"].as_str().unwrap()).collect()
}

#[test]
fn the_learned_policy_allows_what_passed_and_no_more() {
    let origin = Origin::http("used.test");
    let other = Origin::http("session.test");
    let mut gate = reporting(BILLING).serve();
    gate.get(&origin.url("/")).is(200);
    gate.get(&origin.url("/")).is(200);
    gate.token();
    gate.session(json!({"id": "one"})).gets(&other.url("/"), 200);
    gate.stop();
    assert_eq!(hosts(&learn(&gate, &["--session", "one"]).1), ["session.test"]);
    let (text, policy) = learn(&gate, &[]);
    assert_contains(&text, &["2 requests, 2 passed only by report mode", "1 token"]);
    let rule = json!({"host": "used.test", "ports": [origin.port()], "addresses": ["127.0.0.1"]});
    assert_eq!(policy["allow"][1], rule);
    assert_eq!(policy["grant"][0]["scopes"], json!(["invoices:read"]));

    let gate = Setup::new().policy(&text).serve();
    gate.get(&origin.url("/")).is(200);
    gate.token();
    gate.get(&format!("http://used.test:{}/", other.port())).is(403);
    assert_ne!(gate.ask(json!({"credential": "billing", "scope": "invoices:list"})).status, 200);
}

#[test]
fn refusals_are_comments_unless_asked_for_and_denied_hosts_always() {
    let setup = Setup::new().policy("[[deny]]\nhost = 'since.test'");
    let token = |name| json!({"type": "token.denied", "reason": "scope_not_granted", "credential": name, "scope": "a"});
    let guarded = ["host_denied", "address_not_allowed", "sni_mismatch", "secret_leak"]
        .map(|reason| (format!("{reason}.test"), reason))
        .map(|(host, reason)| {
            [passed(&host), refused(&host, "host_not_allowed"), refused(&host, reason)]
        });
    let injected = json!({"type": "token.issued", "credential": "billing", "host": "ok.test"});
    let events = [passed("ok.test"), passed("since.test"), refused("new.test", "host_not_allowed")];
    write_log(
        &setup,
        [&events[..], &guarded.concat(), &[token("billing"), token("unknown"), injected]].concat(),
    );
    let (text, policy) = learn(&setup, &["log.jsonl"]);
    assert_eq!((hosts(&policy), &policy["grant"]), (vec!["ok.test"], &Value::Null));
    assert_contains(
        &text,
        &["# host = \"new.test\"", "# credential = \"billing\"", "policy.toml:2 denies it"],
    );
    let (_, policy) = learn(&setup, &["log.jsonl", "--include-refused"]);
    assert_eq!(hosts(&policy), ["ok.test", "new.test"]);
    assert_eq!(policy["grant"], json!([{"credential": "billing", "scopes": ["a"]}]));
}

#[test]
fn todays_terms_are_kept_or_flagged() {
    let rules = "[[allow]]\nhost = 'raw.test'\ntunnel = 'tcp'\n[[allow]]\nhost = 'narrow.test'\nmethods = ['GET']";
    let setup = Setup::new().policy(rules);
    write_log(&setup, [passed("raw.test"), passed("narrow.test")]);
    let (text, policy) = learn(&setup, &["log.jsonl"]);
    assert_eq!(policy["allow"][1], json!({"host": "raw.test", "ports": [443], "tunnel": "tcp"}));
    assert_eq!(text.matches("LOOSER THAN TODAY").count(), 1);
}

#[test]
fn no_rule_is_a_wildcard_and_no_hint_a_shared_suffix() {
    let setup = Setup::new();
    let under = |domain| (0..6).map(move |n| passed(&format!("h{n}.{domain}")));
    let odd = ["*.com", "github.io", "2001:db8::1"].map(passed);
    write_log(
        &setup,
        ["github.io", "com", "yourcompany.com"].into_iter().flat_map(under).chain(odd),
    );
    let (text, policy) = learn(&setup, &["log.jsonl"]);
    assert_eq!(hosts(&policy).len(), 20);
    let wild: Vec<_> = text.lines().filter(|line| line.contains('*')).collect();
    assert_eq!(wild, ["# *.yourcompany.com would stand for 6 rules"]);
}

#[test]
fn what_a_sandbox_chose_stays_text() {
    let setup = Setup::new();
    let text = "x\"\n[[allow]]\nhost = 'evil.test'\n\u{1b}[2J#";
    let token = json!({"type": "token.denied", "reason": "scope_not_granted", "credential": text, "scope": text});
    write_log(&setup, [passed("ok.test"), passed(text), refused(text, "host_denied"), token]);
    for flags in [&[][..], &["--include-refused"]] {
        let mut learn = command(PORTCULLIS);
        let said = learn
            .env("HOME", setup.path(""))
            .arg("learn")
            .arg(setup.path("log.jsonl"))
            .args(flags)
            .run();
        assert!(!said.exits(0).contains('\u{1b}'));
        assert_eq!(hosts(&toml::from_str(&said.stdout).unwrap()), ["ok.test"]);
    }
}

#[test]
fn past_its_limits_it_says_what_it_left_out_and_forgets_no_deny() {
    let setup = Setup::new();
    let denied = (0..1200).map(|n| refused(&format!("d{n}.test"), "host_denied"));
    let many = (0..10_049).map(|n| passed(&format!("h{n}.test")));
    write_log(&setup, denied.chain([passed("d1199.test")]).chain(many));
    let (text, policy) = learn(&setup, &["log.jsonl"]);
    assert_contains(&text, &["50 requests past the first 10000", "200 refusals by a deny"]);
    assert_eq!(hosts(&policy).len(), 9999);
    assert!(!hosts(&policy).contains(&"d1199.test"));
}

#[test]
fn a_flood_of_scopes_leaves_a_proposal_that_loads() {
    let setup = Setup::new();
    let scope = Vec::from_iter((0..100).map(|n| format!("{n:x>256}"))).join(" ");
    let tokens = ["token.issued", "token.denied"].map(|kind| {
        let scope = &scope;
        (0..200).map(move |n| json!({"type": kind, "reason": "scope_not_granted", "credential": format!("c{n}"), "scope": scope}))
    });
    write_log(&setup, tokens.into_iter().flatten());
    // With no config, no credential is dropped for being unknown.
    let bare = || {
        let mut bare = command(PORTCULLIS);
        bare.current_dir(setup.path(""));
        bare
    };
    let said = bare().args(["learn", "log.jsonl"]).run();
    assert_contains(&said.exits(0), &["380 token requests", "256 KiB of scopes"]);
    setup.write("proposal.toml", &said.stdout);
    bare().args(["check", "proposal.toml"]).run().exits(0);
}

#[test]
fn a_log_with_nothing_to_learn_from_is_an_error() {
    let setup = Setup::new();
    write_log(&setup, [passed("ok.test")]);
    let said = setup.portcullis(&["learn", "log.jsonl", "--session", "typo"]).run().exits(2);
    assert_contains(&said, &["no event of session typo"]);
    assert_contains(&setup.portcullis(&["learn", "absent"]).run().exits(2), &["absent"]);
}
