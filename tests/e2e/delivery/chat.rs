//! A chat sink gets a storm as a few messages, at its own pace.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::{UNLIMITED, deny};
use crate::harness::*;

/// The number with which a message begins, or 1 if it tells of one event.
fn total(message: &Value) -> u64 {
    let title = message["text"].as_str().unwrap().lines().next().unwrap().replace(',', "");
    let count =
        title.split_once(" events").and_then(|(before, _)| before.rsplit([' ', '*']).next());
    count.map_or(1, |count| count.parse().unwrap())
}

#[test]
fn a_storm_over_many_hosts_becomes_a_few_messages_with_exact_counts() {
    let messages = Arc::new(Mutex::new(Vec::<(Instant, Value)>::new()));
    let kept = Arc::clone(&messages);
    let slack = Site::start("127.0.0.1", None, move |request| {
        let message = serde_json::from_slice(request.body()).unwrap();
        kept.lock().unwrap().push((Instant::now(), message));
        answer(200, "text/plain", "ok")
    });
    let sink = format!("[[alerts]]\nurl = '{}'\nformat = 'slack'", slack.url("/"));
    let gate =
        Setup::new().config(UNLIMITED).config(&sink).config("audit.heartbeat = '1s'").proxy();
    let told = || messages.lock().unwrap().iter().map(|(_, message)| total(message)).sum::<u64>();

    deny(&gate, ["first.example".to_owned()]);
    wait_until("the first denial, alone", || told() == 1);
    deny(&gate, (0..3000).map(|n| format!("h{}.attacker.example", n % 2000)));
    wait_until("the whole storm", || told() >= 3001);
    gate.event(json!({"type": "service.heartbeat"}));
    let backlog = || gate.metric("proxy", &["portcullis_alert_backlog_bytes"]);
    wait_until("the backlog to clear", || backlog() == 0.0);

    assert_eq!(told(), 3001);
    let messages = messages.lock().unwrap();
    assert!(messages.len() < 10, "{} messages", messages.len());
    assert!(messages.windows(2).all(|pair| pair[1].0 - pair[0].0 >= Duration::from_secs(1)));
}

#[test]
fn a_message_that_a_crash_cut_short_is_sent_again_unchanged() {
    let mut slack = Soc::start();
    slack.die();
    let sink = format!("[[alerts]]\nurl = '{}'\nformat = 'slack'", slack.url("/"));
    let mut gate = Setup::new().config(&sink).proxy();
    deny(&gate, (0..50).map(|n| format!("h{n}.attacker.example")));
    slack.answer(503);
    slack.revive();
    slack.wait_for_requests(1);
    gate.restart();
    slack.answer(200);
    let backlog = || gate.metric("proxy", &["portcullis_alert_backlog_bytes"]);
    wait_until("the backlog to clear", || backlog() == 0.0);

    let mut messages = slack.alerts();
    assert_eq!(messages[0], messages[1]);
    messages.dedup();
    assert_eq!(messages.iter().map(total).sum::<u64>(), 50);
}
