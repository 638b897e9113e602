//! Mistakes in a config or a policy are told with file, line and a hint.

use crate::harness::*;

#[track_caller]
fn finding(policy: &str) -> String {
    Setup::new().policy(policy).portcullis(&["check", "policy.toml"]).run().exits(1)
}

#[test]
fn check_exits_0_for_good_files_and_2_for_a_missing_one() {
    let setup = Setup::new().policy(&(allow("allowed.test", 443) + BILLING));
    setup.portcullis(&["check"]).run().exits(0);
    for file in ["portcullis.toml", "policy.toml"] {
        command(PORTCULLIS).arg("check").arg(setup.path(file)).run().exits(0);
    }
    assert_contains(&setup.portcullis(&["check", "lost.toml"]).run().exits(2), &["lost.toml"]);
}

#[test]
fn every_example_policy_passes() {
    let examples: Vec<_> = checkout().join("policies/examples").read_dir().unwrap().collect();
    assert!(!examples.is_empty());
    for example in examples {
        command(PORTCULLIS).arg("check").arg(example.unwrap().path()).run().exits(0);
    }
}

#[test]
fn every_preset_is_built_in_passes_its_tests_and_says_whether_data_can_leave() {
    let presets: Vec<_> = checkout().join("policies/presets").read_dir().unwrap().collect();
    assert!(!presets.is_empty());
    for path in presets.into_iter().map(|preset| preset.unwrap().path()) {
        let check = command(PORTCULLIS).arg("check").arg(&path).run();
        assert_contains(&check.exits(0), &["tests passed"]);
        assert_contains(&std::fs::read_to_string(&path).unwrap(), &["# Can carry data out: "]);
        let name = path.file_stem().unwrap().to_str().unwrap();
        let service = name.split('-').next().unwrap();
        let credential =
            format!("credentials.{service} = {{ kind = 'jwt', audience = '{AUDIENCE}' }}");
        let setup = Setup::new().config(&credential).policy(&format!("presets = [{name:?}]"));
        setup.portcullis(&["check"]).run().exits(0);
    }
}

