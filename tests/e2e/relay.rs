//! Bytes get through whole, in both directions, on as few connections as will do.

use std::io::{self, Write};
use std::net::Shutdown;
use std::thread;

use crate::harness::*;

fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

#[test]
fn either_side_may_stop_sending_and_still_hear_the_other() {
    let origin = TcpOrigin::new();
    let gate = Setup::new().policy(&origin.rule()).proxy();
    for client_first in [true, false] {
        let ends = (gate.tunnel(&origin.authority()), origin.accept());
        let (mut first, mut second) = if client_first { ends } else { (ends.1, ends.0) };

        first.write_all(b"question").unwrap();
        first.shutdown(Shutdown::Write).unwrap();
        assert_eq!(read_to_end(&second), b"question");
        second.write_all(b"answer").unwrap();
        drop(second);
        assert_eq!(read_to_end(&first), b"answer");
    }
}

#[test]
fn large_transfers_side_by_side_arrive_intact() {
    let origin = TcpOrigin::new();
    let gate = Setup::new().policy(&origin.rule()).proxy();
    thread::scope(|threads| {
        for seed in 0..4 {
            let client = gate.tunnel(&origin.authority());
            let server = origin.accept();
            threads.spawn(move || io::copy(&mut &server, &mut &server).unwrap());
            threads.spawn(move || {
                let sent = noise(seed, 16 << 20);
                let echoed = thread::scope(|sender| {
                    sender.spawn(|| {
                        (&client).write_all(&sent).unwrap();
                        client.shutdown(Shutdown::Write).unwrap();
                    });
                    read_to_end(&client)
                });
                assert!(echoed == sent, "{} bytes came back, and they differ", echoed.len());
            });
        }
    });
}

#[test]
fn bytes_of_a_broken_tunnel_never_show_in_the_next() {
    let origin = TcpOrigin::new();
    let gate = Setup::new().policy(&origin.rule()).proxy();
    for _ in 0..5 {
        // The client reads nothing, so every buffer on the way fills.
        let client = gate.tunnel(&origin.authority());
        let mut server = origin.accept();
        server.set_nonblocking(true).unwrap();
        while server.write(&[b'x'; 1 << 16]).is_ok() {}
        client.peek(&mut [0]).unwrap();
        drop((client, server));

        let client = gate.tunnel(&origin.authority());
        let mut server = origin.accept();
        server.write_all(b"only this").unwrap();
        drop(server);
        assert_eq!(read_to_end(client), b"only this");
    }
}

#[test]
fn bytes_sent_with_the_connect_head_are_relayed_and_counted() {
    let origin = TcpOrigin::new();
    let gate = Setup::new().policy(&origin.rule()).proxy();
    let mut client = gate.dial();
    client
        .write_all(format!("CONNECT {} HTTP/1.0\r\n\r\nearly", origin.authority()).as_bytes())
        .unwrap();
    client.shutdown(Shutdown::Write).unwrap();

    let mut server = origin.accept();
    assert_eq!(read_to_end(&server), b"early");
    server.write_all(b"late").unwrap();
    drop(server);
    assert!(read_to_end(client).ends_with(b"\r\n\r\nlate"));
    gate.event(json!({"host": "raw.test", "bytes_sent": 5, "bytes_received": 4}));
}

#[test]
fn a_large_body_arrives_intact_over_http_and_https() {
    let ca = Ca::new();
    let origins = [Origin::http("plain.test"), Origin::https("secure.test", &ca)];
    let gate = Setup::new().policy(&(origins[0].rule() + &origins[1].rule())).proxy();
    let body = noise(7, 8 << 20);
    let echo = gate.path("echo");
    gate.write("body", &body);
    for origin in origins {
        let curl = gate.curl(&origin.url("/upload")).trust(&ca);
        let curl = curl.args(["--upload-file"]).args([gate.path("body")]);
        curl.args(["--output"]).args([&echo]).send().is(200);
        assert!(std::fs::read(&echo).unwrap() == body, "the body changed on its way");
    }
}

#[test]
fn plain_requests_share_a_connection_to_their_origin() {
    let origin = Origin::http("allowed.test");
    let gate = Setup::new().policy(&origin.rule()).proxy();
    for _ in 0..10 {
        gate.get(&origin.url("/")).is(200);
    }
    // A request may come just before the last one's connection is back in the pool.
    assert!(origin.connections() <= 2, "{} connections", origin.connections());
}

#[test]
fn a_pooled_connection_that_the_origin_closed_fails_no_request() {
    let mut origin = Origin::http("allowed.test");
    let gate = Setup::new().policy(&origin.rule()).proxy();
    gate.get(&origin.url("/")).is(200);
    origin.die();
    origin.revive();
    gate.get(&origin.url("/")).is(200);
}
