//! The proxy confines itself. `crates/confine/src/tests.rs` tries the rules one by one.

use std::fs;
use std::os::unix::fs::symlink;

use crate::harness::*;

/// A valid policy, so that a proxy which can read it shows that.
fn with_a_secret_that_allows(origin: &Origin) -> Setup {
    let setup = Setup::new();
    setup.write("key", origin.rule());
    setup.config("credentials.key = { kind = 'file', path = 'key', header = 'x-api-key' }")
}

fn link_the_policy_to(gate: &Gate, target: &str) {
    symlink(target, gate.path("link")).unwrap();
    fs::rename(gate.path("link"), gate.path("policy.toml")).unwrap();
}

#[test]
fn the_proxy_cannot_read_the_mediators_files_beside_its_own() {
    let origin = Origin::http("allowed.test");
    for secret in ["key", "state/mediator/signing-key.json"] {
        let gate = with_a_secret_that_allows(&origin).serve();
        gate.process.said("proxy is confined by Landlock and seccomp");
        link_the_policy_to(&gate, secret);
        gate.process.said("the proxy is confined to its own files");
        gate.get(&origin.url("/")).is(403);
        gate.write("policy.toml", origin.rule());
        wait_until("the new policy", || gate.get(&origin.url("/")).status == 200);
    }
}

#[test]
fn a_proxy_that_is_told_not_to_confine_itself_says_so_and_can() {
    let origin = Origin::http("allowed.test");
    let gate = with_a_secret_that_allows(&origin).config("proxy.confine = false").proxy();
    gate.process.said("proxy is not confined");
    link_the_policy_to(&gate, "key");
    wait_until("the secret's rule", || gate.get(&origin.url("/")).status == 200);
}

#[test]
fn every_thread_has_a_filter_more_than_we_do() {
    let filters = |status: String| -> u32 {
        let count = status.lines().find_map(|line| line.strip_prefix("Seccomp_filters:\t"));
        count.unwrap().parse().unwrap()
    };
    let ours = filters(fs::read_to_string("/proc/self/status").unwrap());
    let gate = Setup::new().proxy();
    let threads = fs::read_dir(format!("/proc/{}/task", gate.process.pid().as_raw_nonzero()));
    let statuses =
        threads.unwrap().flatten().map(|it| fs::read_to_string(it.path().join("status")));
    let counts: Vec<_> = statuses.flatten().map(filters).collect();
    assert!(counts.len() > 1 && counts.iter().all(|&count| count == ours + 1), "{counts:?}");
}

#[test]
fn the_broker_ends_with_a_proxy_that_is_killed() {
    let gate = Setup::new().proxy();
    let broker = gate.process.children();
    assert_eq!(broker.len(), 1);
    gate.process.signal(Signal::KILL);
    Process::wait_for_the_end_of(&broker);
}

#[test]
fn an_alert_sink_is_still_found_by_name() {
    let soc = Soc::start();
    let url = soc.url("/").replace("127.0.0.1", "localhost");
    assert_contains(&url, &["localhost"]);
    let gate = Setup::new().config(&format!("[[alerts]]\nurl = '{url}'")).proxy();
    gate.get("http://denied.test/").is(403);
    soc.wait_for_requests(1);
}

#[test]
fn a_policy_that_the_proxy_could_write_stops_it() {
    let setup = Setup::new().config("policies.own = 'state/proxy/own.toml'");
    fs::create_dir_all(setup.path("state/proxy")).unwrap();
    setup.write("state/proxy/own.toml", "");
    let refusal = setup.portcullis(&["proxy"]).run().exits(2);
    assert_contains(&refusal, &["own.toml lies in the proxy's own folder"]);
}

#[test]
fn a_proxy_whose_broker_is_killed_keeps_its_policy_and_is_not_ready() {
    let origin = Origin::http("allowed.test");
    let gate = Setup::new().policy(&origin.rule()).proxy();
    gate.fetch("proxy", "/readyz").is(200);
    rustix::process::kill_process(gate.process.children()[0], Signal::KILL).unwrap();
    wait_until("unreadiness", || gate.fetch("proxy", "/readyz").status == 503);

    // The old file lives on, so that the new one cannot take its inode.
    fs::hard_link(gate.path("policy.toml"), gate.path("old")).unwrap();
    gate.write("new", "");
    fs::rename(gate.path("new"), gate.path("policy.toml")).unwrap();
    gate.process.said("file broker has ended; restart the proxy");
    gate.event(json!({ "type": "policy.rejected", "severity": "high" }));
    gate.get(&origin.url("/")).is(200);
}
