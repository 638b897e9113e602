//! Bodies pass as they come, and end where their sender ended them.

use std::io::{ErrorKind, Read};

use super::{OK, Scene};
use crate::harness::*;

const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";

#[test]
fn chunks_and_trailers_pass_both_ways_piece_by_piece() {
    const HEADERS: &str = "Transfer-Encoding: chunked\r\nTrailer: X-Sum\r\n";
    let scene = Scene::new();
    let (mut client, mut server) = scene.begin("POST", &format!("{HEADERS}TE: trailers\r\n"));
    assert_contains(&server.head(), &["transfer-encoding: chunked", "te: trailers"]);
    let stream = |from: &mut std::net::TcpStream, to: &mut std::net::TcpStream| {
        for piece in ["3\r\none\r\n", "3\r\ntwo\r\n"] {
            from.say(piece);
            to.hears(piece);
        }
        from.say("0\r\nX-Sum: 6\r\nHost: denied.test\r\n\r\n");
        assert_eq!(to.head(), "0\r\nx-sum: 6\r\n\r\n");
    };
    stream(&mut client, &mut server);
    server.say(format!("HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n{HEADERS}\r\n"));
    assert_contains(&client.head(), &["transfer-encoding: chunked"]);
    stream(&mut server, &mut client);
}

#[test]
fn answers_with_no_body_leave_the_connection_in_step() {
    let scene = Scene::new();
    let mut client = scene.gate.dial();
    for (method, answer, kept) in [
        ("HEAD", "200 OK\r\nContent-Length: 99", "content-length: 99"),
        ("HEAD", "200 OK\r\nTransfer-Encoding: chunked", " 200 "),
        ("GET", "204 No Content", " 204 "),
        ("GET", "304 Not Modified\r\nContent-Length: 99", " 304 "),
    ] {
        client.say(scene.request(method, "/", ""));
        let mut server = scene.origin.accept();
        server.head();
        server.say(format!("HTTP/1.1 {answer}\r\nConnection: close\r\n\r\n"));
        let head = client.head();
        assert!(head.starts_with("http/1.1 ") && head.contains(kept), "{head}");
        assert!(!head.contains("content-length: 0"), "{head}");
    }
    assert_contains(&client.say("HEAD http://denied.test/ HTTP/1.1\r\n\r\n").head(), &[" 403 "]);
    client.say("GET http://denied.test/ HTTP/1.1\r\n\r\n").answer(403);
}

#[test]
fn an_http_1_0_client_gets_no_chunks() {
    let scene = Scene::new();
    let mut client =
        scene.send(format!("GET http://{}/ HTTP/1.0\r\n\r\n", scene.origin.authority()));
    let mut server = scene.origin.accept();
    assert_contains(&server.head(), &["host: raw.test:", "via: 1.0 portcullis"]);
    server.say(CHUNKED).say("2\r\nok\r\n0\r\n\r\n");
    assert!(!client.head().contains("chunked"));
    assert_eq!(read_to_end(client), b"ok");
}

#[test]
fn an_answer_that_ends_with_a_close_leaves_the_client_connected() {
    let scene = Scene::new();
    let (mut client, mut server) = scene.begin("GET", "");
    server.head();
    server.say("HTTP/1.0 200 OK\r\n\r\nok");
    drop(server);
    assert_contains(&client.head(), &["transfer-encoding: chunked", "via: 1.0 portcullis"]);
    client.hears("2\r\nok\r\n0\r\n\r\n");
    client.say(scene.request("GET", "/", ""));
    let mut server = scene.origin.accept();
    server.head();
    server.say(OK);
    client.answer(200);
}

#[test]
fn a_truncated_answer_never_looks_complete() {
    let scene = Scene::new();
    for start in [
        format!("{CHUNKED}4\r\nhalf\r\n"),
        "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf".to_owned(),
        "HTTP/1.0 200 OK\r\n\r\nhalf".to_owned(),
    ] {
        for version in ["HTTP/1.1", "HTTP/1.0"] {
            let mut client = scene.send(scene.request("GET", "/", "").replace("HTTP/1.1", version));
            let mut server = scene.origin.accept();
            server.head();
            server.say(&start);
            let head = client.head();
            client.until("half");
            if start.starts_with("HTTP/1.0") {
                rustix::net::sockopt::set_socket_linger(&server, Some(Default::default())).unwrap();
            }
            drop(server);
            if head.contains("chunked") || head.contains("content-length: 9") {
                assert_eq!(client.rest().trim(), "");
            } else {
                // Where a close ends the body, only a reset can say that it failed.
                let end = client.read(&mut [0]).map_err(|error| error.kind());
                assert_eq!(end, Err(ErrorKind::ConnectionReset), "{start:?}");
            }
        }
    }
}

#[test]
fn a_truncated_or_garbled_upload_never_looks_complete() {
    let scene = Scene::new();
    for end in ["", "zz\r\n", "2\nab\n0\n\n", "fffffffffffffffff\r\n"] {
        let (mut client, mut server) = scene.begin("POST", "Transfer-Encoding: chunked\r\n");
        client.say("4\r\nhalf\r\n");
        server.until("half\r\n");
        client.say(end).shutdown(std::net::Shutdown::Write).unwrap();
        assert_eq!(server.rest(), "", "{end:?}");
        client.answer(400);
    }
}
