//! `include` in a policy.

use super::*;

const DENY: &str = "[[deny]]\nhost = 'api.test'\n";

#[test]
fn a_companys_deny_list_beats_a_policy_and_reloads() {
    let origin = Origin::http("api.test");
    let setup = Setup::new().policy(&format!("include = ['company.toml']\n{}", origin.rule()));
    setup.write("company.toml", "# Nothing yet.");
    let gate = setup.serve();
    let session = gate
        .session(json!({"allow": [format!("api.test:{}", origin.port())], "default_policy": true}));
    session.gets(&origin.url("/"), 200);
    gate.write("company.toml", format!("\u{feff}{}", DENY.replace('\n', "\r\n")));
    wait_until("the deny", || gate.get(&origin.url("/")).status == 403);
    session.gets(&origin.url("/"), 403);
    assert_contains(
        &gate.event(json!({"type": "egress.denied"}))["rule"].to_string(),
        &["company.toml:2"],
    );

    std::fs::remove_file(gate.path("company.toml")).unwrap();
    gate.event(json!({"type": "policy.rejected"}));
    gate.get(&origin.url("/")).is(403);
}

#[test]
fn an_emptied_deny_list_lifts_no_deny() {
    let origin = Origin::http("api.test");
    let setup = Setup::new().policy(&format!("include = ['company.toml']\n{}", origin.rule()));
    setup.write("company.toml", DENY);
    let gate = setup.serve();
    gate.write("company.toml", "\n");
    let rejected = gate.event(json!({"type": "policy.rejected"}));
    assert_contains(&rejected.to_string(), &["this file is empty"]);
    gate.get(&origin.url("/")).is(403);
}

#[test]
fn an_included_file_can_only_forbid() {
    let setup = Setup::new().policy("include = ['company.toml']");
    assert_contains(&setup.portcullis(&["check"]).run().exits(1), &["company.toml"]);
    for text in ["[[allow]]\nhost = 'a.test'", "include = ['policy.toml']", "mode = 'report'"] {
        setup.write("company.toml", text);
        assert_contains(&setup.portcullis(&["check"]).run().exits(1), &["only [[deny]]"]);
    }
}

#[test]
fn a_runs_own_policy_takes_its_includes_to_the_gate() {
    let origin = Origin::http("api.test");
    let gate = Setup::new().serve();
    gate.write("own.toml", format!("include = ['company.toml']\n{}", origin.rule()));
    gate.write("company.toml", DENY);
    let mut run = Runtime::Bwrap.run(&gate);
    run.args(["--policy", "own.toml", "--", "curl", "-s", &origin.url("/")]).run().exits(0);
    assert_contains(
        &gate.event(json!({"type": "egress.denied"}))["rule"].to_string(),
        &["company.toml:2"],
    );
}
