//! What opened TLS carries.

use std::process::Stdio;

use hyper::Version;
use tokio_rustls::rustls::ServerConnection;

use super::*;

/// Each client's version against an origin with and without HTTP/2.
fn in_every_pairing(check: impl Fn(&Gate, &str, &LiveOrigin)) {
    let ca = Ca::new();
    for offers_h2 in [false, true] {
        let origin = LiveOrigin::start(HOST, &ca.acceptor(HOST), offers_h2);
        let gate = setup(&ca, &(origin.rule() + OPEN)).proxy();
        for version in VERSIONS {
            check(&gate, version, &origin);
            let is_h2 = origin.requests().pop().unwrap().version() == Version::HTTP_2;
            assert_eq!(is_h2, offers_h2 && version == "--http2");
        }
    }
}

#[test]
fn large_bodies_pass_both_ways() {
    let mut noise = vec![0; 16 << 20];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    in_every_pairing(|gate, version, origin| {
        gate.write("sent", &noise);
        let upload =
            curl(gate, version, &origin.url("/")).args(["--header", "Expect:", "--data-binary"]);
        let upload = upload.args([format!("@{}", gate.path("sent").display())]);
        let answer = upload.args(["--output"]).args([gate.path("echo")]).send().is(200);
        assert_eq!(answer.head.starts_with("HTTP/2"), version == "--http2");
        assert!(fs::read(gate.path("echo")).unwrap() == noise);
    });
}

#[test]
fn an_event_stream_comes_piece_by_piece() {
    in_every_pairing(|gate, version, origin| {
        let mut client = download(gate, &gate.proxy_url(), version, &origin.url("/feed"), "events");
        let feed = origin.feed();
        for event in ["data: one\n\n", "data: two\n\n"] {
            feed.try_send(Frame::data(event.into())).unwrap();
            wait_until(event, || gate.read("events").ends_with(event));
        }
        drop(feed);
        client.wait().exits(0);
    });
}

#[test]
fn grpcurl_streams_both_ways_and_gets_the_trailers() {
    let ca = Ca::new();
    let origin = origin(&ca);
    let gate = setup(&ca, &(origin.rule() + "paths = ['/Echo/Chat', '/Echo/Fail']")).proxy();
    let mut chat = grpcurl(&gate);
    chat.args(["-v", "-d", "@", &origin.authority(), "Echo/Chat"]);
    let mut chat = chat.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut input = chat.stdin.take().unwrap();
    let mut output = chat.stdout.take().unwrap();
    let mut printed = Vec::new();
    for word in ["first", "second"] {
        writeln!(input, "{}", json!({"text": word})).unwrap();
        while !printed.ends_with(word.as_bytes()) {
            let mut byte = [0];
            output.read_exact(&mut byte).unwrap();
            printed.extend(byte);
        }
    }
    drop(input);
    assert_contains(&String::from_utf8(read_to_end(output)).unwrap(), &["farewell: goodbye"]);
    assert!(chat.wait().unwrap().success());

    // grpcurl exits with 64 and the call's status.
    let call = |method: &str| grpcurl(&gate).arg(origin.authority()).arg(method).run();
    assert_contains(&call("Echo/Fail").exits(64 + 5), &["NotFound"]);
    assert_contains(&call("Echo/Forbidden").exits(64 + 7), &["PermissionDenied"]);
    assert_eq!(origin.requests().len(), 2);
}

#[test]
fn a_websocket_is_relayed() {
    let ca = Ca::new();
    let origin = TcpOrigin::new();
    let gate = setup(&ca, &(allow(HOST, origin.port()) + "paths = ['/socket']")).proxy();
    let authority = format!("{HOST}:{}", origin.port());
    let mut client = tls(gate.tunnel(&authority), &gate.path("ca.pem"));
    let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
    client.say(format!("GET /socket HTTP/1.1\r\nHost: {authority}\r\n{upgrade}"));

    let server = ServerConnection::new(ca.acceptor(HOST).config().clone()).unwrap();
    let mut server = StreamOwned::new(server, origin.accept());
    assert_contains(&server.head(), &["get /socket ", "upgrade: websocket"]);
    server.say(format!("HTTP/1.1 101 Switching Protocols\r\n{upgrade}early"));
    assert_contains(&client.head(), &[" 101 ", "upgrade: websocket"]);
    client.hears("early");
    client.say(b"\x89\x80mask");
    server.hears(b"\x89\x80mask");
    server.say(b"\x8a\x00");
    client.hears(b"\x8a\x00");
}

#[test]
fn a_parent_is_asked_for_a_tunnel_and_sees_no_request() {
    let ca = Ca::new();
    let origin = origin(&ca);
    let parent = Detour::to(origin.port());
    let gate = setup(&ca, &(origin.rule() + OPEN)).config(&parent.config()).proxy();
    for version in VERSIONS {
        assert_eq!(
            curl(&gate, version, &origin.url("/private"))
                .args(["--data", "hi"])
                .send()
                .is(200)
                .body,
            "hi"
        );
    }
    let asked = format!("CONNECT {} ", origin.authority());
    assert_eq!(
        parent.heads().iter().map(|head| head.starts_with(&asked)).collect::<Vec<_>>(),
        [true; 2]
    );
    assert_eq!(gate.dns.asked(), [""; 0]);
}
