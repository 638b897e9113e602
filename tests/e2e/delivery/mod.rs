//! No alert is lost, and a log that was tampered with shows it.

mod chat;
mod crashes;
mod full_disk;
mod heartbeats;
mod retries;
mod stdout;

use std::collections::HashMap;

use crate::harness::*;

/// Lets a test raise a storm in which every denial is a 403.
const UNLIMITED: &str = "limits.denials_per_minute = 1000000";

/// Asks for each host on one connection, and expects 403 for each.
#[track_caller]
fn deny(gate: &Gate, hosts: impl IntoIterator<Item = String>) {
    let mut client = gate.dial();
    for host in hosts {
        client.say(format!("GET http://{host}/ HTTP/1.1\r\n\r\n")).answer(403);
    }
}

/// Denials by host, as a SOC counts them: each id once.
fn count_by_host(alerts: Vec<Value>) -> HashMap<String, u64> {
    let mut seen = HashMap::new();
    let mut counts = HashMap::new();
    for alert in alerts.into_iter().filter(|alert| alert["type"] == "egress.denied") {
        match seen.insert(alert["id"].to_string(), alert.clone()) {
            Some(before) => assert_eq!(before, alert, "one id stood for two alerts"),
            None => {
                let host = alert["host"].as_str().unwrap().to_owned();
                *counts.entry(host).or_default() += alert["count"].as_u64().unwrap();
            }
        }
    }
    counts
}
