//! A tunnel's TLS must name its host, however the ClientHello is cut up.

use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore};

use super::Scene;
use crate::harness::*;

/// A ClientHello from rustls, in one record. For an address it has no server name.
pub fn client_hello(host: &str) -> Vec<u8> {
    let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(RootCertStore::empty())
        .with_no_client_auth();
    let client = ClientConnection::new(config.into(), host.to_owned().try_into().unwrap());
    let mut bytes = Vec::new();
    client.unwrap().write_tls(&mut bytes).unwrap();
    bytes
}

/// The same hello in records of `size` bytes.
fn in_records(hello: &[u8], size: usize) -> Vec<u8> {
    let record = |part: &[u8]| [&hello[..3], &(part.len() as u16).to_be_bytes(), part].concat();
    hello[5..].chunks(size).flat_map(record).collect()
}

/// The same hello with one more extension, ahead of the others.
fn with_extension(hello: &[u8], kind: u16, data: &[u8]) -> Vec<u8> {
    let number = |at: usize| usize::from(u16::from_be_bytes([hello[at], hello[at + 1]]));
    let suites = 44 + usize::from(hello[43]);
    let extensions = suites + 2 + number(suites) + 2;
    let added = [&kind.to_be_bytes(), &(data.len() as u16).to_be_bytes(), data].concat();
    let mut grown = [&hello[..extensions + 2], &added, &hello[extensions + 2..]].concat();
    for length in [3, 7, extensions] {
        let sum = (number(length) + added.len()) as u16;
        grown[length..length + 2].copy_from_slice(&sum.to_be_bytes());
    }
    grown
}

/// A hello that takes `size` bytes on the wire, most of them an extension that nobody knows.
pub fn padded(host: &str, size: usize) -> Vec<u8> {
    const RECORD: usize = 16 << 10;
    let hello = client_hello(host);
    let padding = size - 5 * size.div_ceil(RECORD + 5) - (hello.len() - 5) - 4;
    let hello = in_records(&with_extension(&hello, 0x7a7a, &vec![0; padding]), RECORD);
    assert_eq!(hello.len(), size);
    hello
}

/// One hello as different clients and networks deliver it.
fn shapes(host: &str) -> Vec<(Vec<u8>, usize)> {
    let hello = client_hello(host);
    vec![
        (padded(host, 2048), 300),
        (padded(host, 40_000), 1400),
        (in_records(&hello, 1), 4096),
        (in_records(&hello, 100), 7),
        (hello, 1),
    ]
}

#[test]
fn a_hello_for_the_host_is_relayed_unchanged_in_any_shape() {
    let scene = Scene::new();
    for (hello, piece) in shapes("raw.test") {
        let (mut client, mut server) = scene.tunnel();
        client.set_nodelay(true).unwrap();
        hello.chunks(piece).for_each(|piece| _ = client.say(piece));
        server.hears(&hello);
        server.say("answer");
        client.hears("answer");
    }
}

#[test]
fn a_hello_for_another_host_or_none_never_reaches_the_origin() {
    let scene = Scene::new();
    let hosts = ["denied.test", "sub.raw.test", "raw.test.denied.test", "127.0.0.1"];
    let hellos: Vec<_> = hosts.into_iter().flat_map(shapes).collect();
    for (hello, piece) in &hellos {
        let (mut client, mut server) = scene.tunnel();
        hello.chunks(*piece).for_each(|piece| _ = client.say(piece));
        assert_eq!((server.rest(), client.rest()), Default::default());
    }
    scene.denied("sni_mismatch", hellos.len());
}

#[test]
fn a_hello_that_can_be_read_in_two_ways_is_refused() {
    let scene = Scene::new();
    let name = |host: &str| [&[0, 0, host.len() as u8], host.as_bytes()].concat();
    let list = |names: &[u8]| [&[0, names.len() as u8], names].concat();
    let right = name("raw.test");
    let wrong = name("denied.test");
    let hellos = [
        with_extension(&client_hello("raw.test"), 0, &list(&wrong)),
        with_extension(&client_hello("denied.test"), 0, &list(&right)),
        with_extension(&client_hello("127.0.0.1"), 0, &list(&[right, wrong].concat())),
        with_extension(&client_hello("127.0.0.1"), 0, &list(&name("raw.test\0.denied.test"))),
        b"\x16\x03\x01\x00\x08\x01\x00\x00\x04junk".to_vec(),
    ];
    for (number, hello) in hellos.iter().enumerate() {
        let (mut client, mut server) = scene.tunnel();
        client.say(hello);
        assert_eq!(server.rest(), "", "hello {number}");
    }
    let denials = || scene.gate.events(json!({"type": "egress.denied"})).len();
    wait_until("every denial", || denials() == hellos.len());
}

#[test]
fn a_hello_may_come_with_the_connect_head_and_is_checked_there_too() {
    let scene = Scene::new();
    let head = format!("CONNECT Raw.TEST.:{} HTTP/1.0\r\n\r\n", scene.origin.port());
    let hello = client_hello("RAW.test");
    let _client = scene.send([head.as_bytes(), &hello].concat());
    scene.origin.accept().hears(&hello);

    let _client = scene.send([head.as_bytes(), &client_hello("denied.test")].concat());
    assert_eq!(scene.origin.accept().rest(), "");
    scene.denied("sni_mismatch", 1);
}

#[test]
fn a_tunnel_to_an_address_takes_a_hello_with_no_name_and_no_other() {
    let origin = TcpOrigin::new();
    let gate = Setup::new().policy(&allow("127.0.0.1", origin.port())).proxy();
    let tunnel = || gate.tunnel(&format!("127.0.0.1:{}", origin.port()));

    let mut client = tunnel();
    let hello = client_hello("127.0.0.1");
    client.say(&hello);
    origin.accept().hears(&hello);

    assert_eq!(tunnel().say(client_hello("denied.test")).rest(), "");
    assert_eq!(origin.accept().rest(), "");
    gate.event(json!({"reason": "sni_mismatch"}));
}
