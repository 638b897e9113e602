//! What an orchestrator and an operator can do.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::*;

#[test]
fn an_id_is_never_reused_and_never_a_path() {
    let mut gate = World::new().setup("").serve();
    for id in ["../x", "a/b", "", ".", "a b", &"a".repeat(65)] {
        gate.admin("POST", "/v1/sessions", json!({"id": id})).is(400);
    }
    let id = "a".repeat(64);
    let session = gate.session(json!({"id": id}));
    for socket in ["proxy_socket", "mediator_socket"].map(|name| session.field(name)) {
        assert!(socket.starts_with('/') && socket.len() <= 107, "{socket}");
    }
    gate.admin("POST", "/v1/sessions", json!({"id": id})).is(409);
    gate.portcullis(&["session", "end", &id]).run().exits(0);
    assert!(!Path::new(session.field("proxy_socket")).parent().unwrap().exists());
    gate.restart();
    gate.admin("POST", "/v1/sessions", json!({"id": id})).is(409);
}

#[test]
fn the_admin_socket_is_the_owners_and_refuses_bad_requests() {
    let gate = World::new().setup("").serve();
    let mode = gate.path("state/admin.sock").metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    for bad in [
        json!({"policy": "reserch"}),
        json!({"allow": ["https://a.test/x"]}),
        json!({"ttl": 0}),
        json!({"tll": 5}),
    ] {
        gate.admin("POST", "/v1/sessions", bad).is(400);
    }
    gate.admin("GET", "/v1/sessions/nobody", Value::Null).is(404);
    for (size, status) in [(1 << 20, 201), ((1 << 20) + 1, 413)] {
        gate.write("body", "{}".to_owned() + &" ".repeat(size - 2));
        let curl =
            Curl::new("http://localhost/v1/sessions").unix_socket(&gate.path("state/admin.sock"));
        curl.args(["--data-binary", &format!("@{}", gate.path("body").display())])
            .send()
            .is(status);
    }
}

#[test]
fn allow_alone_is_the_whole_allowlist_and_never_beats_a_deny() {
    let world = World::new();
    let gate = world.setup("[[deny]]\nhost = 'bad.test'\n").serve();
    gate.write("policy.toml", gate.read("policy.toml") + BILLING);
    wait_until("the grant", || gate.ask_for_billing().status == 200);
    let private = format!("private.test:{}", world.private.port());
    let session = gate.session(json!({"allow": [private, "*.test"]}));
    session.gets(&world.private.url("/"), 200);
    session.gets(&world.public.url("/"), 403);
    assert_contains(&session.gets("http://bad.test/", 403), &["host_denied"]);
    session.ask_for_billing().is(403);

    let both = gate.session(
        json!({"policy": "research", "allow": [format!("public.test:{}", world.public.port())]}),
    );
    both.gets(&world.private.url("/"), 200);
    both.gets(&world.public.url("/"), 200);
    both.ask_for_billing().is(200);
}

#[test]
fn an_operator_sees_what_was_refused_and_opens_it_for_a_while() {
    let world = World::new();
    let gate = world.setup("").serve();
    let session = Session(gate.portcullis(&["session", "create", "--json"]).run().json());
    let id = session.field("id");
    session.gets(&world.private.url("/"), 403);
    let show = || gate.portcullis(&["session", "show", id]).run().exits(0);
    wait_until("the refusal in show", || show().contains("private.test"));
    assert_contains(&gate.portcullis(&["session", "list"]).run().exits(0), &[id]);

    let host = format!("private.test:{}", world.private.port());
    gate.portcullis(&["session", "allow", id, &host, "--ttl", "3s"]).run().exits(0);
    session.gets(&world.private.url("/"), 200);
    world.private.hang();
    assert_eq!(
        session.dial().say(format!("GET {} HTTP/1.1\r\n\r\n", world.private.url("/"))).rest(),
        ""
    );
    session.gets(&world.private.url("/"), 403);
    session.gets(&world.public.url("/"), 200);
}

#[test]
fn a_session_ends_on_time_unless_it_is_extended() {
    let world = World::new();
    let gate = world.setup("").serve();
    let extended = gate.session(json!({"ttl": 3}));
    gate.admin("POST", &extended.route("/extend"), json!({"ttl": 300})).is(200);
    let brief = gate.session(json!({"ttl": 3}));
    assert_eq!(brief.tunnel(&world.raw.authority()).rest(), "");
    gate.event(json!({"type": "session.ended", "session": brief.field("id")}));
    extended.gets(&world.public.url("/"), 200);
}

#[test]
fn a_reload_reaches_the_sessions_of_a_named_policy() {
    let world = World::new();
    let gate = world.setup("").serve();
    let session = gate.session(research());
    let mut tunnel = session.tunnel(&world.raw.authority());
    gate.write("research.toml", "");
    assert_eq!(tunnel.rest(), "");
    wait_until("the grant to go", || session.ask_for_billing().status == 403);
}
