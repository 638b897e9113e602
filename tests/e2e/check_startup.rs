//! What `check` passes, `serve` starts with.

use crate::harness::*;

const SINK: &str = "[[alerts]]\nurl = 'http://127.0.0.1:9/'\n";
const VAULT: &str = "[vault]\naddress = 'https://127.0.0.1:9'\n";

#[test]
fn check_refuses_what_keeps_serve_from_starting_and_names_the_cause() {
    let long_socket = format!("mediator.socket = '{}'", "s".repeat(120));
    for (config, cause) in [
        ("proxy.upstream_ca = 'lost.pem'", "lost.pem"),
        ("proxy.upstream_ca = 'token'", "must hold certificates"),
        (
            "proxy = { listen = ['tls:127.0.0.1:0'], tls = { cert_file = 'lost.pem', key_file = 'k' } }",
            "lost.pem",
        ),
        ("proxy.users = [{ name = 'a', password_file = 'lost' }]", "lost"),
        ("proxy.parents = [{ via = 'p.test:1', user = 'a', password_file = 'lost' }]", "lost"),
        (&format!("{VAULT}token_file = 'token'\nca_file = 'lost.pem'"), "lost.pem"),
        ("mediator.proxy_user = 'no-such-user'", "no such user"),
        ("mediator.introspection_secret_file = 'lost'", "introspection_secret_file"),
        (&SINK.repeat(2), "alike"),
        ("proxy = { listen = ['127.0.0.1:9'], metrics = '127.0.0.1:9' }", "both listen on port 9"),
        ("proxy.listen = ['[::]:9']\nmediator.http = '127.0.0.1:9'", "both listen on port 9"),
        ("mediator = { socket = 'a.sock', admin_socket = 'a.sock' }", "are both"),
        ("mediator.socket = 'token'", "is not a socket"),
        (&long_socket, "at most 107 bytes"),
        (&long_socket.replace("socket", "sessions_dir"), "sessions_dir"),
        ("state_dir = 'token/state'", "token/state"),
        (
            "proxy.users = [{ name = 'a', password_file = 'token' }]\ncredentials.key = { kind = 'file', path = 'token' }",
            "confined to its own files",
        ),
        ("policies.own = 'state/proxy/own.toml'", "the proxy's own folder"),
    ] {
        let setup = Setup::new().config(config);
        setup.write("token", "text");
        assert_contains(&setup.portcullis(&["check"]).run().exits(1), &[cause]);
        assert_contains(&setup.portcullis(&["serve"]).run().exits(2), &[cause]);
    }
}

#[test]
fn check_refuses_a_missing_secret_that_serve_would_start_without() {
    for config in [
        &format!("{VAULT}token_file = 'lost'"),
        "credentials.key = { kind = 'file', path = 'lost' }",
    ] {
        assert_contains(
            &Setup::new().config(config).portcullis(&["check"]).run().exits(1),
            &["lost"],
        );
    }
}

#[test]
fn off_its_host_a_config_needs_no_files_or_users_and_is_still_checked() {
    let setup =
        Setup::new().config("proxy.upstream_ca = 'lost.pem'\nmediator.proxy_user = 'no-such-user'");
    setup.portcullis(&["check", "--off-host"]).run().exits(0);
    for fault in ["mediator.admin_socket = 'mediator.sock'", &SINK.repeat(2)] {
        Setup::new().config(fault).portcullis(&["check", "--off-host"]).run().exits(1);
    }
}

#[test]
fn check_changes_nothing_and_passes_beside_the_running_gate() {
    let setup = Setup::new();
    setup.portcullis(&["check"]).run().exits(0);
    assert!(!setup.path("state").exists());
    setup.serve().portcullis(&["check"]).run().exits(0);
}
