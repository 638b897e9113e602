//! A message that could be read in two ways does not pass.

use super::Scene;
use crate::harness::*;

const AMBIGUOUS: [&str; 14] = [
    "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n",
    "Transfer-Encoding: chunked\r\nContent-Length: 5\r\n",
    "Transfer-Encoding: chunked\ncontent-length:5\r\n",
    "Content-Length: 5\r\nContent-Length: 6\r\n",
    "Content-Length: 5, 6\r\n",
    "Content-Length: +5\r\n",
    "Transfer-Encoding: gzip, chunked\r\n",
    "Transfer-Encoding: chunked, identity\r\n",
    "Transfer-Encoding: xchunked\r\n",
    "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked\r\n",
    "Transfer-Encoding:\r\n chunked\r\n",
    "Transfer-Encoding : chunked\r\n",
    "X-Folded: a\r\n\tb\r\n",
    "X-Bare: a\rTransfer-Encoding: chunked\r\n",
];

#[test]
fn an_ambiguous_request_is_refused_wherever_it_stands_and_nothing_follows_it() {
    let origin = Origin::http("allowed.test");
    let gate = Setup::new().policy(&origin.rule()).proxy();
    let post = |path, rest: &str| format!("POST {} HTTP/1.1\r\n{rest}", origin.url(path));
    let openings = [
        String::new(),
        post("/good", "Content-Length: 4\r\n\r\n\r\n\r\n"),
        post(
            "/good",
            "Transfer-Encoding: chunked\r\n\r\nA;x=1\r\nPOST /\r\n\r\n\r\n0\r\nX: y\r\n\r\n",
        ),
    ];
    for opening in &openings {
        for headers in AMBIGUOUS {
            let bad = post("/bad", &format!("{headers}\r\n0\r\n\r\n")) + &post("/behind", "\r\n");
            let mut client = gate.dial();
            client.say(format!("{opening}{bad}"));
            if !opening.is_empty() {
                client.answer(200);
            }
            let rest = client.until("\r\n");
            assert!(rest.contains(" 400 "), "{opening:?} {headers:?}: {rest}");
            assert!(!client.rest().contains("HTTP/1.1 "), "{opening:?} {headers:?}");
        }
    }
    assert!(origin.requests().iter().all(|request| request.uri() == "/good"));
    let denials = gate.events(json!({"reason": "protocol_not_allowed"}));
    assert_eq!(denials.len(), openings.len() * AMBIGUOUS.len());
}

#[test]
fn chunked_requests_may_follow_each_other() {
    let origin = Origin::http("allowed.test");
    let gate = Setup::new().policy(&origin.rule()).proxy();
    let body = "POST / HTTP/1.1\r\nContent-Length: 1\r\n\r\n".repeat(5000);
    let request = format!(
        "POST {} HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n{:x}\r\n{body}\r\n0\r\n\r\n",
        origin.url("/"),
        body.len()
    );
    let client = gate.dial();
    std::thread::scope(|threads| {
        threads.spawn(|| _ = (&client).say(request.repeat(3)));
        for _ in 0..3 {
            assert!((&client).answer(200) == body);
        }
    });
}

#[test]
fn the_body_of_a_refused_request_is_never_read_as_a_request() {
    let scene = Scene::new();
    let inner = scene.request("GET", "/", "");
    let head =
        format!("POST http://denied.test/ HTTP/1.1\r\nContent-Length: {}\r\n\r\n", inner.len());
    let mut client = scene.send(head + &inner);
    client.shutdown(std::net::Shutdown::Write).unwrap();
    client.answer(403);
    assert_eq!(client.rest(), "");
    assert_eq!(scene.gate.dns.asked(), [""; 0]);
}

#[test]
fn an_answer_that_cannot_be_framed_is_a_502() {
    let scene = Scene::new();
    for answer in [
        "HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nok",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: gzip\r\n\r\nok",
        "HTTP/1.1 200 OK\r\nContent-Le",
        "SSH-2.0-OpenSSH_9.6\r\n",
        "",
    ] {
        let (mut client, mut server) = scene.begin("GET", "");
        server.head();
        server.say(answer);
        drop(server);
        client.answer(502);
    }
}

#[test]
fn an_answer_with_two_lengths_reaches_the_client_with_one() {
    let scene = Scene::new();
    let (mut client, mut server) = scene.begin("GET", "");
    server.head();
    server.say("HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n");
    server.say("2\r\nok\r\n0\r\n\r\n");
    assert!(!client.head().contains("content-length"));
    client.hears("2\r\nok\r\n0\r\n\r\n");
}
