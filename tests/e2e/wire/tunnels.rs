//! What a tunnel may carry besides TLS, and upgrades.

use std::net::Shutdown;

use super::{OK, Scene};
use crate::harness::*;

const OTHER_PROTOCOLS: [&[u8]; 6] = [
    b"SSH-2.0-OpenSSH_9.6\r\n",
    b"\0\0\0\x08\x04\xd2\x16\x2f",
    b"*1\r\n$4\r\nPING\r\n",
    b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    b"EHLO denied.test\r\n",
    b"\x17\x03\x03\x00\x04data",
];

#[test]
fn a_tunnel_is_granted_with_no_length_whatever_its_host_header() {
    let scene = Scene::new();
    for rest in ["1.0\r\n", "1.1\r\nHost: raw.test\r\n", "1.1\r\nContent-Length: 0\r\n"] {
        let head =
            scene.send(format!("CONNECT {} HTTP/{rest}\r\n", scene.origin.authority())).head();
        assert_contains(&head, &[" 200 "]);
        assert!(!head.contains("content-length") && !head.contains("transfer-encoding"), "{head}");
    }
}

#[test]
fn every_request_in_a_tunnel_must_name_its_host() {
    let scene = Scene::new();
    let host = scene.origin.authority();
    let good = format!("GET /good HTTP/1.1\r\nHost: {host}\r\n\r\n");
    let (mut client, mut server) = scene.tunnel();
    let bad = [
        "GET / HTTP/1.1\r\nHost: denied.test\r\n\r\n".to_owned(),
        "GET / HTTP/1.1\r\nHost: raw.test:1\r\n\r\n".to_owned(),
        "GET / HTTP/1.1\r\n\r\n".to_owned(),
        format!("GET http://denied.test/ HTTP/1.1\r\nHost: {host}\r\n\r\n"),
        format!("GET / HTTP/1.1\r\nHost: {host}\r\nHost: denied.test\r\n\r\n"),
    ];
    client.say(&good);
    for request in &bad {
        client.say(request).say(&good);
    }
    for refusals in 0..=bad.len() {
        assert_contains(&server.head(), &["get /good "]);
        server.say(OK);
        if refusals > 0 {
            assert_contains(&client.answer(403), &["host_mismatch"]);
        }
        assert_eq!(client.answer(200), "ok");
    }
    scene.denied("host_mismatch", bad.len());
    client.say(format!("CONNECT {host} HTTP/1.1\r\n\r\n")).answer(403);
    assert_eq!(client.rest(), "");
}

#[test]
fn other_protocols_never_reach_the_origin() {
    let scene = Scene::new();
    for opening in OTHER_PROTOCOLS {
        let (mut client, server) = scene.tunnel();
        assert_eq!(client.say(opening).rest(), "");
        assert_silent(&server);
    }
    scene.denied("protocol_not_allowed", OTHER_PROTOCOLS.len());
}

#[test]
fn a_tunnel_cannot_change_protocol_after_a_good_request() {
    let scene = Scene::new();
    let (mut client, mut server) = scene.tunnel();
    client.say(scene.request("GET", "/", "")).say(super::client_hello("denied.test"));
    server.head();
    server.say(OK);
    client.answer(200);
    client.rest();
    assert_silent(&server);
    scene.denied("protocol_not_allowed", 1);
}

/// The origin's connection may stay open for reuse, but nothing has come on it.
#[track_caller]
fn assert_silent(server: &std::net::TcpStream) {
    server.set_nonblocking(true).unwrap();
    assert_eq!(server.peek(&mut [0]).unwrap_or(0), 0);
}

#[test]
fn a_tcp_rule_carries_any_protocol_and_theserver_may_speak_first() {
    let origin = TcpOrigin::new();
    let gate = Setup::new().policy(&origin.rule()).proxy();
    for opening in OTHER_PROTOCOLS {
        let mut client = gate.tunnel(&origin.authority());
        let mut server = origin.accept();
        server.say("greeting");
        client.hears("greeting");
        client.say(opening);
        server.hears(opening);
    }
}

#[test]
fn without_a_tcp_rule_aserver_that_speaks_first_is_not_heard() {
    let scene = Scene::with("limits.head_timeout = '2s'");
    let (mut client, mut server) = scene.tunnel();
    server.say("SSH-2.0-OpenSSH_9.6\r\n");
    assert_eq!(client.rest(), "");
    assert_contains(
        &scene.gate.event(json!({"reason": "protocol_not_allowed"})).to_string(),
        &["tcp"],
    );
}

#[test]
fn nothing_behind_a_refused_connect_is_read() {
    let scene = Scene::new();
    for (target, status) in [("denied.test:443", 403), ("raw.test:1", 403), ("127.1:443", 400)] {
        let behind = scene.request("GET", "/", "");
        let mut client = scene.send(format!("CONNECT {target} HTTP/1.1\r\n\r\n{behind}"));
        client.answer(status);
        assert_eq!(client.rest(), "");
    }
    assert_eq!(scene.gate.dns.asked(), [""; 0]);
}

#[test]
fn a_websocket_is_relayed_after_the_101_plainly_and_in_a_tunnel() {
    const UPGRADE: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\n";
    let scene = Scene::new();
    for tunnel in [false, true] {
        let host = scene.origin.authority();
        let mut client = if tunnel { scene.gate.tunnel(&host) } else { scene.gate.dial() };
        client.say(scene.request("GET", "/", UPGRADE) + "early");
        let mut server = scene.origin.accept();
        assert_contains(&server.head(), &["connection: upgrade", "upgrade: websocket"]);
        server.say(format!("HTTP/1.1 101 Switching Protocols\r\n{UPGRADE}\r\nfirst"));
        assert_contains(&client.head(), &[" 101 ", "connection: upgrade", "upgrade: websocket"]);
        client.hears("first");
        client.shutdown(Shutdown::Write).unwrap();
        assert_eq!(server.rest(), "early");
        server.say("last").shutdown(Shutdown::Write).unwrap();
        assert_eq!(client.rest(), "last");
    }
}

#[test]
fn a_declined_websocket_opens_no_relay() {
    let scene = Scene::new();
    let (mut client, mut server) =
        scene.begin("GET", "Connection: Upgrade\r\nUpgrade: websocket\r\n");
    client.say("GET http://denied.test/ HTTP/1.1\r\n\r\n");
    server.head();
    server.say(OK);
    client.answer(200);
    client.answer(403);
    assert_silent(&server);
}

#[test]
fn no_other_upgrade_is_offered_or_taken() {
    let scene = Scene::new();
    for offer in ["h2c", "TLS/1.3", "h2c, websocket"] {
        let headers = format!(
            "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: {offer}\r\nHTTP2-Settings: AA\r\n"
        );
        let (mut client, mut server) = scene.begin("GET", &headers);
        let head = server.head();
        assert!(!["h2c", "tls/", "http2"].iter().any(|word| head.contains(word)), "{head}");
        server
            .say("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n");
        client.answer(502);
        assert_eq!(server.rest(), "");
    }
}
