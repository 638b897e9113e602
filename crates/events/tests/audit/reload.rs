//! New options, while the logs are open.

use std::fs;
use std::path::Path;
use std::time::Duration;

use portcullis_events::{Audit, AuditOptions, Event, Kind, Severity};
use prometheus::{Registry, TextEncoder};
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::files::segments;
use crate::receiver::Receiver;
use crate::{denial, open, options, until};

async fn reload(audit: &Audit, state: &Path, alerts: Value) {
    assert!(audit.reconfigure(options(state, alerts).prepare()).await.is_empty());
}

/// The host of each post, so that a duplicate shows.
fn hosts(receiver: &Receiver) -> Vec<String> {
    receiver.posts().into_iter().filter_map(|post| post.event.host).collect()
}

#[tokio::test]
async fn added_sink_gets_what_comes_after_and_no_history() {
    let state = tempdir().unwrap();
    let soc = Receiver::start(|_| 200).await;
    let audit = open(state.path(), json!([]));
    let traffic = |host| Event { severity: Severity::Low, ..denial(host) };
    audit.record(&denial("old")).unwrap();
    audit.record(&traffic("old and still buffered")).unwrap();
    reload(&audit, state.path(), json!([{"url": soc.url, "min_severity": "low"}])).await;
    audit.record(&denial("new")).unwrap();
    audit.record(&traffic("new")).unwrap();
    until("both lanes", || soc.total() >= 2).await;
    audit.close().await;
    assert_eq!(hosts(&soc), ["new", "new"]);
}

#[tokio::test]
async fn unchanged_sink_gets_no_duplicate_and_no_gap() {
    let state = tempdir().unwrap();
    let soc = Receiver::start(|_| 200).await;
    let audit = open(state.path(), json!([{"url": soc.url}]));
    // It has the same origin and comes first, so it competes for the label too. It takes no denial.
    let neighbour = json!({"url": format!("{}/other", soc.url), "min_severity": "critical"});
    let sent: Vec<_> = (0..20).map(|n| format!("{n}.example")).collect();
    for (n, host) in sent.iter().enumerate() {
        audit.record(&denial(host)).unwrap();
        let mut sinks = vec![json!({"url": soc.url})];
        if n % 2 == 0 {
            sinks.insert(0, neighbour.clone());
        }
        reload(&audit, state.path(), json!(sinks)).await;
    }
    until("every alert", || soc.total() >= 20).await;
    audit.close().await;
    assert_eq!(hosts(&soc), sent);
}

#[tokio::test]
async fn changed_sink_is_not_sent_again_what_it_has() {
    let state = tempdir().unwrap();
    let soc = Receiver::start(|_| 200).await;
    let audit = open(state.path(), json!([{"url": soc.url}]));
    audit.record(&denial("a")).unwrap();
    until("the first alert", || soc.total() == 1).await;
    reload(&audit, state.path(), json!([{"url": soc.url, "headers": {"x-team": "red"}}])).await;
    audit.record(&denial("b")).unwrap();
    until("the second alert", || soc.total() == 2).await;
    assert_eq!(hosts(&soc), ["a", "b"]);
    assert_eq!(soc.posts()[1].headers["x-team"], "red");
}

#[tokio::test]
async fn removed_sink_gets_nothing_more_and_goes_on_when_it_returns() {
    let state = tempdir().unwrap();
    let removed = Receiver::start(|_| 200).await;
    let kept = Receiver::start(|_| 200).await;
    let both = json!([{"url": removed.url}, {"url": kept.url}]);
    let registry = Registry::new();
    let audit = Audit::open(options(state.path(), both.clone()), &registry).unwrap();
    audit.record(&denial("a")).unwrap();
    until("the first alert", || removed.total() == 1).await;

    reload(&audit, state.path(), json!([{"url": kept.url}])).await;
    audit.record(&denial("b")).unwrap();
    until("the sink that stays", || kept.total() == 2).await;
    assert_eq!(hosts(&removed), ["a"]);
    let metrics = TextEncoder::new().encode_to_string(&registry.gather()).unwrap();
    let backlogs = metrics.lines().filter(|line| line.starts_with("portcullis_alert_backlog"));
    assert_eq!(backlogs.count(), 2, "only the lanes of one sink: {metrics}");

    reload(&audit, state.path(), both).await;
    until("what it missed", || removed.total() == 2).await;
    assert_eq!(hosts(&removed), ["a", "b"]);
}

#[tokio::test]
async fn corrected_url_takes_over_what_was_undelivered() {
    let state = tempdir().unwrap();
    let wrong = Receiver::start(|_| 404).await;
    let right = Receiver::start(|_| 200).await;
    let audit = open(state.path(), json!([{"url": wrong.url}]));
    audit.record(&denial("a")).unwrap();
    audit.record(&denial("b")).unwrap();
    until("an attempt", || !wrong.posts().is_empty()).await;
    reload(&audit, state.path(), json!([{"url": right.url}])).await;
    until("both alerts", || right.total() == 2).await;
    assert_eq!(hosts(&right), ["a", "b"]);
}

#[tokio::test]
async fn added_sink_has_its_cursor_after_a_crash() {
    let state = tempdir().unwrap();
    let soc = Receiver::start(|_| 503).await;
    let audit = open(state.path(), json!([]));
    reload(&audit, state.path(), json!([{"url": soc.url}])).await;
    audit.record(&denial("a")).unwrap();
    until("an attempt", || !soc.posts().is_empty()).await;
    drop(audit);
    soc.answer(|_| 200);
    let _audit = open(state.path(), json!([{"url": soc.url}]));
    until("the alert", || soc.total() == 1).await;
}

#[tokio::test]
async fn heartbeat_follows_its_new_interval() {
    let state = tempdir().unwrap();
    let soc = Receiver::start(|_| 200).await;
    let slow = options(state.path(), json!([{"url": soc.url}]));
    let audit = Audit::open(slow.clone(), &Registry::new()).unwrap();
    let fast = AuditOptions { heartbeat: Duration::from_secs(1), ..slow };
    assert!(audit.reconfigure(fast.prepare()).await.is_empty());
    until("a heartbeat", || soc.total() > 0).await;
    let heartbeat = &soc.accepted()[0];
    assert_eq!(heartbeat.kind, Kind::ServiceHeartbeat);
    assert!(heartbeat.detail.as_ref().unwrap().ends_with("every 1 s"));
}

#[tokio::test]
async fn smaller_budget_prunes_an_idle_log_and_a_larger_one_lets_it_grow() {
    let state = tempdir().unwrap();
    let with_budget = |budget| AuditOptions { budget, ..options(state.path(), json!([])) };
    let size = || -> u64 {
        let files = segments(state.path(), "evidence");
        files.iter().filter_map(|file| fs::metadata(file).ok()).map(|it| it.len()).sum()
    };
    let audit = Audit::open(with_budget(128 << 10), &Registry::new()).unwrap();
    (0..300).for_each(|_| audit.record(&denial("a")).unwrap());
    // After a restart, no sync is pending that would prune anyway.
    drop(audit);
    let audit = Audit::open(with_budget(128 << 10), &Registry::new()).unwrap();
    assert!(size() > 64 << 10);
    assert!(audit.reconfigure(with_budget(16 << 10).prepare()).await.is_empty());
    until("the pruning", || size() <= 16 << 10).await;

    assert!(audit.reconfigure(with_budget(1 << 20).prepare()).await.is_empty());
    (0..300).for_each(|_| audit.record(&denial("a")).unwrap());
    drop(audit);
    assert!(size() > 64 << 10);
}
