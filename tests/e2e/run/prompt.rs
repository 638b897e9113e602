//! `portcullis prompt`.

use super::*;

const POLICY: &str = "
    [[allow]]
    host = 'api.test'
    [[allow]]
    host = 'api.test'
    methods = ['POST']
    paths = ['/v1/**']
    [[deny]]
    host = 'telemetry.test'
";

#[test]
fn the_prompt_tells_the_policy_in_english_and_french() {
    let setup = Setup::new().policy(&format!("{POLICY}{BILLING}"));
    let prompt = |flags: &[&str]| setup.portcullis(&["prompt"]).args(flags).run().exits(0);
    let english = prompt(&["--pids=7"]);
    let token = "portcullis token billing --scope invoices:read";
    assert_contains(
        &english,
        &[
            "- `api.test` (only POST, `/v1/**`)",
            "- `telemetry.test`",
            token,
            "/home/agent/work",
            "7 processes",
            "offer an alternative",
        ],
    );
    assert_eq!(english.matches("api.test").count(), 1);
    assert_contains(
        &prompt(&["--lang=fr"]),
        &["(seulement POST", token, "proposez une alternative"],
    );
    let own = setup.path("project").display().to_string();
    assert_contains(
        &prompt(&["--work=project"]),
        &[&format!("`{own}`, where you start"), "wait for the user"],
    );
    assert!(!prompt(&["--network=none"]).contains("api.test"));
}

#[test]
fn the_prompt_of_a_session_has_its_own_hosts() {
    let gate = Setup::new().policy(&format!("{POLICY}{BILLING}")).serve();
    gate.session(json!({"id": "own", "allow": ["docs.test"]}));
    gate.session(json!({"id": "wider"}));
    gate.admin("POST", "/v1/sessions/wider/allow", json!({"host": "docs.test"})).is(200);
    let prompt = |id| gate.portcullis(&["prompt", "--session", id]).run().exits(0);
    assert_contains(&prompt("wider"), &["docs.test", "api.test", "billing"]);
    let own = prompt("own");
    assert!(
        own.contains("docs.test") && !own.contains("api.test") && !own.contains("billing"),
        "{own}"
    );
}
