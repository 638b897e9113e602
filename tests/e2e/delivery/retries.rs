//! Repeats, backoff and syncing.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::{count_by_host, deny};
use crate::harness::*;

#[test]
fn the_first_of_a_kind_goes_alone_and_its_repeats_follow_with_their_count() {
    let soc = Soc::start();
    let gate = Setup::new().alerts_to(&soc).proxy();
    deny(&gate, (0..500).map(|n| format!("h{}.example", n % 2)));
    wait_until("every denial", || count_by_host(soc.alerts()).values().sum::<u64>() >= 500);

    assert!(count_by_host(soc.alerts()).values().all(|&count| count == 250));
    let alerts = soc.alerts();
    assert_fields(&alerts[0], json!({"host": "h0.example", "count": 1}));
    assert_fields(&alerts[1], json!({"host": "h1.example", "count": 1}));
    assert!(alerts.len() < 100, "{} alerts", alerts.len());
}

#[test]
fn retries_back_off() {
    let tries = Arc::new(Mutex::new(Vec::new()));
    let kept = Arc::clone(&tries);
    let soc = Site::start("127.0.0.1", None, move |_| {
        kept.lock().unwrap().push(Instant::now());
        answer(503, "text/plain", "")
    });
    let gate = Setup::new().config(&format!("[[alerts]]\nurl = '{}'", soc.url("/"))).proxy();
    deny(&gate, ["attacker.example".to_owned()]);
    wait_until("five tries", || tries.lock().unwrap().len() >= 5);
    for (n, pair) in tries.lock().unwrap().windows(2).take(4).enumerate() {
        assert!(pair[1] - pair[0] >= Duration::from_millis(100 << n), "pause {n} was too short");
    }
}

#[test]
fn the_debug_log_follows_each_attempt_and_holds_no_secret() {
    let soc = Soc::start();
    soc.answer(503);
    let url = soc.url("/hunter2?key=hunter2");
    let sink = format!("[[alerts]]\nname = 'soc'\nurl = '{url}'\nheaders.x-key = 'hunter2'");
    let setup = Setup::new().config(&sink);
    let process = setup.portcullis(&["proxy"]).env("PORTCULLIS_LOG", "debug").start();
    let gate = Gate::adopt(setup, process, "proxy");
    gate.get("http://attacker.example/").is(403);

    assert_contains(&gate.process.said("alert not delivered"), &["soc", "attempt=1", "503"]);
    gate.process.said("retrying after a delay");
    soc.answer(200);
    assert_contains(&gate.process.said("alert delivered"), &["soc", "200"]);
    assert!(!gate.process.stderr().contains("hunter2"));
}
