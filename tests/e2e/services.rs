//! Starting, watching and stopping the two services.

use std::io::{ErrorKind, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::thread;

use rustix::process::kill_process;

use crate::harness::*;

const BOTH_LISTENERS: &str = "proxy.listen = ['127.0.0.1:0', 'unix:proxy.sock']";

#[test]
fn both_services_report_health_and_count_their_decisions() {
    let gate = Setup::new().policy(BILLING).serve();
    for service in ["proxy", "mediator"] {
        gate.fetch(service, "/healthz").is(200);
        gate.fetch(service, "/readyz").is(200);
    }
    for _ in 0..3 {
        gate.get("https://attacker.example/").is(403);
    }
    gate.token();
    assert_eq!(gate.metric("proxy", &["portcullis_events_total", "egress.denied"]), 3.0);
    assert_eq!(gate.metric("mediator", &["portcullis_events_total", "token.issued"]), 1.0);
    assert!(!gate.fetch("proxy", "/metrics").body.contains("attacker"));
}

#[test]
fn sigterm_lets_open_work_finish_and_takes_no_more() {
    let web = Origin::http("allowed.test");
    let raw = TcpOrigin::new();
    // Longer than a test waits, so the drain must end because the work did.
    let setup = Setup::new().config("limits.drain = '10min'");
    let mut gate = setup.policy(&(web.rule() + &raw.rule())).serve();
    let client = gate.tunnel(&raw.authority());
    let mut server = raw.accept();
    let _idle = gate.dial();
    web.hang();
    let request = gate.curl(&web.url("/"));
    let request = thread::spawn(|| request.send());
    web.wait_for_requests(1);

    gate.process.signal(Signal::TERM);
    wait_until("the listener to close", || TcpStream::connect(gate.proxy_address()).is_err());
    assert_ne!(gate.fetch("proxy", "/readyz").status, 200);

    web.answer(200);
    assert_eq!(request.join().unwrap().is(200).body, "hello");
    server.write_all(b"the rest").unwrap();
    drop(server);
    assert_eq!(read_to_end(client), b"the rest");
    gate.process.wait().exits(0);
}

#[test]
fn a_drain_has_an_end_and_what_it_cuts_off_is_recorded() {
    let origin = TcpOrigin::new();
    let mut gate = Setup::new().policy(&origin.rule()).config("limits.drain = '1s'").proxy();
    let client = gate.tunnel(&origin.authority());
    let _server = origin.accept();
    gate.stop();
    // A reset, so that the client can't take a cut stream for a whole one.
    assert_eq!(client.peek(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    gate.event(json!({"host": "raw.test", "detail": "the proxy stopped"}));
}

#[test]
fn both_services_start_again_over_their_stale_sockets() {
    let mut gate = Setup::new().policy(BILLING).config(BOTH_LISTENERS).serve();
    gate.process.kill();
    assert!(gate.path("proxy.sock").exists() && gate.path("mediator.sock").exists());

    gate.restart();
    gate.token();
    let mut proxy = UnixStream::connect(gate.path("proxy.sock")).unwrap();
    assert_contains(&connect(&mut proxy, "attacker.example:443"), &["HTTP/1.1 403 "]);
}

#[test]
fn neither_service_takes_over_a_live_socket_or_state_folder() {
    let gate = Setup::new().policy(BILLING).config(BOTH_LISTENERS).serve();
    let rival = Setup::new().config(&format!(
        "proxy.listen = ['unix:{}']\nmediator.socket = '{}'",
        gate.path("proxy.sock").display(),
        gate.path("mediator.sock").display()
    ));
    for service in ["proxy", "mediator"] {
        let socket = format!("{service}.sock");
        assert_contains(&rival.portcullis(&[service]).run().exits(2), &[&socket, "in use"]);
        assert_contains(&gate.portcullis(&[service]).run().exits(2), &["already running"]);
    }
    gate.token();
    UnixStream::connect(gate.path("proxy.sock")).unwrap();
}

#[test]
fn a_file_in_a_sockets_place_is_left_alone() {
    let setup = Setup::new();
    setup.write("mediator.sock", "precious");
    assert_contains(&setup.portcullis(&["mediator"]).run().exits(2), &["not a socket"]);
    assert_eq!(setup.read("mediator.sock"), "precious");
}

#[test]
fn when_either_service_dies_serve_ends_the_other_and_fails() {
    for victim in 0..2 {
        let mut gate = Setup::new().serve();
        let services = gate.process.children();
        assert_eq!(services.len(), 2);
        kill_process(services[victim], Signal::KILL).unwrap();
        gate.process.wait().exits(2);
        Process::wait_for_the_end_of(&services);
    }
}

#[test]
fn no_service_outlives_serve() {
    for signal in [Signal::TERM, Signal::INT, Signal::KILL] {
        let gate = Setup::new().serve();
        let services = gate.process.children();
        assert_eq!(services.len(), 2);
        gate.process.signal(signal);
        Process::wait_for_the_end_of(&services);
    }
}
