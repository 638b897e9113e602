//! What a proxy changes in a head, and what it must leave.

use super::{OK, Scene};
use crate::harness::*;

#[test]
fn hop_by_hop_headers_stop_at_the_proxy_and_via_is_added() {
    const HOP: &str = "Connection: X-Hop, Host\r\nConnection: x-other\r\nX-Hop: gone\r\nX-Other: gone\r\n\
        Keep-Alive: gone\r\nProxy-Connection: gone\r\nUpgrade: gone\r\nTE: gone\r\nVia: 1.1 earlier\r\n\
        x-KEPT: one\r\nx-KEPT: two\r\n";
    let scene = Scene::new();
    let (mut client, mut server) =
        scene.begin("GET", &format!("{HOP}Authorization: Bearer kept\r\n"));
    let request = server.until("\r\n\r\n");
    assert_contains(&request, &["Host: raw.test:", "Authorization: Bearer kept"]);
    server.say(format!("HTTP/1.1 204 No Content\r\n{HOP}Proxy-Authenticate: gone\r\n\r\n"));
    for head in [request, client.until("\r\n\r\n")] {
        assert!(!head.contains("gone") && !head.contains("X-Hop"), "{head}");
        assert_contains(
            &head,
            &["x-KEPT: one\r\nx-KEPT: two", "1.1 earlier\r\nVia: 1.1 portcullis"],
        );
    }
}

#[test]
fn path_and_query_pass_byte_for_byte() {
    let scene = Scene::new();
    for (method, sent, forwarded) in [
        ("GET", "//a/./b/../%2e%2E;c?", "//a/./b/../%2e%2E;c?"),
        ("GET", "/{a}|[b]?c={d}|^`%zz", "/{a}|[b]?c={d}|^`%zz"),
        ("GET", "/ü?ü", "/ü?ü"),
        ("GET", "", "/"),
        ("GET", "?a=b", "/?a=b"),
        ("PROPFIND", "/", "/"),
        ("OPTIONS", "/", "/"),
        ("OPTIONS", "?a", "/?a"),
        ("OPTIONS", "", "*"),
    ] {
        let _client = scene.send(scene.request(method, sent, ""));
        let line = scene.origin.accept().until("\r\n");
        assert_eq!(line, format!("{method} {forwarded} HTTP/1.1\r\n"));
    }
    let (mut client, mut server) = scene.tunnel();
    client.say("OPTIONS * HTTP/1.1\r\nHost: raw.test\r\n\r\n");
    server.hears("OPTIONS * HTTP/1.1\r\n");
}

#[test]
fn max_forwards_counts_this_hop_for_options_and_trace() {
    let scene = Scene::new();
    for method in ["OPTIONS", "TRACE"] {
        scene.send(scene.request(method, "/", "Max-Forwards: 0\r\n")).answer(200);
    }
    assert_eq!(scene.gate.dns.asked(), [""; 0]);
    for (method, sent, forwarded) in [("OPTIONS", 1, 0), ("TRACE", 5, 4), ("GET", 0, 0)] {
        let (_client, mut server) = scene.begin(method, &format!("Max-Forwards: {sent}\r\n"));
        assert_contains(&server.head(), &[&format!("max-forwards: {forwarded}\r\n")]);
    }
}

#[test]
fn the_origin_decides_whether_a_client_continues() {
    const EXPECT: &str = "Expect: 100-continue\r\nContent-Length: 4\r\n";
    let scene = Scene::new();
    let (mut client, mut server) = scene.begin("PUT", EXPECT);
    assert_contains(&server.head(), &["expect: 100-continue"]);
    server.say("HTTP/1.1 401 Unauthorized\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
    client.answer(401);

    for word in ["HTTP/1.1 100 Continue\r\n\r\n", ""] {
        let (mut client, mut server) = scene.begin("PUT", EXPECT);
        server.head();
        server.say(word);
        client.answer(100);
        client.say("body");
        server.hears("body");
        server.say(OK.replace("OK\r\n", "OK\r\nConnection: close\r\n"));
        assert_eq!(client.answer(200), "ok");
    }
    scene.send(format!("PUT http://denied.test/ HTTP/1.1\r\n{EXPECT}\r\n")).answer(403);
}

#[test]
fn early_hints_are_not_taken_for_the_answer() {
    let scene = Scene::new();
    let (mut client, mut server) = scene.begin("GET", "");
    server.head();
    server.say("HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n").say(OK);
    assert_eq!(client.answer(200), "ok");
}
