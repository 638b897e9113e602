//! What a policy's text means.
#![cfg(test)]

use portcullis_files::Source;
use portcullis_policies::{Policy, Reason, Target};

fn policy(text: &str) -> Policy {
    Policy::parse(&Source::new("policy.toml", text)).unwrap()
}

fn verdict(policy: &Policy, target: &str) -> Result<(), Reason> {
    policy
        .decide(&Target::parse(target, Some(443)).unwrap())
        .map(drop)
        .map_err(|denial| denial.reason)
}

fn error(text: &str) -> String {
    Policy::parse(&Source::new("policy.toml", text)).unwrap_err().to_string()
}

#[test]
fn an_empty_policy_denies_all() {
    assert_eq!(verdict(&policy(""), "a.test"), Err(Reason::HostNotAllowed));
}

#[test]
fn a_wildcard_covers_any_depth_but_not_the_bare_domain() {
    let policy = policy("[[allow]]\nhost = '*.a.test'");
    assert_eq!(verdict(&policy, "x.y.a.test"), Ok(()));
    assert_eq!(verdict(&policy, "x.a.test:8443"), Err(Reason::PortNotAllowed));
    for host in ["a.test", "xa.test", "x.a.test.evil.test"] {
        assert_eq!(verdict(&policy, host), Err(Reason::HostNotAllowed), "{host}");
    }
}

#[test]
fn a_regex_matches_the_whole_name_anchored_or_not() {
    let policy = policy(
        r"allow = [{ host_regex = 'API\.a\.test|b\.test' }, { host_regex = '^n[0-9]+\.(c|d)\.test$' }]",
    );
    for host in ["api.a.test", "b.test", "n12.d.test"] {
        assert_eq!(verdict(&policy, host), Ok(()), "{host}");
    }
    for host in ["api.a.test.evil.test", "xb.test", "n.c.test"] {
        assert_eq!(verdict(&policy, host), Err(Reason::HostNotAllowed), "{host}");
    }
}

#[test]
fn a_deny_beats_any_allow_on_every_port() {
    let policy =
        policy("[[deny]]\nhost = 'bücher.a.test'\n[[allow]]\nhost_regex = '.*'\nports = 'any'");
    assert_eq!(verdict(&policy, "XN--bcher-kva.a.test.:8443"), Err(Reason::HostDenied));
    assert_eq!(verdict(&policy, "b.a.test:8443"), Ok(()));
}

#[test]
fn a_quiet_deny_never_silences_a_loud_one() {
    let policy = policy("deny = [{ host = '*.a.test', alert = false }, { host = 'loud.a.test' }]");
    let alerts = |host| policy.decide(&Target::parse(host, Some(443)).unwrap()).unwrap_err().alert;
    assert!(alerts("loud.a.test"));
    assert!(!alerts("quiet.a.test"));
}

#[test]
fn a_private_address_needs_a_rule_that_lists_it() {
    let policy = policy("[[allow]]\nhost = 'a.test'\naddresses = ['10.20.0.0/16']");
    let permit = policy.decide(&Target::parse("a.test:443", None).unwrap()).unwrap();
    let internal = ["10.30.0.0/16".parse().unwrap()];
    let own: std::net::IpAddr = "1.2.3.4".parse().unwrap();
    let passes =
        |ip: &str| permit.check_address(ip.parse().unwrap(), &internal, |ip| ip == own).is_ok();
    assert!(passes("10.20.0.1") && passes("10.30.0.1") && passes("1.1.1.1"));
    assert!(
        !passes("10.21.0.1")
            && !passes("127.0.0.1")
            && !passes("1.2.3.4")
            && !passes("64:ff9b::102:304")
    );
}

#[test]
fn a_file_as_people_save_it_loads_like_a_clean_one() {
    let policy = policy("\u{feff}[[allow]]\r\nhost = \"  API.A.test \"\r\n");
    let permit = policy.decide(&Target::parse("api.a.test:443", None).unwrap()).unwrap();
    assert_eq!(permit.rule().unwrap().location().to_string(), "policy.toml:2");
}

#[test]
fn an_error_says_where_what_and_what_to_do() {
    assert_eq!(
        error("[[allow]]\nhots = 'a.test'"),
        "error: unknown key `hots`\n  ┌─ policy.toml:2:1\n  │\n2 │ hots = 'a.test'\n  │ ^^^^\n  │\n  = did you mean `host`?"
    );
    for (line, mend) in [
        ("host = 'https://A.test/v1'", r#"write host = "a.test""#),
        ("host = 'a.test:8443'", r#"write host = "a.test" and ports = [8443]"#),
        ("host = '.a.test'", r#"write host = "*.a.test""#),
        (r"host = '^a\.test$'", r"write host_regex = '^a\.test$'"),
        (r#"host_regex = "a\.test""#, "single quotes"),
        ("host_regex = '*.a.test'", r#"write host = "*.a.test""#),
        ("host_regex = '(a{200}){200}'", "too complex"),
        ("host =\u{a0}'a.test'", "no-break space"),
        ("```", "Markdown fence"),
        ("ports = 443", "write ports = [443, 8443]"),
        ("ports = [70000]", "from 1 to 65535"),
    ] {
        let error = error(&format!("[[allow]]\n{line}"));
        assert!(error.contains(mend) && error.contains("policy.toml:2:"), "{error}");
    }
    assert!(error("[allow]\nhost = 'a.test'").contains("double brackets"));
}

#[test]
fn a_policy_past_its_limits_is_not_loaded() {
    let pattern = |length| format!("[[allow]]\nhost_regex = '{}'", "a".repeat(length));
    policy(&pattern(1024));
    assert!(error(&pattern(1025)).contains("1 KiB"));
    assert!(error(&"[[deny]]\nhost = 'a.test'\n".repeat(100_001)).contains("100000 rules"));
}

#[test]
fn a_wide_private_range_does_not_open_a_metadata_service() {
    let passes = |addresses: &str, ip: &str| {
        let policy = policy(&format!("[[allow]]\nhost = 'a.test'\naddresses = ['{addresses}']"));
        let permit = policy.decide(&Target::parse("a.test:443", None).unwrap()).unwrap();
        permit.check_address(ip.parse().unwrap(), &[], |_| false).is_ok()
    };
    assert!(!passes("100.64.0.0/10", "100.100.100.200") && !passes("fc00::/7", "fd00:ec2::254"));
    assert!(passes("100.64.0.0/10", "100.100.100.201") && passes("fd00:ec2::254", "fd00:ec2::254"));
}
