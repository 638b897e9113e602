use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use portcullis_events::{Audit, AuditError, AuditOptions, Event, Kind, Severity};
use portcullis_files::read_secret;
use prometheus::Registry;
use secrecy::ExposeSecret;
use serde_json::json;
use tempfile::tempdir;

use crate::{denial, open, options, until};

pub(crate) fn segments(state: &Path, log: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(state.join("audit/proxy")).unwrap().map(|entry| entry.unwrap());
    let ours = all.filter(|entry| entry.file_name().to_string_lossy().starts_with(log));
    let mut paths: Vec<_> = ours.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn text(state: &Path, log: &str) -> String {
    segments(state, log).iter().filter_map(|path| fs::read_to_string(path).ok()).collect()
}

fn events(state: &Path, log: &str) -> Vec<Event> {
    text(state, log).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[tokio::test]
async fn torn_last_line_does_not_corrupt_the_next() {
    let state = tempdir().unwrap();
    open(state.path(), json!([])).record(&denial("a")).unwrap();
    let path = &segments(state.path(), "evidence")[0];
    assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o777, 0o640);
    fs::OpenOptions::new().append(true).open(path).unwrap().write_all(b"{\"vers").unwrap();
    let audit = open(state.path(), json!([]));
    audit.record(&denial("b")).unwrap();
    assert_eq!(events(state.path(), "evidence").len(), 2);
}

#[tokio::test]
async fn traffic_keeps_to_its_budget_and_cannot_push_out_evidence() {
    let state = tempdir().unwrap();
    let options = AuditOptions { budget: 32 << 10, ..options(state.path(), json!([])) };
    let audit = Audit::open(options, &Registry::new()).unwrap();
    audit.record(&Event::new(Kind::TokenIssued, Severity::Info)).unwrap();
    let traffic: Vec<_> =
        (0..1000).map(|_| Event::new(Kind::EgressAllowed, Severity::Info)).collect();
    traffic.iter().for_each(|event| audit.record(event).unwrap());
    until("the flush and the pruning", || {
        let text = text(state.path(), "traffic");
        text.contains(&traffic[999].id.to_string()) && text.len() <= 32 << 10
    })
    .await;
    assert_eq!(events(state.path(), "evidence").len(), 1);
}

#[tokio::test]
async fn evidence_waits_in_memory_while_writes_fail_and_what_does_not_fit_is_counted() {
    let state = tempdir().unwrap();
    let audit = open(state.path(), json!([]));
    let folder = state.path().join("audit/proxy");
    fs::remove_dir_all(&folder).unwrap();
    fs::write(&folder, "in the way").unwrap();
    assert!(audit.record_before_acting(&Event::new(Kind::TokenIssued, Severity::Info)).is_err());
    let large = Event { count: 3, detail: Some("x".repeat(100_000)), ..denial("a") };
    let held = (0..100).take_while(|_| audit.record(&large).is_ok()).count();
    assert!((1..100).contains(&held) && !audit.can_record());
    assert!(audit.ready().unwrap_err().contains("cannot write the audit log"));
    fs::remove_file(&folder).unwrap();
    until("readiness", || audit.ready().is_ok()).await;
    audit.close().await;
    let events = events(state.path(), "evidence");
    let counts =
        |kind| Vec::from_iter(events.iter().filter(|it| it.kind == kind).map(|it| it.count));
    assert_eq!(counts(Kind::EgressDenied).len(), held);
    assert_eq!(counts(Kind::AuditLost), [3]);
    assert!(counts(Kind::TokenIssued).is_empty() && audit.can_record());
}

#[tokio::test]
async fn second_writer_is_refused() {
    let state = tempdir().unwrap();
    let _first = open(state.path(), json!([]));
    let second = Audit::open(options(state.path(), json!([])), &Registry::new());
    assert!(matches!(second, Err(AuditError::InUse { .. })));
}

#[test]
fn secret_is_read_as_people_save_it() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("secret");
    fs::write(&path, "\u{feff}a b\r\n").unwrap();
    assert_eq!(read_secret(&path).unwrap().expose_secret(), "a b");
    for bad in [b"\n".to_vec(), vec![0xff], vec![b'a'; 70_000]] {
        fs::write(&path, bad).unwrap();
        assert!(read_secret(&path).unwrap_err().to_string().contains(path.to_str().unwrap()));
    }
}
