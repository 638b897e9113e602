//! The mediator's sockets, and the ports for keys and health, beside a caller that hoards connections.

use std::io::Write;
use std::net::TcpStream;
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::harness::*;

const GRANTS: &str = "GET /v1/grants HTTP/1.1\r\nHost: a\r\n\r\n";

/// Both services, with few descriptors, and with no timeout that would close an idle connection.
fn cramped() -> Gate {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let setup = Setup::new().policy(BILLING).config("limits.head_timeout = '5min'");
    let mut prlimit = command("prlimit");
    prlimit.args(["--nofile=256", PORTCULLIS, "serve", "--config"]);
    let process = prlimit.arg(setup.path("portcullis.toml")).start();
    Gate::adopt(setup, process, "serve")
}

fn dial(session: &Session) -> UnixStream {
    UnixStream::connect(session.field("mediator_socket")).unwrap()
}

/// It reads nothing, which would let a blocked write go on.
fn is_closed(stream: &UnixStream) -> bool {
    let mut polled = [PollFd::new(stream, PollFlags::RDHUP)];
    poll(&mut polled, Some(&Timespec::default())).unwrap() == 1
}

#[test]
fn hoarded_connections_lock_out_neither_operator_nor_neighbour() {
    let gate = cramped();
    let greedy = gate.session(json!({}));
    let neighbour = gate.session(json!({}));
    let mut kept = dial(&neighbour);
    kept.say(GRANTS).answer(200);

    let mut held: Vec<_> = (0..600).map(|_| dial(&greedy)).collect();
    held[599].say(GRANTS).answer(200);
    assert!(is_closed(&held[0]));
    kept.say(GRANTS).answer(200);
    neighbour.ask_for_billing().is(200);
    gate.fetch("mediator", "/.well-known/jwks.json").is(200);
    gate.session(json!({})).ask_for_billing().is(200);
    gate.admin("POST", &greedy.route("/quarantine"), Value::Null).is(200);
}

#[test]
fn quarantine_and_end_close_every_connection_of_that_caller() {
    let gate = cramped();
    let mut kept = dial(&gate.session(json!({})));
    for (method, action) in [("POST", "/quarantine"), ("DELETE", "")] {
        let session = gate.session(json!({}));
        let mut idle = dial(&session);
        idle.say(GRANTS).answer(200);
        let mut waiting = dial(&session);
        waiting.say("POST /v1/token HTTP/1.1\r\nContent-Length: 9\r\nExpect: 100-continue\r\n\r\n");
        waiting.answer(100);

        gate.admin(method, &session.route(action), Value::Null).is(200);
        assert_contains(&waiting.answer(403), &["access_denied"]);
        wait_until("both to close", || is_closed(&idle) && is_closed(&waiting));
        kept.say(GRANTS).answer(200);
    }
}

#[test]
fn client_that_never_reads_is_closed() {
    let gate = cramped();
    let mut deaf = dial(&gate.session(json!({})));
    deaf.say(GRANTS.repeat(3000));
    wait_until("the write to time out", || is_closed(&deaf));
}

#[test]
fn clients_that_never_read_do_not_shut_off_keys_or_health() {
    let gate = cramped();
    let requests = "GET /metrics HTTP/1.1\r\nHost: a\r\n\r\n".repeat(20);
    for service in ["mediator", "proxy"] {
        let address = gate.url_of(service, "").replace("http://", "");
        let mut held = Vec::new();
        for _ in 0..600 {
            let mut stream = TcpStream::connect(&address).unwrap();
            // It may have been evicted already.
            let _ = stream.write_all(requests.as_bytes());
            held.push(stream);
        }
        gate.fetch(service, "/healthz").is(200);
        gate.fetch("mediator", "/.well-known/jwks.json").is(200);
        gate.session(json!({})).ask_for_billing().is(200);
    }
}
