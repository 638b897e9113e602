//! The race between IPv6 and IPv4, and `[dns]`.

use std::net::{TcpListener, UdpSocket};

use crate::harness::*;

fn gate(config: &str) -> Gate {
    let rule =
        "[[allow]]\nhost = '*.example.test'\nports = 'any'\naddresses = ['127.0.0.0/8', '::1/128']";
    Setup::new()
        .policy(rule)
        .config(&format!("dns.servers = ['{}']", dual_dns()))
        .config(config)
        .proxy()
}

/// The address at which a tunnel ends up.
#[track_caller]
fn reached(gate: &Gate, name: &str, listener: &TcpListener) -> Value {
    let host = format!("{name}.example.test");
    let port = listener.local_addr().unwrap().port();
    drop(gate.tunnel(&format!("{host}:{port}")));
    gate.event(json!({"type": "egress.allowed", "host": host}))["address"].take()
}

#[test]
fn whichever_family_answers_is_used() {
    let gate = gate("dns.hosts = { '*.example.test' = ['::1', '127.0.0.1'] }");
    let port = Port::reserve();
    let four = TcpListener::bind(port.address()).unwrap();
    assert_eq!(reached(&gate, "refused", &four), "127.0.0.1");
    let _stalled = listen_with_no_room("::1", port.number());
    assert_eq!(reached(&gate, "stalled", &four), "127.0.0.1");

    let gate = self::gate("dns.hosts = { '*.example.test' = ['127.0.0.1', '::1'] }");
    let port = Port::reserve();
    let six = TcpListener::bind(("::1", port.number())).unwrap();
    assert_eq!(reached(&gate, "refused", &six), "::1");
    let _stalled = listen_with_no_room("127.0.0.1", port.number());
    assert_eq!(reached(&gate, "stalled", &six), "::1");
}

#[test]
fn a_dns_server_may_drop_either_familys_queries() {
    let gate = gate("");
    let port = Port::reserve();
    let four = TcpListener::bind(port.address()).unwrap();
    assert_eq!(reached(&gate, "both", &four), "127.0.0.1");
    let six = TcpListener::bind(("::1", port.number())).unwrap();
    assert_eq!(reached(&gate, "no-aaaa", &four), "127.0.0.1");
    assert_eq!(reached(&gate, "no-a", &six), "::1");
}

#[test]
fn a_silent_dns_server_gives_way_to_the_next_or_to_a_504() {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let silent = socket.local_addr().unwrap();
    let origin = Port::reserve();
    let listener = TcpListener::bind(origin.address()).unwrap();
    let two = gate(&format!("dns.servers = ['{silent}', '{}']", dual_dns()));
    assert_eq!(reached(&two, "www", &listener), "127.0.0.1");

    let one = gate(&format!("dns.servers = ['{silent}']\nlimits.connect_timeout = '1s'"));
    let head = connect(&mut one.dial(), &format!("www.example.test:{}", origin.number()));
    assert_contains(&head, &[" 504 ", "dns_timeout"]);
}

#[test]
fn an_origin_that_never_accepts_is_a_504() {
    let port = Port::reserve();
    let _stalled = listen_with_no_room("127.0.0.1", port.number());
    let gate = gate("limits.connect_timeout = '1s'\ndns.hosts = { '*.test' = ['127.0.0.1'] }");
    let head = connect(&mut gate.dial(), &format!("www.example.test:{}", port.number()));
    assert_contains(&head, &[" 504 ", "connection_timeout"]);
}

#[test]
fn the_narrowest_fixed_host_wins_and_dns_is_not_asked() {
    let origin = Origin::http("a.b.test");
    let gate = Setup::new()
        .policy(&allow("*.b.test", origin.port()))
        .config("[dns.hosts]\n'*.test' = ['::1']\n'*.b.test' = ['127.0.0.1']\n'c.b.test' = ['::1']")
        .proxy();
    gate.get(&origin.url("/")).is(200);
    gate.get(&origin.url("/").replace("a.b", "c.b")).is(403);
    assert_eq!(gate.dns.asked(), [""; 0]);
}