#[test]
fn a_preset_is_named_by_explain_and_a_typo_gets_the_nearest() {
    let setup = Setup::new().policy("presets = ['openai']");
    let explain = setup.portcullis(&["explain", "https://api.openai.com/"]).run();
    assert_contains(&explain.exits(0), &["preset openai:5"]);
    assert_contains(&finding("presets = ['githib']"), &["policy.toml:1:12", r#"mean "github"?"#]);
}

#[test]
fn a_warning_is_a_finding_but_stops_no_service() {
    let origin = Origin::http("allowed.test");
    let policy = "[[allow]]\nhost_regex = 'api.corp\\.test'\n".to_owned() + &origin.rule();
    let words = ["warning: this dot", "\"apixcorp.test\"", "policy.toml:2:18", "\"api.corp.test\""];
    assert_contains(&finding(&policy), &words);
    let setup = Setup::new().policy(&policy);
    assert_contains(&setup.portcullis(&["check"]).run().exits(1), &words);
    setup.proxy().get(&origin.url("/")).is(200);
}

#[test]
fn a_failed_test_case_shows_its_line_and_the_verdict() {
    for (case, words) in [
        ("url = 'https://b.test/'\nexpect = 'allow'", "is deny (host_not_allowed)"),
        ("url = 'https://a.test/'\nexpect = 'deny'", "the deciding rule is policy.toml:2"),
        ("url = 'a.test:22'\nexpect = 'deny'\nreason = 'host_denied'", "(port_not_allowed)"),
        ("url = 'ftp://a.test/'\nexpect = 'deny'", "cannot run"),
        ("reason = 'host_denied'\nurl = 'a.test'\nexpect = 'allow'", "only a denial"),
    ] {
        let printed = finding(&format!("[[allow]]\nhost = 'a.test'\n[[test]]\n{case}\n"));
        assert_contains(&printed, &["policy.toml:4:", words]);
    }
}

#[test]
fn a_test_case_meets_the_address_guard() {
    let case = "[[test]]\nurl = 'a.test'\nexpect = 'deny'\nreason = 'address_not_allowed'";
    let setup = Setup::new().config("dns.hosts = { 'a.test' = ['127.0.0.1'] }");
    let setup = setup.policy(&format!("[[allow]]\nhost = 'a.test'\n{case}"));
    assert_contains(&setup.portcullis(&["check"]).run().exits(0), &["1 test passed"]);
}

#[test]
fn the_limits_on_a_policy_can_be_set() {
    let policy = "presets = ['openai']\n[[allow]]\nhost_regex = 'allowed\\.test'\n";
    for (limit, words) in [
        ("policy_size = '20 B'", "limit of 20 B"),
        ("policy_rules = 1", "policy_rules"),
        ("pattern_size = '8 B'", "pattern_size"),
    ] {
        let setup = Setup::new().config(&format!("limits.{limit}")).policy(policy);
        assert_contains(&setup.portcullis(&["check"]).run().exits(1), &[words]);
        assert_contains(&setup.portcullis(&["proxy"]).run().exits(2), &[words]);
    }
    let long = format!("[[allow]]\nhost_regex = '({}b)\\.test'", "aaaaaaa|".repeat(200));
    assert_contains(&finding(&long), &["limit of 1 KiB"]);
    let raised = Setup::new().config("limits.pattern_size = '2 KiB'").policy(&long);
    raised.portcullis(&["check"]).run().exits(0);
}

#[test]
fn a_misspelt_key_gets_its_line_and_the_nearest_key() {
    let printed = finding("[[allow]]\nhost = 'a.test'\nprots = [443]\n");
    assert_contains(&printed, &["policy.toml:3:1", "prots", "did you mean `ports`"]);

    let setup = Setup::new();
    setup.write("portcullis.toml", "[proxy]\nlisen = ['127.0.0.1:0']\n");
    let check = setup.portcullis(&["check", "--json"]).run();
    check.exits(1);
    assert_fields(
        &check.json()["problems"][0],
        json!({"line": 2, "mend": "did you mean `listen`?"}),
    );
}

#[test]
fn a_url_or_a_port_in_a_host_gets_what_to_write() {
    let url = finding("[[allow]]\nhost = 'https://api.test/v1'\n");
    assert_contains(&url, &["policy.toml:2", r#"host = "api.test""#]);
    let port = finding("[[allow]]\nhost = 'api.test:8443'\n");
    assert_contains(&port, &["policy.toml:2", r#"host = "api.test""#, "ports = [8443]"]);
}

#[test]
fn a_grant_must_fit_the_configs_credential() {
    assert_contains(&finding(&BILLING.replace("billing", "biling")), &["policy.toml:2", "billing"]);
    assert_contains(&finding(&format!("{BILLING}ttl = '1h'")), &["policy.toml:4", "max_ttl"]);
}

#[test]
fn no_service_starts_on_a_broken_policy() {
    let setup = Setup::new().policy("[[allow]]\nhost_regex = 'api(.test'\n");
    for service in ["serve", "proxy", "mediator"] {
        assert_contains(&setup.portcullis(&[service]).run().exits(2), &["policy.toml:2"]);
    }
}

#[test]
fn files_as_people_save_them_load_like_clean_ones() {
    let origin = Origin::http("allowed.test");
    let setup = Setup::new().policy(&allow(" Allowed.TEST ", origin.port()));
    for file in ["portcullis.toml", "policy.toml"] {
        setup.write(file, format!("\u{feff}{}", setup.read(file).replace('\n', "\r\n")));
    }
    setup.portcullis(&["check"]).run().exits(0);
    setup.proxy().get(&origin.url("/")).is(200);
}

#[test]
fn files_in_utf_16_load_like_clean_ones() {
    let origin = Origin::http("allowed.test");
    for unit in [u16::to_le_bytes, u16::to_be_bytes] {
        let setup = Setup::new().policy(&origin.rule());
        for file in ["portcullis.toml", "policy.toml"] {
            let text = format!("\u{feff}# café\n{}", setup.read(file)).replace('\n', "\r\n");
            setup.write(file, Vec::from_iter(text.encode_utf16().flat_map(unit)));
        }
        setup.portcullis(&["check"]).run().exits(0);
        setup.proxy().get(&origin.url("/")).is(200);
    }
}

#[test]
fn a_rule_behind_a_bare_carriage_return_is_refused_from_every_source() {
    let text = "\n# note\r[[allow]]\rhost = \"x.test\"";
    let words = ["policy.toml:2:7", "carriage return", "LF or CRLF"];
    assert_contains(&finding(text), &words);
    assert_contains(&Setup::new().policy(text).portcullis(&["proxy"]).run().exits(2), &words);

    let gate = Setup::new().serve();
    let own = |text: &str| json!({"own_policy": {"name": "policy.toml", "text": text}});
    let refused = gate.admin("POST", "/v1/sessions", own(text)).is(400);
    assert_contains(&refused.json().to_string(), &words);

    gate.write("own-policy.toml", text);
    let run = gate.portcullis(&["run", "--policy", "own-policy.toml", "--", "true"]).run();
    assert_ne!(run.code, Some(0));
    assert_contains(&run.stderr, &words);
}

#[test]
fn a_sessions_own_policy_from_windows_outlasts_a_restart() {
    let origin = Origin::http("own.test");
    let text = format!("\u{feff}# caf\u{fffd}\u{2028}\n{}", origin.rule()).replace('\n', "\r\n");
    let mut gate = Setup::new().serve();
    let session = gate.session(json!({"own_policy": {"name": "own.toml", "text": text}}));
    session.gets(&origin.url("/"), 200);
    gate.restart();
    session.gets(&origin.url("/"), 200);
}

#[test]
fn a_deny_that_a_line_separator_leaves_in_a_comment_gets_a_warning() {
    let printed = finding("\n# note\u{2028}[[deny]]\u{2028}host = 'x.test'\n");
    assert_contains(&printed, &["warning", "U+2028", "policy.toml:2:7"]);
}

#[test]
fn a_latin_1_byte_is_refused_with_its_line() {
    let words = ["policy.toml:3", "not UTF-8", "save the file as UTF-8"];
    for line in [&b"paths = ['/caf\xe9']"[..], b"# caf\xe9"] {
        let setup = Setup::new();
        setup.write("policy.toml", [b"[[allow]]\nhost = 'a.test'\n", line].concat());
        assert_contains(&setup.portcullis(&["proxy"]).run().exits(2), &words);
        let check = setup.portcullis(&["check", "--json"]).run();
        assert_contains(&check.exits(1), &words);
        assert_fields(&check.json()["problems"][0], json!({"line": 3}));
    }
}
