//! No flood hides a host, a neighbour's records or a neighbour's alert, and damage costs little.

use std::fs;
use std::sync::{Arc, Mutex};

use crate::harness::*;

fn sum(events: &[Value], field: &str) -> u64 {
    events.iter().filter_map(|event| event[field].as_u64()).sum()
}

fn get(url: &str) -> String {
    format!("GET {url} HTTP/1.1\r\n\r\n")
}

#[test]
fn a_new_host_is_named_behind_a_flood_of_refusals() {
    let soc = Soc::start();
    let gate = Setup::new().config("limits.denials_per_minute = 5").alerts_to(&soc).proxy();
    let mut client = gate.dial();
    for status in [[403; 5], [429; 5]].concat() {
        client.say(get("http://decoy.test/")).answer(status);
    }
    client.say(get("http://real.test/")).answer(403);
    client.say(get("http://real.test/")).answer(429);
    soc.alert(json!({"host": "real.test", "reason": "host_not_allowed", "severity": "high"}));
}

#[test]
fn a_flood_of_traffic_is_counted_and_leaves_a_neighbours_records() {
    let soc = Soc::start();
    let origin = Origin::http("allowed.test");
    let late = Origin::http("late.test");
    let setup = Setup::new().policy(&(origin.rule() + &late.rule())).alerts_to(&soc);
    let gate = setup.config("limits.audit_log_size = '1 MiB'").serve();
    let [flood, quiet] = ["flood", "quiet"].map(|id| gate.session(json!({"id": id})));
    quiet.gets(&origin.url("/"), 200);
    let mut client = flood.dial();
    for _ in 0..4000 {
        client.say(get(&origin.url("/"))).answer(200);
    }
    client.say(get(&late.url("/"))).answer(200);
    client.say(get("http://denied.test/")).answer(403);
    soc.alert(json!({"type": "audit.folded", "session": "flood"}));
    gate.admin("DELETE", "/v1/sessions/flood", json!({}));

    let totals = &gate.event(json!({"type": "session.totals", "session": "flood"}))["totals"];
    assert_fields(totals, json!({"allowed": 4001, "refused": 1, "failed": 0}));
    let allowed = || gate.events(json!({"type": "egress.allowed", "session": "flood"}));
    wait_until("every request", || sum(&allowed(), "count") == 4001);
    assert!(allowed().len() < 1100);
    let traffic = || gate.events(json!({"session": "flood"}));
    wait_until("every byte", || sum(&traffic(), "bytes_received") == totals["bytes_received"]);
    gate.event(json!({"host": "late.test", "session": "flood"}));
    gate.event(json!({"type": "egress.allowed", "session": "quiet"}));
    assert_eq!(gate.metric("proxy", &["portcullis_events_total", "egress.allowed"]), 4002.0);
}

#[test]
fn a_neighbours_alert_overtakes_a_backlog_and_a_crash_loses_none() {
    let taken = Arc::new(Mutex::new((0, Vec::new())));
    let kept = Arc::clone(&taken);
    // It takes only as many alerts as the test allows.
    let soc = Site::start("127.0.0.1", None, move |request| {
        let (allowed, hosts) = &mut *kept.lock().unwrap();
        if hosts.len() >= *allowed {
            return answer(503, "text/plain", "");
        }
        let alert: Value = serde_json::from_slice(request.body()).unwrap();
        hosts.extend(alert["host"].as_str().map(str::to_owned));
        answer(200, "text/plain", "")
    });
    let mut gate = Setup::new().config(&format!("[[alerts]]\nurl = '{}'", soc.url("/"))).serve();
    let [flood, quiet] = ["flood", "quiet"].map(|id| gate.session(json!({"id": id})));
    let mut client = flood.dial();
    for host in 0..590 {
        client.say(get(&format!("http://h{host}.test/"))).answer(403);
    }
    quiet.gets("http://neighbour.test/", 403);
    let hosts = || taken.lock().unwrap().1.clone();

    // A sink may be some alerts behind the log.
    gate.event(json!({"host": "neighbour.test"}));
    taken.lock().unwrap().0 = 50;
    wait_until("some alerts", || hosts().len() == 50);
    assert!(hosts().contains(&"neighbour.test".to_owned()), "{:?}", hosts());

    gate.restart();
    taken.lock().unwrap().0 = usize::MAX;
    wait_until("every alert", || std::collections::HashSet::<_>::from_iter(hosts()).len() == 591);
}

#[test]
fn damage_to_a_segment_or_the_cursors_stops_no_alert_and_names_the_remedy() {
    const SEGMENT: &str = "state/audit/proxy/evidence-00000000000000000000.jsonl";
    const CURSORS: &str = "state/proxy/alert-cursors.json";
    type Damage = fn(&[u8]) -> Vec<u8>;
    let damages: [Damage; 3] =
        [|_| Vec::new(), |it| it[..it.len() / 2].to_vec(), |it| vec![0; it.len()]];
    for (file, remedy) in [(SEGMENT, "portcullis log verify"), (CURSORS, "drop duplicates")] {
        for damage in damages {
            let soc = Soc::start();
            let mut gate = Setup::new().alerts_to(&soc).proxy();
            gate.get("http://before.test/").is(403);
            soc.alert(json!({"host": "before.test"}));
            gate.stop();
            gate.write(file, damage(&fs::read(gate.path(file)).unwrap()));
            gate.restart();
            gate.process.said(remedy);
            gate.get("http://after.test/").is(403);
            soc.alert(json!({"host": "after.test"}));
        }
    }
}
