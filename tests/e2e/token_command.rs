//! `portcullis token`: its output forms, its ways to the mediator, and tokens for one request.

use std::process::Command;

use crate::harness::*;

const READ: &str = "billing --scope invoices:read";

/// A sandbox's shell, which has the mediator's socket and the command as `$P`.
fn sandbox(gate: &Gate, script: &str) -> Command {
    let mut shell = command("sh");
    shell.args(["-ec", script]).current_dir(gate.home()).env("HOME", gate.home());
    shell.env_remove("XDG_STATE_HOME").env_remove("XDG_CONFIG_HOME");
    shell.env("P", PORTCULLIS).env("PORTCULLIS_SOCKET", gate.path("mediator.sock"));
    shell
}

#[track_caller]
fn claims(gate: &Gate, token: &str) -> Value {
    Api::billing(gate).call(token.trim()).is(200).json()["claims"].take()
}

#[test]
fn a_shell_can_evaluate_the_exports() {
    let gate = Setup::new().policy(BILLING).mediator();
    let script = format!("eval \"$($P token {READ} --format shell)\"; printenv PORTCULLIS_TOKEN");
    assert_eq!(claims(&gate, &sandbox(&gate, &script).run().exits(0))["scope"], "invoices:read");

    let refused = sandbox(&gate, "$P token payroll --format shell").run();
    refused.exits(1);
    assert_eq!(refused.stdout, "");
}

#[test]
fn git_gets_a_token_for_the_audience_and_for_no_other_host() {
    let gate = Setup::new().policy(BILLING).mediator();
    let git = |action: &str, input: &str| {
        let helper = format!("credential.helper=!$P token {READ} --format git");
        let mut git = sandbox(
            &gate,
            &format!("printf '{input}\\n' | git -c \"{helper}\" credential {action}"),
        );
        git.env_remove("GIT_ASKPASS").env_remove("SSH_ASKPASS");
        git.envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_TERMINAL_PROMPT", "0")]).run()
    };
    for url in ["https://billing.test/repo.git", "https://BILLING.test:443"] {
        let filled = git("fill", &format!("url={url}")).exits(0);
        let password = filled.lines().find_map(|line| line.strip_prefix("password="));
        assert_eq!(claims(&gate, password.unwrap())["aud"], AUDIENCE);
    }
    for url in [
        "https://other.test",
        "http://billing.test",
        "https://billing.test:8443",
        "https://billing.test.other.test",
        "https://billing.test@other.test",
    ] {
        assert_contains(&git("fill", &format!("url={url}")).exits(128), &["could not read"]);
    }
    for action in ["approve", "reject"] {
        assert_eq!(git(action, &format!("url={AUDIENCE}\\nusername=a\\npassword=b")).exits(0), "");
    }
    assert_eq!(gate.events(json!({"type": "token.issued"})).len(), 2);
}

#[test]
fn a_bound_credential_is_for_one_request_under_its_audience() {
    let gate = Setup::new().policy(BILLING).config("credentials.billing.bound = true").mediator();
    let token = |flags: &str| sandbox(&gate, &format!("$P token {READ} {flags}")).run();

    let bound =
        token(&format!("--method POST --url '{AUDIENCE}/invoices/7?key=hush#top'")).exits(0);
    let expected = json!({"htm": "POST", "htu": format!("{AUDIENCE}/invoices/7")});
    assert_fields(&claims(&gate, &bound), expected);

    assert_contains(&token("").exits(1), &["invalid_request", "method and url"]);
    let elsewhere = token("--method GET --url 'https://other.test/?key=hush'").exits(1);
    assert_contains(&elsewhere, &["invalid_target", AUDIENCE]);
    gate.ask(json!({"credential": "billing", "scope": "invoices:read", "method": "GET"})).is(400);
    assert_eq!(gate.events(json!({"type": "token.denied"})).len(), 3);
    assert!(!format!("{:?}", gate.events(json!({}))).contains("hush"));
}

#[test]
fn a_private_key_is_never_sent() {
    let gate = Setup::new().policy(BILLING).mediator();
    gate.write("key", rcgen::KeyPair::generate().unwrap().serialize_pem());
    for flag in ["--csr", "--public-key"] {
        let printed = sandbox(&gate, &format!("$P token {READ} {flag} ../key")).run().exits(2);
        assert_contains(&printed, &["holds a private key"]);
    }
    assert!(gate.events(json!({"credential": "billing"})).is_empty());
}

#[test]
fn with_no_socket_it_asks_through_the_proxy() {
    let gate = Setup::new().policy(BILLING).serve();
    let session = gate.session(json!({}));
    let token = |proxy: &str, args: &str| {
        let script = format!("unset PORTCULLIS_SOCKET; $P token {args}");
        sandbox(&gate, &script).env("HTTP_PROXY", proxy).run()
    };
    let proxy = session.field("proxy_url");
    assert_eq!(claims(&gate, &token(proxy, READ).exits(0))["sub"], session.field("id"));
    assert_contains(&token(proxy, "payroll").exits(1), &["invalid_target"]);
    assert_contains(&token(&proxy.replace('@', "x@"), READ).exits(1), &["407"]);
}

#[test]
fn a_proxy_that_is_away_is_named_without_its_password() {
    let gate = Setup::new().mediator();
    let away = Port::reserve();
    let mut token = sandbox(&gate, &format!("unset PORTCULLIS_SOCKET; $P token {READ}"));
    let printed =
        token.env("HTTP_PROXY", format!("http://a:hush@{}", away.address())).run().exits(2);
    assert_contains(&printed, &["through the proxy in HTTP_PROXY"]);
    assert!(!printed.contains("hush"), "{printed}");
}
