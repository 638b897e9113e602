//! Real programs behind the proxy. Each reaches its origin as `allowed.test`, and is refused the
//! same origin as `denied.test`. Only the gate's DNS server knows either name.

mod browser;
mod downloaders;
mod git;
mod models;
mod packages;
mod runtimes;
mod tunnels;

use std::path::PathBuf;

use crate::harness::*;

const ALLOWED: &str = "allowed.test";
const DENIED: &str = "denied.test";

fn denied(url: &str) -> String {
    url.replace(ALLOWED, DENIED)
}

fn script(name: &str) -> PathBuf {
    checkout().join("tests/e2e/clients/scripts").join(name)
}

/// Runs `check` for plain HTTP, and then for HTTPS with the origin's CA.
fn with_and_without_tls(check: impl Fn(Option<&Ca>)) {
    check(None);
    check(Some(&Ca::new()));
}

/// The audit log shows one host allowed and the other refused, and that no third was asked for.
#[track_caller]
fn assert_audited(gate: &Gate, port: u16) {
    gate.event(json!({"type": "egress.allowed", "host": ALLOWED, "port": port}));
    gate.event(json!({"reason": "host_not_allowed", "host": DENIED, "port": port}));
    for (kind, host) in [("egress.allowed", ALLOWED), ("egress.denied", DENIED)] {
        for event in gate.events(json!({"type": kind})) {
            assert_fields(&event, json!({"host": host}));
        }
    }
    assert!(gate.dns.asked().iter().all(|name| name == ALLOWED), "{:?}", gate.dns.asked());
}
