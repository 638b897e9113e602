//! Short of file descriptors, the proxy sheds load, keeps room for others, and recovers.

use std::io::Write;
use std::net::TcpStream;

use super::OK;
use crate::harness::*;

/// A proxy that may open 256 files, with rules for `raw.test` and for HTTP to `*.web.test`.
fn cramped(origin: &TcpOrigin) -> Gate {
    let mut gate = Setup::new()
        .policy(&(origin.rule() + &allow("*.web.test", origin.port())))
        .config("dns.hosts = { '*.web.test' = ['127.0.0.1'] }")
        .proxy();
    gate.stop();
    let mut prlimit = command("prlimit");
    prlimit
        .args(["--nofile=256", PORTCULLIS, "proxy", "--config"])
        .arg(gate.path("portcullis.toml"));
    gate.process = prlimit.start();
    gate.process.said("proxy ready");
    gate
}

/// Opens tunnels until the proxy sheds one.
#[track_caller]
fn hog(gate: &Gate, origin: &TcpOrigin) -> Vec<(TcpStream, TcpStream)> {
    let mut held = Vec::new();
    loop {
        let mut client = gate.dial();
        let head = connect(&mut client, &origin.authority());
        if !head.contains(" 200 ") {
            assert_contains(&head, &[" 503 ", "connection_limit_reached"]);
            assert!(held.len() > 64, "only {} tunnels", held.len());
            return held;
        }
        held.push((client, origin.accept()));
    }
}

#[track_caller]
fn assert_served(gate: &Gate, origin: &TcpOrigin, caller: u8) {
    let tunnels = [(); 4].map(|()| {
        let mut client = dial_from(gate, caller);
        assert_contains(&connect(&mut client, &origin.authority()), &[" 200 "]);
        (client, origin.accept())
    });
    for (mut client, mut server) in tunnels {
        std::thread::scope(|threads| {
            threads.spawn(|| _ = server.say([b'x'; 1 << 18]));
            client.hears([b'x'; 1 << 18]);
        });
    }
}

#[test]
fn idle_and_stalled_tunnels_starve_no_other_caller_and_their_places_come_back() {
    let origin = TcpOrigin::new();
    let gate = cramped(&origin);
    let mut held = hog(&gate, &origin);
    gate.event(json!({"reason": "rate_limited", "status": 503}));
    assert_served(&gate, &origin, 2);

    for (_, server) in held.iter_mut().take(16) {
        server.set_nonblocking(true).unwrap();
        while server.write(&[0; 1 << 16]).is_ok() {}
    }
    let _refused: Vec<_> = (0..100).map(|_| gate.dial()).collect();
    assert_served(&gate, &origin, 3);

    drop(held);
    wait_until("no connections", || gate.metric("proxy", &["proxy_connections"]) == 0.0);
    assert_served(&gate, &origin, 1);
}

#[test]
fn pooled_origins_starve_no_other_caller() {
    let origin = TcpOrigin::new();
    let gate = cramped(&origin);
    let mut client = gate.dial();
    let pool = (0..80).map(|number| {
        client.say(format!("GET http://h{number}.web.test:{}/ HTTP/1.1\r\n\r\n", origin.port()));
        let mut server = origin.accept();
        server.head();
        server.say(OK);
        client.answer(200);
        server
    });
    let _held = (pool.collect::<Vec<_>>(), hog(&gate, &origin));
    assert_served(&gate, &origin, 2);
}

#[test]
fn with_no_descriptor_at_all_open_tunnels_go_on_and_the_proxy_recovers() {
    let origin = TcpOrigin::new();
    let gate = cramped(&origin);
    let mut client = gate.tunnel(&origin.authority());
    let mut server = origin.accept();
    let pid = gate.process.pid().as_raw_nonzero().to_string();
    let limit = |files| command("prlimit").args(["--pid", &pid, files]).run().exits(0);

    limit("--nofile=3:256");
    let _waiting = gate.dial();
    server.say([b'x'; 1 << 15]);
    client.hears([b'x'; 1 << 15]);
    limit("--nofile=256");
    assert_served(&gate, &origin, 2);
}
