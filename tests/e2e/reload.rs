//! Policies change while the gate runs.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::symlink;

use crate::harness::*;

fn wait_for_loads(gate: &Gate, count: usize) {
    let loads = || gate.events(json!({"type": "policy.loaded"})).len();
    wait_until(&format!("{count} loads"), || loads() >= count);
}

fn wait_for_status(gate: &Gate, origin: &Origin, status: u16) {
    wait_until(&format!("status {status}"), || gate.get(&origin.url("/")).status == status);
}

fn carries(client: &mut TcpStream, origin: &mut TcpStream) {
    client.write_all(b"ping").unwrap();
    let mut bytes = [0; 4];
    origin.read_exact(&mut bytes).unwrap();
    assert_eq!(&bytes, b"ping");
}

#[track_caller]
fn is_cut(client: &mut TcpStream) {
    assert_eq!(client.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
}

#[test]
fn a_rename_changes_the_policy_of_both_services() {
    let origin = Origin::http("allowed.test");
    let gate = Setup::new().serve();
    gate.get(&origin.url("/")).is(403);
    gate.ask_for_billing().is(403);
    gate.write("policy.toml", origin.rule() + BILLING);
    wait_for_status(&gate, &origin, 200);
    wait_until("a token", || gate.ask_for_billing().status == 200);
}

#[test]
fn sighup_reloads_both_services_and_ends_neither() {
    let gate = Setup::new().policy(BILLING).serve();
    gate.process.signal(Signal::HUP);
    wait_for_loads(&gate, 4);
    gate.ask_for_billing().is(200);
    gate.get("http://denied.test/").is(403);
}

#[test]
fn every_swap_of_a_config_map_is_followed() {
    let origin = Origin::http("allowed.test");
    let setup = Setup::new().config("policy = 'map/policy.toml'");
    let map = setup.path("map");
    let publish = |version: &str, policy: &str| {
        fs::create_dir_all(map.join(version)).unwrap();
        fs::write(map.join(version).join("policy.toml"), policy).unwrap();
        symlink(version, map.join("..data_tmp")).unwrap();
        fs::rename(map.join("..data_tmp"), map.join("..data")).unwrap();
    };
    publish("..1", "");
    symlink("..data/policy.toml", map.join("policy.toml")).unwrap();
    let gate = setup.proxy();
    for (old, new, policy, status) in
        [("..1", "..2", &*origin.rule(), 200), ("..2", "..3", "", 403)]
    {
        publish(new, policy);
        fs::remove_dir_all(map.join(old)).unwrap();
        wait_for_status(&gate, &origin, status);
    }
}

#[test]
fn half_a_file_is_never_loaded() {
    let other = Origin::http("other.test");
    let origin = Origin::http("allowed.test");
    let gate = Setup::new().proxy();
    let mut file = fs::File::create(gate.path("policy.toml")).unwrap();
    file.write_all(origin.rule().as_bytes()).unwrap();
    // Not even when another watched file changes meanwhile, or a signal comes.
    gate.write("portcullis.toml", gate.read("portcullis.toml"));
    gate.process.signal(Signal::HUP);
    let until = std::time::Instant::now() + std::time::Duration::from_secs(1);
    while std::time::Instant::now() < until {
        gate.get(&origin.url("/")).is(403);
    }
    write!(file, "{}[[deny]]\nhost = 'allowed.test'\n", other.rule()).unwrap();
    drop(file);
    wait_for_status(&gate, &other, 200);
    assert!(origin.requests().is_empty());
}

#[test]
fn an_invalid_file_leaves_the_old_policy_and_raises_an_alert() {
    let origin = Origin::http("allowed.test");
    let soc = Soc::start();
    let gate = Setup::new().policy(&(origin.rule() + BILLING)).alerts_to(&soc).serve();
    gate.write("policy.toml", "[[allow]]\nhots = 'x.test'");
    let alert = soc.alert(json!({"type": "policy.rejected", "severity": "high"}));
    assert!(alert["rule"].as_str().unwrap().ends_with("policy.toml:2"));
    gate.get(&origin.url("/")).is(200);
    gate.ask_for_billing().is(200);
    gate.write("policy.toml", "");
    wait_for_status(&gate, &origin, 403);
}

#[test]
fn only_connections_that_are_now_forbidden_are_closed() {
    let [kept, dropped, private, checked] = [(); 4].map(|()| TcpOrigin::new());
    let rules = [&kept, &dropped, &private, &checked].map(TcpOrigin::rule);
    let gate = Setup::new().policy(&rules.concat()).proxy();
    let mut ends =
        [&kept, &dropped, &private, &checked].map(|it| (gate.tunnel(&it.authority()), it.accept()));
    ends.iter_mut().for_each(|(client, origin)| carries(client, origin));

    let narrowed =
        [rules[2].replace("127.0.0.0/8", "10.0.0.0/8"), rules[3].replace("'tcp'", "'web'")];
    gate.write("policy.toml", rules[0].clone() + &narrowed.concat());
    let [(client, origin), rest @ ..] = &mut ends;
    rest.iter_mut().for_each(|(client, _)| is_cut(client));
    for reason in ["port_not_allowed", "address_not_allowed", "protocol_not_allowed"] {
        gate.event(json!({"type": "egress.denied", "reason": reason}));
    }
    carries(client, origin);
}

#[test]
fn a_request_in_flight_is_cut_when_its_host_is_denied() {
    let origin = Origin::http("allowed.test");
    origin.hang();
    let gate = Setup::new().policy(&origin.rule()).proxy();
    let mut client = gate.dial();
    write!(client, "GET {} HTTP/1.1\r\n\r\n", origin.url("/")).unwrap();
    origin.wait_for_requests(1);
    gate.write("policy.toml", origin.rule() + "[[deny]]\nhost = 'allowed.test'");
    is_cut(&mut client);
}

#[test]
fn a_client_that_is_taken_off_the_list_is_cut() {
    let origin = TcpOrigin::new();
    let gate = Setup::new().policy(&origin.rule()).config("proxy.clients = ['127.0.0.1']").proxy();
    let mut client = gate.tunnel(&origin.authority());
    gate.write(
        "portcullis.toml",
        gate.read("portcullis.toml").replace("[\"127.0.0.1\"]", "[\"127.0.0.2\"]"),
    );
    is_cut(&mut client);
    assert_contains(&gate.get("http://raw.test/").is(403).body, &["client_not_allowed"]);
}

#[test]
fn a_writer_that_never_closes_raises_an_alert_and_does_not_block_a_rename() {
    let origin = Origin::http("allowed.test");
    let gate = Setup::new().policy(&origin.rule()).proxy();
    let mut file = fs::File::options().append(true).open(gate.path("policy.toml")).unwrap();
    file.write_all(b"# more to come").unwrap();
    assert_contains(&gate.event(json!({"type": "policy.rejected"})).to_string(), &["not closed"]);
    gate.write("policy.toml", "");
    wait_for_status(&gate, &origin, 403);
}

#[test]
fn a_policy_that_the_config_names_before_it_exists_is_noticed() {
    let origin = Origin::http("allowed.test");
    let gate = Setup::new().proxy();
    gate.write("portcullis.toml", gate.read("portcullis.toml").replace("policy.toml", "new.toml"));
    gate.event(json!({"type": "policy.rejected"}));
    gate.write("new.toml", origin.rule());
    wait_for_status(&gate, &origin, 200);
}
