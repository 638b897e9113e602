use std::fs;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{SHA256, digest};
use portcullis_events::archive::Archive;
use portcullis_events::{Audit, AuditOptions, Head, Verified, verify};
use prometheus::Registry;
use serde_json::json;
use tempfile::{TempDir, tempdir};

use crate::files::segments;
use crate::{denial, options};

/// One run of the service, with segments of 4 KiB.
fn record(state: &Path, count: usize) {
    let options = AuditOptions { budget: 64 << 10, ..options(state, json!([])) };
    let audit = Audit::open(options, &Registry::new()).unwrap();
    (0..count).for_each(|_| audit.record(&denial("attacker.example")).unwrap());
}

/// Forty records, through several rotations and a restart.
fn log() -> TempDir {
    let state = tempdir().unwrap();
    record(state.path(), 20);
    record(state.path(), 20);
    assert!(files(&state).len() > 2);
    state
}

fn files(state: &TempDir) -> Vec<PathBuf> {
    segments(state.path(), "evidence")
}

fn check(state: &TempDir, heads: &[Head]) -> Verified {
    verify(&Archive::find(&[state.path().into()]).unwrap(), heads).unwrap().remove(0)
}

fn head(state: &TempDir) -> Head {
    check(state, &[]).head.unwrap().parse().unwrap()
}

fn found(state: &TempDir, heads: &[Head]) -> Option<(&'static str, Option<u64>)> {
    check(state, heads).finding.map(|finding| (finding.problem, finding.record))
}

/// What is found while the lines, taken across all segments, are edited.
fn found_after(
    state: &TempDir,
    heads: &[Head],
    edit: impl FnOnce(&mut Vec<String>),
) -> Option<(&'static str, Option<u64>)> {
    let before: Vec<_> =
        files(state).into_iter().map(|path| (fs::read_to_string(&path).unwrap(), path)).collect();
    let mut lines =
        before.iter().flat_map(|(text, _)| text.split_inclusive('\n')).map(String::from).collect();
    edit(&mut lines);
    let mut lines = lines.into_iter();
    for (text, path) in &before {
        fs::write(path, lines.by_ref().take(text.lines().count()).collect::<String>()).unwrap();
    }
    let found = found(state, heads);
    before.iter().for_each(|(text, path)| fs::write(path, text).unwrap());
    found
}

#[tokio::test]
async fn every_change_removal_and_swap_is_named() {
    let state = log();
    assert_eq!((found(&state, &[]), check(&state, &[]).records), (None, 40));
    for at in 0..39 {
        let record = Some(at as u64 + 1);
        let change =
            |lines: &mut Vec<String>| lines[at] = lines[at].replace("attacker", "friendly");
        assert_eq!(found_after(&state, &[], change), Some(("changed", record)));
        assert_eq!(found_after(&state, &[], |lines| lines[at].clear()), Some(("removed", record)));
        assert_eq!(found_after(&state, &[], |l| l.swap(at, 39)), Some(("reordered", record)));
        let repeat = |lines: &mut Vec<String>| lines[at] = lines[at].repeat(2);
        assert_eq!(found_after(&state, &[], repeat), Some(("reordered", record)));
    }
}

#[tokio::test]
async fn a_record_whose_hash_was_made_anew_is_still_named() {
    let forge = |lines: &mut Vec<String>| {
        let covered = lines[6][..lines[6].len() - 35].replace("attacker", "friendly");
        let hash = digest(&SHA256, covered.as_bytes());
        let hash: String = hash.as_ref()[..16].iter().map(|byte| format!("{byte:02x}")).collect();
        lines[6] = format!("{covered}{hash}\"}}\n");
    };
    let state = log();
    assert_eq!(found_after(&state, &[], forge), Some(("changed", Some(7))));
    let forge_the_end = |lines: &mut Vec<String>| {
        forge(lines);
        lines.truncate(7);
    };
    assert_eq!(found_after(&state, &[], forge_the_end), None, "the forgery is not a good one");
}

#[tokio::test]
async fn a_head_catches_a_log_that_was_cut_off_or_rewritten() {
    let state = log();
    let kept = [head(&state)];
    record(state.path(), 1);
    assert_eq!(check(&state, &kept).vouched, Some(40));
    assert_eq!(found_after(&state, &[], |lines| lines.truncate(30)), None);
    assert_eq!(found_after(&state, &kept, |lines| lines.truncate(30)), Some(("cut_off", Some(31))));
    assert_eq!(found_after(&state, &kept, Vec::clear), Some(("cut_off", Some(1))));
    assert_eq!(found(&log(), &kept), Some(("rewritten", Some(40))));
}

#[tokio::test]
async fn a_torn_last_line_and_an_empty_last_segment_are_no_tampering() {
    let state = log();
    let last = files(&state).pop().unwrap();
    let end: u64 = files(&state).iter().map(|path| fs::metadata(path).unwrap().len()).sum();
    fs::write(last.with_file_name(format!("evidence-{end:020}.jsonl")), "{\"vers").unwrap();
    assert!(check(&state, &[]).torn && found(&state, &[]).is_none());
    record(state.path(), 1);
    assert_eq!((found(&state, &[]), check(&state, &[]).records), (None, 41));
}

#[tokio::test]
async fn a_record_slipped_in_without_a_newline_is_never_read() {
    let state = log();
    let kept = [head(&state)];
    let files = files(&state);
    let append = |path: &Path, text: &str| {
        fs::write(path, fs::read_to_string(path).unwrap() + text).unwrap();
    };
    let forged = serde_json::to_string(&denial("forged.example")).unwrap();
    append(&files[1], &forged[..50]);
    append(files.last().unwrap(), &forged);
    assert_eq!(found(&state, &kept), None);
    append(&files[0], &forged);
    assert_eq!(found(&state, &kept).unwrap().0, "changed");
    let mut events = 0;
    let damage = Archive::find(&[state.path().into()]).unwrap().scan(|_| events += 1).unwrap();
    assert_eq!((events, damage.lines), (40, 2));
}

#[tokio::test]
async fn pruning_is_no_tampering_and_hides_none() {
    let state = log();
    let old = head(&state);
    record(state.path(), 400);
    let first = check(&state, &[]).first.unwrap();
    assert!(first > 41 && found(&state, &[]).is_none());
    assert_eq!(found(&state, &[old.clone(), head(&state)]), None);
    assert_eq!(found(&state, &[old]), Some(("head_gone", Some(40))));

    let change = |lines: &mut Vec<String>| lines[0] = lines[0].replace("attacker", "friendly");
    assert_eq!(found_after(&state, &[], change), Some(("changed", None)));
    assert_eq!(found_after(&state, &[], |lines| lines[0].clear()), Some(("removed", None)));
    fs::remove_file(&files(&state)[2]).unwrap();
    assert_eq!(found(&state, &[]).unwrap().0, "removed");
}
