//! Basic authentication at the proxy, and at a parent.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::harness::*;

fn with_user(setup: Setup) -> Setup {
    setup.write("password", "open:sesame\r\n");
    setup.config("[[proxy.users]]\nname = 'agent'\npassword_file = 'password'")
}

fn behind(parent: &Gate, password: &str, policy: &str) -> Gate {
    let setup = Setup::new().policy(policy);
    setup.write("parent-password", password);
    let via = parent.proxy_address();
    let parents = format!(
        "[[proxy.parents]]\nvia = 'direct'\nhosts = ['direct.test']\n\
         [[proxy.parents]]\nvia = '{via}'\nuser = 'agent'\npassword_file = 'parent-password'"
    );
    setup.config(&parents).proxy()
}

/// Reads one answer that has a length.
fn read_answer(stream: &mut TcpStream, head: &str) {
    let length = head.split("Content-Length: ").nth(1).unwrap().lines().next().unwrap();
    stream.read_exact(&mut vec![0; length.parse().unwrap()]).unwrap();
}

#[test]
fn only_the_right_password_gets_through_and_no_origin_or_log_sees_it() {
    let origin = Origin::http("allowed.test");
    let gate = with_user(Setup::new().policy(&origin.rule())).proxy();
    let get = |login: &str| gate.curl(&origin.url("/")).args(["--proxy-user", login]).send();
    assert_contains(gate.get(&origin.url("/")).is(407).header("proxy-authenticate"), &["Basic"]);
    get("agent:open").is(407);
    get("other:open:sesame").is(407);
    get("agent:open:sesame").is(200);

    let requests = origin.requests();
    assert_eq!(requests.len(), 1);
    assert!(!requests[0].headers().contains_key("proxy-authorization"));
    gate.event(json!({"type": "egress.allowed", "user": "agent"}));
    assert_eq!(gate.events(json!({"reason": "client_not_allowed"})).len(), 2);
    assert!(!json!(gate.events(json!({}))).to_string().contains("sesame"));
}

#[test]
fn a_client_may_retry_with_its_password_on_the_same_socket_until_that_is_changed() {
    let origin = TcpOrigin::new();
    let gate = with_user(Setup::new().policy(&origin.rule())).proxy();
    let mut client = gate.dial();
    let head = connect(&mut client, &origin.authority());
    assert_contains(&head, &[" 407 ", "Proxy-Authenticate: Basic"]);
    read_answer(&mut client, &head);
    let login = "Proxy-Authorization: basic YWdlbnQ6b3BlbjpzZXNhbWU=";
    write!(client, "CONNECT {} HTTP/1.1\r\n{login}\r\n\r\nping", origin.authority()).unwrap();
    let mut far = origin.accept();
    let mut ping = [0; 4];
    far.read_exact(&mut ping).unwrap();
    assert_eq!(&ping, b"ping");

    gate.write("password", "another");
    assert_eq!(far.rest(), "");
}

#[test]
fn every_kind_of_traffic_takes_the_parent_and_no_name_is_resolved_here() {
    let ca = Ca::new();
    let plain = Origin::http("plain.test");
    let tls = Origin::https("tls.test", &ca);
    let raw = TcpOrigin::new();
    let direct = Origin::http("direct.test");
    let policy = [plain.rule(), tls.rule(), raw.rule(), direct.rule()].concat();
    let parent = with_user(Setup::new().policy(&policy)).proxy();
    let gate = behind(&parent, "open:sesame", &policy);

    gate.get(&plain.url("/a%2Fb?c=%2F")).is(200);
    gate.curl(&plain.url("/inside")).args(["--proxytunnel"]).send().is(200);
    gate.curl(&tls.url("/")).trust(&ca).send().is(200);
    let client = gate.tunnel(&raw.authority());
    raw.accept().write_all(b"the server speaks first").unwrap();
    assert_eq!(read_to_end(client), b"the server speaks first");
    gate.get("http://denied.test/").is(403);

    assert_eq!(plain.requests()[0].uri(), "/a%2Fb?c=%2F");
    assert!(gate.dns.asked().is_empty());
    for host in ["plain.test", "tls.test", "raw.test"] {
        parent.event(json!({"type": "egress.allowed", "host": host, "user": "agent"}));
    }
    gate.get(&direct.url("/")).is(200);
    assert_eq!(direct.requests()[0].headers().get_all("via").iter().count(), 1);
    assert!(parent.events(json!({"host": "denied.test"})).is_empty());
}

#[test]
fn a_parent_that_refuses_or_is_away_is_never_bypassed() {
    let origin = Origin::http("allowed.test");
    let mut parent = with_user(Setup::new().policy(&origin.rule())).proxy();
    let gate = behind(&parent, "wrong", &origin.rule());
    assert_contains(&gate.get(&origin.url("/")).is(502).body, &["parent", "407"]);
    gate.curl(&origin.url("/")).args(["--proxytunnel"]).send().is(502);
    parent.stop();
    gate.get(&origin.url("/")).is(502);
    assert_eq!(origin.connections(), 0);
}

#[test]
fn the_guard_still_checks_an_address_that_goes_to_a_parent() {
    let parent = with_user(Setup::new()).proxy();
    let gate = behind(&parent, "open:sesame", "[[allow]]\nhost = '127.0.0.9'");
    assert_contains(&gate.get("http://127.0.0.9/").is(403).body, &["address_not_allowed"]);
    assert_eq!(gate.metric("proxy", &["dials_total"]), 0.0);
}
