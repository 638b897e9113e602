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
