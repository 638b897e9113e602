//! `explain` gives the proxy's verdict, and the rule behind it.

use crate::harness::*;

const POLICY: &str = "[[allow]]\nhost = '*.corp.test'\n\n[[deny]]\nhost = 'secret.corp.test'\n";

#[test]
fn explain_names_the_rule_or_the_reason_and_exits_with_the_verdict() {
    let setup = Setup::new().policy(POLICY);
    for (args, code, words) in [
        (&["https://api.corp.test/v1"][..], 0, &["policy.toml:2"][..]),
        (&["POST", "http://API.corp.test./"], 0, &["policy.toml:2"]),
        (&["https://secret.corp.test/"], 1, &["policy.toml:5", "host_denied"]),
        (&["https://api.corp.test:8443/"], 1, &["port_not_allowed"]),
        (&["https://attacker.example/"], 1, &["host_not_allowed"]),
    ] {
        assert_contains(&setup.portcullis(&["explain"]).args(args).run().exits(code), words);
    }
    assert_eq!(setup.dns.asked(), [""; 0]);
}

#[test]
fn explain_takes_another_policy_and_prints_json() {
    let setup = Setup::new();
    setup.write("other.toml", POLICY);
    let explain = |policy| {
        setup.portcullis(&["explain", "--json", "--policy", policy, "https://a.corp.test/"]).run()
    };
    assert_eq!(explain("other.toml").json()["allowed"], true);
    assert_eq!(explain("policy.toml").json()["allowed"], false);
    assert_contains(&explain("lost.toml").exits(2), &["lost.toml"]);
}

#[test]
fn the_starter_policy_allows_its_two_hosts_over_tls_and_no_lookalike() {
    for (host, code) in [
        ("api.openai.com", 0),
        ("api.anthropic.com", 0),
        ("api.yourcompany.com", 1),
        ("openai.com", 1),
        ("apixopenai.com", 1),
        ("api.openai.com.attacker.example", 1),
    ] {
        command(PORTCULLIS).args(["explain", &format!("https://{host}/")]).run().exits(code);
        command(PORTCULLIS).args(["explain", &format!("http://{host}/")]).run().exits(1);
    }
}
