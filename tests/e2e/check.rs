//! Mistakes in a config or a policy are told with file, line and mend.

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
